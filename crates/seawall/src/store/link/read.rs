//! Reading one key: the hit path, which runs no script.

use super::{
    Fault, Link, View,
    gather::{Answer, Want},
    node::Node,
};
use bytes::Bytes;
use redis::Value;
use std::sync::Arc;
use tokio::sync::oneshot;

#[derive(Clone)]
pub(crate) struct Reading {
    pub bytes: Option<Bytes>,
    pub view: View,
}

/// A read that is already queued, so that several can be started before any is awaited.
pub(crate) struct PendingRead(oneshot::Receiver<Answer>);

impl Link {
    /// `None` if the key's primary is away. An untracked read leaves nothing behind in Redis.
    pub fn begin_read(&self, key: String, tracked: bool) -> Option<PendingRead> {
        let routes = self.routes.load();
        let (answer, pending) = oneshot::channel();
        routes.node_for(&key)?.read(Want {
            key,
            tracked,
            answer,
        });
        Some(PendingRead(pending))
    }

    pub async fn finish_read(&self, pending: PendingRead) -> Option<Reading> {
        match pending.0.await.ok()? {
            Ok(reading) => Some(reading),
            Err((fault, key)) => {
                Box::pin(self.redirected(fault, |node, asking| read_at(node, asking, &key))).await
            }
        }
    }
}

async fn read_at(node: Arc<Node>, asking: bool, key: &str) -> Result<Reading, Fault> {
    let session = node.session().ok_or(Fault::Away)?;
    let mut pipeline = redis::pipe();
    if asking {
        pipeline.cmd("ASKING");
    }
    pipeline.cmd("MGET").arg(key);
    let sent = node.context.clock.now();
    let reply = session.send(&pipeline, 0).await?.pop().ok_or(Fault::Away)?;
    let view = session.view(session.era(), session.offset(), sent);
    readings(&node, reply, view)?.next().ok_or(Fault::Away)
}

/// The reply to an `MGET`. Even one key is read with it, because it does not fail on a key of
/// another type.
pub(super) fn readings(
    node: &Node,
    reply: Value,
    view: View,
) -> Result<impl Iterator<Item = Reading> + use<>, Fault> {
    let reading = move |value| match value {
        Value::BulkString(bytes) => Reading {
            bytes: Some(bytes.into()),
            view,
        },
        _ => Reading { bytes: None, view },
    };
    match reply {
        Value::Array(values) => Ok(values.into_iter().map(reading)),
        Value::ServerError(error) => Err(node.fault(&error)),
        _ => Err(Fault::Away),
    }
}
