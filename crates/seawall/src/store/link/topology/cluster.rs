//! Asking a Cluster for its slots.

use super::Layout;
use crate::store::link::{Link, failure::Failure, node::complete};
use redis::{RedisResult, Value, aio::MultiplexedConnection};

#[derive(Default)]
pub(super) struct Cluster {
    /// Every node of the last layout, replicas too: whom to ask when no primary answers.
    known: Vec<String>,
}

impl Cluster {
    /// Asks the nodes in a random order, connected ones first, so that none that is cut off from
    /// the others is believed for long.
    pub async fn layout(&mut self, link: &Link) -> Result<Layout, Failure> {
        let config = &link.context.config;
        let mut nodes = link.connections();
        nodes.retain(|(_, connection)| connection.is_some());
        nodes.extend(
            self.known
                .iter()
                .cloned()
                .chain([config.first_address()])
                .map(|address| (address, None)),
        );
        fastrand::shuffle(&mut nodes);
        nodes.sort_by_key(|(_, connection)| connection.is_none());

        let mut answer = Err(Failure::Unreachable("no node answered".into()));
        for (address, connection) in nodes {
            let ask = async {
                let connection = match connection {
                    Some(connection) => connection,
                    None => config.dial(config.server_at(&address), drop).await?,
                };
                config.in_time(self.ask(connection, &address)).await
            };
            answer = ask.await;
            // A node that has been reset or has not yet joined knows no slots.
            if answer
                .as_ref()
                .is_ok_and(|layout| *layout != Layout::Cluster(Vec::new()))
            {
                break;
            }
        }
        answer
    }

    async fn ask(
        &mut self,
        mut connection: MultiplexedConnection,
        reached_at: &str,
    ) -> RedisResult<Layout> {
        let rows: Vec<Value> = redis::cmd("CLUSTER")
            .arg("SLOTS")
            .query_async(&mut connection)
            .await?;
        let address = |node: &Value| {
            let [host, Value::Int(port), ..] = node.as_sequence()? else {
                return None;
            };
            let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
            Some(complete(
                &format!("{}:{port}", host.unwrap_or_default()),
                reached_at,
            ))
        };
        let mut known = Vec::new();
        let range = |row: &Value| {
            let [Value::Int(first), Value::Int(last), nodes @ ..] = row.as_sequence()? else {
                return None;
            };
            known.extend(nodes.iter().filter_map(address));
            Some((
                u16::try_from(*first).ok()?..=u16::try_from(*last).ok()?,
                address(nodes.first()?)?,
            ))
        };
        let mut ranges: Vec<_> = rows.iter().filter_map(range).collect();
        ranges.sort_by_key(|(range, _)| *range.start());
        known.sort();
        known.dedup();
        if !known.is_empty() {
            self.known = known;
        }
        Ok(Layout::Cluster(ranges))
    }
}
