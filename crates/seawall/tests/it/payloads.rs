//! Compression and the binary codec.

use crate::shop::Fleet;
use seawall::{Cache, MessagePack, Seawall, Source};
use std::convert::Infallible;

fn texts(wall: &Seawall) -> Cache<usize, String> {
    let builder = wall.cache("text");
    builder.load(|n| async move { Ok::<_, Infallible>(Some("tea ".repeat(n))) })
}

#[tokio::test]
async fn a_large_value_is_compressed_and_weighed_at_its_full_size() {
    let fleet = Fleet::start().await;
    texts(&fleet.instance().await)
        .get_many([2, 20_000])
        .await
        .unwrap();
    let small: String = fleet.redis.cmd(&["GET", "text:2"]).await;
    assert!(small.ends_with("\n\"tea tea \""));
    assert!(fleet.redis.cmd::<usize>(&["STRLEN", "text:20000"]).await < 1000);

    let reader = texts(&fleet.instance().await);
    let answer = reader.lookup(&20_000).await.unwrap();
    assert_eq!(
        (answer.source, answer.value.unwrap().len()),
        (Source::Redis, 80_000)
    );
    assert!(reader.stats().local_bytes > 80_000);
}

#[tokio::test]
async fn a_damaged_compressed_value_is_a_miss() {
    let fleet = Fleet::start().await;
    // In its declared size, which becomes 2 GB, and in its block.
    for place in [1, 5] {
        texts(&fleet.instance().await).get(&20_000).await.unwrap();
        let record: Vec<u8> = fleet.redis.cmd(&["GET", "text:20000"]).await;
        let start = record.iter().position(|byte| *byte == b'\n').unwrap() + place;
        let damage = [
            "SETRANGE",
            "text:20000",
            &start.to_string(),
            "\x7f\x7f\x7f\x7f",
        ];
        fleet.redis.cmd::<()>(&damage).await;
        let answer = texts(&fleet.instance().await).lookup(&20_000).await;
        assert_eq!(answer.unwrap().source, Source::Origin);
    }
}

#[tokio::test]
async fn json_and_message_pack_never_misread_each_other() {
    let fleet = Fleet::start().await;
    for (binary, source) in [
        (false, Source::Origin),
        (true, Source::Origin),
        (true, Source::Redis),
        (false, Source::Origin),
    ] {
        let wall = fleet.instance().await;
        let builder = match binary {
            true => wall.cache_with::<u8, u8>("n", MessagePack),
            false => wall.cache("n"),
        };
        let numbers = builder.load(|n| async move { Ok::<_, Infallible>(Some(n)) });
        for (n, answer) in [7, 55].into_iter().zip(numbers.lookup_many([7, 55]).await) {
            let answer = answer.unwrap();
            assert_eq!((answer.source, *answer.value.unwrap()), (source, n));
        }
    }
}
