//! Text keys are equal when their column says so.

use seawall::{Seawall, Settings};
use seawall_sql::{Declaration, Source};

use crate::keys::{assert_finds, keyed_by};
use crate::server::{Server, all_keys, load, read};

const ICU: &str = "CREATE EXTENSION citext;
    CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false);
    CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    CREATE COLLATION czech (provider = icu, locale = 'cs-u-ks-level1', deterministic = false)";

const WORDS: [&str; 32] = [
    "abc",
    "ABC",
    "Abc",
    "abc ",
    "ábc",
    "ÀBÇ",
    "ａｂｃ",
    "a bc",
    "a\u{a0}bc",
    "straße",
    "STRASSE",
    "strase",
    "æon",
    "aeon",
    "Ünal",
    "unal",
    "uenal",
    "ırmak",
    "Irmak",
    "İrmak",
    "irmak",
    "ΟΔΟΣ",
    "οδός",
    "Ёж",
    "еж",
    "йод",
    "иод",
    "カナ",
    "かな",
    "ﬁn",
    "fin",
    "?",
];

/// Checks that each word finds the rows that the database's own `=` does, and no others.
async fn agrees_with_the_database(server: &Server, ty: &str, words: &[&str]) {
    let values: Vec<_> = words.iter().map(|word| format!("'{word}'")).collect();
    keyed_by(
        server,
        ty,
        &values.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await;
    let db = server.connect().await;
    let by_word = db
        .prepare(&Declaration::table("t", ["k"], ["n"]).many(true))
        .await
        .unwrap();
    server
        .sql("CREATE VIEW equal AS SELECT a.n AS word, b.n FROM t a JOIN t b ON a.k = b.k")
        .await;
    let by_join = db
        .prepare(&Declaration::table("equal", ["word"], ["n"]).many(true))
        .await
        .unwrap();

    let numbers: Vec<_> = (0..words.len()).map(|n| n.to_string()).collect();
    let expected = load(
        &by_join,
        &numbers.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await;
    for (word, expected) in words.iter().zip(&expected) {
        assert_eq!(
            &load(&by_word, &[word]).await[0],
            expected,
            "{word:?} as {ty}"
        );
        let key = by_word.key(word).unwrap();
        assert_eq!(by_word.key(key.as_str()).unwrap(), key);
    }
    let distinct: std::collections::HashSet<_> = expected.iter().collect();
    assert_eq!(all_keys(&by_word, 3).await.len(), distinct.len(), "{ty}");
    server.sql("DROP VIEW equal").await;
}

on!(keys_are_equal_exactly_when_the_database_says: sqlite, mysql, postgres);
async fn keys_are_equal_exactly_when_the_database_says(server: Server) {
    server.sql(server.pick("", "", ICU)).await;
    let mut mysql = vec!["general_ci", "unicode_ci", "bin"];
    mysql.extend(match &server {
        Server::MySql(server) if server.is_mariadb() => ["uca1400_ai_ci", "uca1400_nopad_as_ci"],
        _ => ["0900_ai_ci", "0900_as_ci"],
    });
    let mysql: Vec<_> = mysql
        .iter()
        .map(|name| format!("VARCHAR(20) COLLATE utf8mb4_{name}"))
        .collect();
    let types = server.pick(
        vec!["TEXT", "TEXT COLLATE NOCASE", "TEXT COLLATE RTRIM"],
        mysql.iter().map(String::as_str).collect(),
        vec![
            "TEXT",
            "CHAR(20)",
            "citext",
            "TEXT COLLATE loose",
            "VARCHAR(20) COLLATE caseless",
        ],
    );
    for ty in types {
        agrees_with_the_database(&server, ty, &WORDS).await;
    }
}

on!(a_narrow_character_set: mysql);
async fn a_narrow_character_set(server: Server) {
    let ty = "VARCHAR(20) COLLATE latin1_german2_ci";
    agrees_with_the_database(
        &server,
        ty,
        &["Ünal", "unal", "uenal", "straße", "STRASSE "],
    )
    .await;
    // The server turns what the column cannot hold into a question mark.
    let source = keyed_by(&server, ty, &["'é'", "'?'"]).await;
    assert_finds(&source, &[("É", Some(0)), ("🌊🌊", None)]).await;
    assert_refuses_alone(&source, "я", "e").await;
}

on!(an_accent_that_counts_only_before_a_capital: mysql);
async fn an_accent_that_counts_only_before_a_capital(server: Server) {
    let is_mariadb = matches!(&server, Server::MySql(server) if server.is_mariadb());
    let collation = if is_mariadb {
        "uca1400_ai_cs"
    } else {
        "0900_as_cs"
    };
    let source = keyed_by(
        &server,
        &format!("VARCHAR(9) COLLATE utf8mb4_{collation}"),
        &["'áB'"],
    )
    .await;
    assert_finds(&source, &[("áB", Some(0))]).await;
}

on!(a_character_that_joins_the_one_before_hides_no_row: mysql, postgres);
async fn a_character_that_joins_the_one_before_hides_no_row(server: Server) {
    server.sql(server.pick("", "", ICU)).await;
    let words = [
        "0ŀ·",
        "1ĺ·a",
        "2ｌ\u{387}",
        "3CoL·legi",
        "4ӣ\u{306}",
        "5\u{fe8d}\u{654}",
        "6ń\u{303}",
    ];
    let values = words.map(|word| format!("'{word}'"));
    let own_rows: Vec<_> = words.into_iter().zip((0..).map(Some)).collect();
    let collations = match &server {
        Server::MySql(server) if server.is_mariadb() => {
            ["utf8mb4_uca1400_ai_ci", "utf8mb4_uca1400_as_ci"]
        }
        Server::MySql(_) => ["utf8mb4_0900_ai_ci", "utf8mb4_0900_as_ci"],
        _ => ["loose", "caseless"],
    };
    for collation in collations {
        let ty = format!("VARCHAR(20) COLLATE {collation}");
        let source = keyed_by(&server, &ty, &values.each_ref().map(String::as_str)).await;
        assert_finds(&source, &own_rows).await;
    }
}

/// `alias` finds a row in the database, but is not its key. `stored` is the key of row 0.
async fn assert_refuses_alone(source: &Source, alias: &str, stored: &str) {
    let rows = read(source, &[stored, alias, "nothing"]).await;
    assert_eq!([&rows[0], &rows[2]], [r#"{"n":0}"#, "absent"]);
    assert!(rows[1].contains("spelled differently"), "{rows:?}");
}

on!(a_row_is_served_under_one_key_only: mysql, postgres);
async fn a_row_is_served_under_one_key_only(server: Server) {
    server.sql(server.pick("", "", ICU)).await;
    let loose = server.pick(
        "",
        "VARCHAR(20) COLLATE utf8mb4_unicode_ci",
        "TEXT COLLATE loose",
    );
    let source = keyed_by(&server, loose, &["'tea'", "'café'"]).await;
    assert_refuses_alone(&source, "cafe\u{301}", "TEA").await;

    // "ćh" is not the letter "ch", so it must not be folded into it.
    let czech = server.pick(
        "",
        "VARCHAR(20) COLLATE utf8mb4_czech_ci",
        "TEXT COLLATE czech",
    );
    let source = keyed_by(&server, czech, &["'ćh'", "'Praha'"]).await;
    assert_finds(
        &source,
        &[("ćh", Some(0)), ("Praha", Some(1)), ("ch", None)],
    )
    .await;
    assert_refuses_alone(&source, "praha", "ćh").await;
}

on!(a_flood_of_other_spellings_fails_no_real_key: mysql);
async fn a_flood_of_other_spellings_fails_no_real_key(server: Server) {
    let ty = "VARCHAR(200) COLLATE utf8mb4_unicode_ci";
    let source = keyed_by(&server, ty, &["'tea'", "'cafe'"]).await;
    let aliases: Vec<_> = (1..100)
        .map(|n| "cafe".to_owned() + &"\u{301}".repeat(n))
        .collect();
    let texts: Vec<_> = aliases.iter().map(String::as_str).chain(["tea"]).collect();
    let executed = async || {
        let status = server
            .sql("SHOW GLOBAL STATUS LIKE 'Com_stmt_execute'")
            .await;
        status.split_once('\t').unwrap().1.parse::<u32>().unwrap()
    };
    let before = executed().await;
    let mut rows = read(&source, &texts).await;
    assert_eq!(rows.pop().unwrap(), r#"{"n":0}"#);
    assert!(rows.iter().all(|row| row.contains("spelled differently")));
    assert_eq!(executed().await - before, 49);
}

on!(one_invalidation_covers_every_spelling: sqlite, mysql, postgres);
async fn one_invalidation_covers_every_spelling(server: Server) {
    server.sql(server.pick("", "", ICU)).await;
    let ty = server.pick("TEXT COLLATE NOCASE", "VARCHAR(20)", "citext");
    let source = keyed_by(&server, ty, &["'Abc'"]).await;
    let cache = source.cache(&Seawall::local(), "t", Settings::default());
    let get = async |text| {
        cache
            .get(&source.key(text).unwrap())
            .await
            .unwrap()
            .unwrap()
    };
    assert_eq!(get("ABC").await.json(), r#"{"n":0}"#);
    assert!(
        cache
            .get_local(&*source.canonical("abc").unwrap())
            .is_some()
    );
    server.sql("UPDATE t SET n = 1").await;
    assert_eq!(get("abc").await.json(), r#"{"n":0}"#);
    cache.invalidate(&source.key("aBc").unwrap()).await;
    assert_eq!(get("ABC").await.json(), r#"{"n":1}"#);
}
