//! Every incident at a small size, on real servers. Only counts and structure are asserted.

use futures_util::future::join_all;
use seawall_drill::{Incident, Options, Replay, Report, Score, replay};

const SMALL: Options = Options {
    rate: 40,
    instances: 2,
    origin_latency_ms: 20,
};

async fn run(name: &str, options: Options) -> Replay {
    let replay = replay(name.parse().unwrap(), &options).await.unwrap();
    assert_eq!(replay.broken_promises, [""; 0], "{name}");
    let (plain, careful, seawall) = each(&replay, |score| score.reads);
    assert!(plain > 0 && plain == careful && plain == seawall, "{name}");
    assert_eq!(each(&replay, |score| score.false_rows), (0, 0, 0), "{name}");
    replay
}

/// Plain's, careful's and seawall's.
fn each(replay: &Replay, figure: fn(&Score) -> usize) -> (usize, usize, usize) {
    [0, 1, 2].map(|place| figure(&replay.scores[place])).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_incidents_tell_the_contestants_apart() {
    let mut replays = Vec::new();
    for incidents in Incident::defaults().chunks(4) {
        replays
            .extend(join_all(incidents.iter().map(|incident| run(incident.name(), SMALL))).await);
    }
    let [stampede, penetration, _, _, redis_down, _, wrong_price, _] = &replays[..] else {
        panic!("there are eight");
    };
    let queries = |replay| each(replay, |score| score.queries);
    assert!(
        matches!(queries(stampede), (2.., 1.., 1..=3)),
        "{stampede:?}"
    );
    // Neither recipe can do anything about an id that comes only once.
    assert!(
        matches!(queries(penetration), (200.., 200.., _)),
        "{penetration:?}"
    );
    assert!(
        matches!(queries(redis_down), (100.., 100.., _)),
        "{redis_down:?}"
    );
    assert!(
        matches!(each(wrong_price, |score| score.wrong), (1.., _, 0)),
        "{wrong_price:?}"
    );

    let report = Report::new(SMALL, replays);
    let (table, page) = (report.to_string(), report.html());
    assert_eq!(table.matches(" careful ").count(), 8, "{table}");
    assert!(
        table.contains("is a model") && table.ends_with("seawall kept its promises."),
        "{table}"
    );
    assert!(table.lines().all(|line| line.len() <= 80), "{table}");
    assert_eq!(page.matches("<polyline").count(), 8 * 3);
    for outside_or_broken in ["src=", "href=", "url(", "<script", "NaN"] {
        assert!(!page.contains(outside_or_broken), "{outside_or_broken}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_brings_old_prices_back_except_in_seawall() {
    let replay = run("failover", Options { rate: 200, ..SMALL }).await;
    assert!(
        matches!(each(&replay, |score| score.wrong), (1.., 1.., 0)),
        "{replay:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_sale_names_each_contestants_limit() {
    let replay = run(
        "sale",
        Options {
            rate: 10,
            instances: 1,
            ..SMALL
        },
    )
    .await;
    assert_eq!(each(&replay, |score| score.reads), (3000, 3000, 3000));
    assert_eq!(replay.limits.len(), 3, "{replay:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_promise_is_in_every_form_of_the_report() {
    let mut replay = run("stampede", SMALL).await;
    replay.broken_promises.push("budget: too many".into());
    let report = Report::new(SMALL, vec![replay]);
    assert!(!report.promises_kept());
    for text in [
        report.to_string(),
        report.html(),
        serde_json::to_string(&report).unwrap(),
    ] {
        assert!(
            text.contains("budget: too many") && !text.contains("kept its"),
            "{text}"
        );
    }
}
