//! Counters on a table's column.

use std::time::Duration;

use futures_util::future::join_all;
use seawall::counter::{Acknowledge, CounterBuilder};
use seawall::{Counter, Seawall};
use seawall_rig::Redis;
use seawall_sql::{Declaration, ErrorKind, RowKey};

use crate::server::{Server, assert_fails, load_one};
use crate::writes::patient;

const LONG: Duration = Duration::from_secs(600);

on!(counters_add_up_in_both_modes: sqlite, mysql, postgres);
async fn counters_add_up_in_both_modes(server: Server) {
    server.products(250).await;
    let create = "CREATE TABLE stock (id INTEGER PRIMARY KEY, n SMALLINT CHECK (n >= 0), s TEXT);
        INSERT INTO stock (id) SELECT id FROM products";
    server.sql(create).await;
    let (db, redis) = (server.connect().await, Redis::start().await.unwrap());
    let wall = Seawall::builder().redis(redis.url()).redis_timeout(LONG);
    let wall = wall.connect().await.unwrap();
    let stock = Declaration::table("stock", ["id"], ["n"]);
    let source = db.prepare(&stock).await.unwrap();
    let cache = source.cache(&wall, "stock", patient());
    let mut writer = db.writer(&stock).await.unwrap();
    writer.invalidates(&source, &cache);
    let keys: Vec<RowKey> = (0..=250).map(|id| id.to_string().into()).collect();
    let add_to_all = async |counter: &Counter<RowKey>, by: &dyn Fn(usize) -> i64| {
        let adds = keys.iter().enumerate();
        let counts = join_all(adds.map(|(id, key)| counter.add(key, by(id)))).await;
        Vec::from_iter(counts.into_iter().map(|count| count.ok()))
    };
    let slow = |builder: CounterBuilder| builder.flush_every(LONG).deadline(LONG);

    let counter = writer.counter(&wall, "n", Acknowledge::Commit, slow).await;
    let counts = add_to_all(&counter.unwrap(), &|id| if id == 7 { -1 } else { 2 }).await;
    let mut expected = vec![Some(Some(2)); 251];
    (expected[7], expected[250]) = (None, Some(None));
    assert_eq!(counts, expected);
    assert_eq!(db.tables().await.unwrap().len(), 2);

    cache.get(&keys[249]).await.unwrap();
    let start = || writer.counter(&wall, "n", Acknowledge::Redis, slow);
    let (counter, other) = tokio::try_join!(start(), start()).unwrap();
    let counts = add_to_all(&counter, &|id| id as i64).await;
    assert_eq!((counts[7], counts[250]), (Some(Some(7)), Some(None)));
    assert_eq!(other.get(&keys[249]).await.unwrap(), Some(251));
    // Both may send the same batch.
    tokio::try_join!(counter.flush(), other.flush()).unwrap();
    assert_eq!(load_one(&source, "100").await, r#"{"n":102}"#);
    let row = cache.get(&keys[249]).await.unwrap().unwrap();
    assert_eq!(&row.json()[..], br#"{"n":251}"#);

    let most = server.pick(i64::MAX, i16::MAX.into(), i16::MAX.into());
    counter.add(&keys[0], most).await.unwrap_err();
    assert_eq!(counter.add(&keys[0], most - 2).await.unwrap(), Some(most));
    let text = db.writer(&Declaration::table("stock", ["id"], ["s"])).await;
    assert_fails(
        text.unwrap().count_range(),
        ErrorKind::Declaration,
        "integer",
    );
}
