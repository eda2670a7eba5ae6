//! The config's errors, and its reference page.

use super::*;

const REFERENCE: &str = include_str!("../../../../docs/configuration.md");
const ORIGIN: &str = "[origin]\nurl = \"sqlite://shop.db\"\n";
const CACHE: &str = "[cache.product]\ntable = \"products\"\nkey = \"id\"\ncolumns = [\"id\"]\n";

fn error_in(text: &str) -> String {
    format!("{:#}", Config::parse(text).unwrap_err())
}

/// The name and the default of each setting in the tables under the heading of `section`.
fn documented(section: &str) -> Vec<(&'static str, &'static str)> {
    let heading = format!("`{section}`");
    let text = REFERENCE
        .split("\n## ")
        .find(|part| part.starts_with(&heading))
        .unwrap();
    let rows = text.lines().filter(|line| line.starts_with("| `"));
    let cell = |row: &'static str, place| row.split('|').nth(place).unwrap().trim();
    rows.map(|row| (cell(row, 1).trim_matches('`'), cell(row, 2)))
        .collect()
}

/// Those defaults as TOML.
fn documented_defaults(section: &str) -> String {
    let literal = |(name, default): (&str, &str)| {
        Some(format!(
            "{name} = {}\n",
            default.strip_prefix('`')?.strip_suffix('`')?
        ))
    };
    documented(section)
        .into_iter()
        .filter_map(literal)
        .collect()
}

#[test]
fn the_reference_lists_exactly_the_settings_that_exist() {
    for section in [
        "[server]",
        "[redis]",
        "[origin]",
        "[cache.NAME]",
        "[counter.NAME]",
    ] {
        let error = error_in(&format!("{section}\nmystery = 1\n"));
        let mut known: Vec<&str> = error.split('`').skip(3).step_by(2).collect();
        let mut listed: Vec<&str> = documented(section)
            .into_iter()
            .map(|(name, _)| name)
            .collect();
        known.sort_unstable();
        listed.sort_unstable();
        assert_eq!(listed, known, "{section}");
    }
}

#[test]
fn the_reference_gives_the_real_defaults() {
    let [server, origin, cache] = ["[server]", "[origin]", "[cache.NAME]"].map(documented_defaults);
    let config =
        Config::parse(&format!("[server]\n{server}{ORIGIN}{origin}{CACHE}{cache}")).unwrap();
    assert_eq!(config.server, Server::default());
    assert_eq!(
        config.cache("product").unwrap().settings(),
        seawall::Settings::default()
    );
    assert!(cache.contains("max_value_bytes") && server.contains("idle_timeout"));
}

#[test]
fn every_setting_of_a_cache_reaches_the_library() {
    let names = documented_defaults("[cache.NAME]");
    for line in names.lines().filter(|line| !line.ends_with("false")) {
        let (name, _) = line.split_once(" = ").unwrap();
        let value = match name {
            "jitter" => "0.07",
            "schema" | "local_bytes" | "max_value_bytes" => "777",
            _ => "\"777s\"",
        };
        let config = Config::parse(&format!("{ORIGIN}{CACHE}{name} = {value}\n")).unwrap();
        let settings = format!("{:?}", config.cache("product").unwrap().settings());
        assert!(
            settings.contains(&format!(" {name}: {}", value.trim_matches('"'))),
            "{name}: {settings}"
        );
    }
}

#[test]
fn a_mistake_in_a_cache_gives_its_line() {
    let cases = [
        ("tll = \"5m\"", "line 7: unknown setting `tll`"),
        ("ttl = \"5M\"", "line 7: \"5M\" is ambiguous"),
        ("ttl = \"soon\"", "line 7: \"soon\" is not a duration"),
        ("ttl = 300", "line 7: the duration 300 needs a unit"),
        ("ttl = 0", "line 3: [cache.product]: `ttl` must be"),
        ("local_bytes = \"big\"", "line 7: \"big\" is not a size"),
        ("pinned = [1.5]", "line 7: the key 1.5 is neither"),
        (
            "filter = \"strict\"",
            "line 3: [cache.product]: filter = \"strict\" answers",
        ),
        (
            "query = \"SELECT 1\"",
            "line 3: [cache.product]: give `table` or `query`, not both",
        ),
        (
            "[cache.\"a:b\"]\nkey = \"id\"",
            "line 7: [cache.a:b]: \"a:b\" is not a valid name",
        ),
        (
            "[server]\nresp = \"0.0.0.0:7601\"",
            "[server]: resp = \"0.0.0.0:7601\" can be reached",
        ),
        ("[server]\ntoken = \"\"", "line 8: this setting is empty"),
        (
            "[server]\ntoken = \"${SEAWALL_UNSET}\"",
            "line 8: the environment variable SEAWALL_UNSET",
        ),
        (
            "[redis]\nmaster = \"shop\"",
            "[redis]: `sentinels` and `master` go together",
        ),
    ];
    for (setting, start) in cases {
        let error = error_in(&format!("{ORIGIN}{CACHE}{setting}\n"));
        assert!(error.starts_with(start), "{error}");
    }
}

#[test]
fn an_error_never_repeats_a_password() {
    let url = "mysql://app:hunter2@db/shop";
    for text in [
        format!("origin = \"{url}\""),
        format!("[origin]\nulr = \"{url}\""),
        format!("[origin]\nurl = {url}"),
        format!("[origin]\nurl = [\"{url}\"]"),
        format!("[redis]\nsentinels = \"{url}\""),
    ] {
        let error = error_in(&text);
        assert!(
            error.starts_with("line ") && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_fallback_becomes_json() {
    let text =
        format!("{ORIGIN}{CACHE}fallback = {{ name = \"Back soon\", until = [2030-01-02] }}");
    let fallback = Config::parse(&text)
        .unwrap()
        .cache("product")
        .unwrap()
        .fallback
        .clone();
    assert_eq!(
        fallback.unwrap().0,
        r#"{"name":"Back soon","until":["2030-01-02"]}"#
    );
}
