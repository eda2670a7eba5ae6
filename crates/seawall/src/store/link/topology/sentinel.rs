//! Asking Sentinel for the primary.
//!
//! After a failover the old primary goes on answering for some seconds, so a working connection
//! proves nothing. This follows `+switch-master`, and polls in case that is missed. It asks every
//! sentinel, because one that is cut off from the others goes on naming the old primary.

use crate::store::link::{Context, dial::hello, failure::Failure};
use futures_util::future::join_all;
use redis::{ConnectionInfo, Value, aio::MultiplexedConnection};
use std::{collections::HashMap, sync::Arc};

pub(super) struct Sentinels {
    sentinels: Vec<Sentinel>,
    master: String,
}

struct Sentinel {
    server: ConnectionInfo,
    connection: Option<MultiplexedConnection>,
}

struct Opinion {
    /// Sentinel's `config-epoch`, which every failover raises.
    version: u64,
    primary: String,
}

impl Sentinels {
    pub fn new(servers: &[ConnectionInfo], master: &str) -> Self {
        let sentinel = |server: &ConnectionInfo| Sentinel {
            server: server.clone(),
            connection: None,
        };
        Self {
            sentinels: servers.iter().map(sentinel).collect(),
            master: master.to_owned(),
        }
    }

    /// The newest opinion. With none, a refusal says more than a silence.
    pub async fn primary(&mut self, context: &Arc<Context>) -> Result<String, Failure> {
        let master = &self.master;
        let answers = self.sentinels.iter_mut().map(|sentinel| async move {
            let answer = sentinel.ask(context, master).await;
            answer.map_err(|failure| {
                failure.at(format_args!("the Sentinel at {}", sentinel.server.addr()))
            })
        });
        let best = join_all(answers).await.into_iter().max_by_key(|answer| {
            let version = answer.as_ref().ok().map(|opinion| opinion.version);
            (version, matches!(answer, Err(Failure::Rejected(_))))
        });
        Ok(best.expect("the list was checked not to be empty")?.primary)
    }
}

impl Sentinel {
    async fn ask(&mut self, context: &Arc<Context>, master: &str) -> Result<Opinion, Failure> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connect(context).await?,
        };
        // The version first, so that it is never newer than the address. The address in the first
        // reply will not do: it changes only when the failover is over.
        let mut questions = redis::pipe();
        questions.cmd("SENTINEL").arg("MASTER").arg(master);
        questions
            .cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(master);
        let answers = async {
            let (state, address): (Value, Value) = questions
                .ignore_errors()
                .query_async(&mut connection)
                .await?;
            let address: Option<(String, u16)> = redis::from_redis_value(address.extract_error()?)?;
            Ok((state, address))
        };
        let (state, address) = context.config.in_time(answers).await?;
        let unknown = || Failure::Rejected(format!("it knows no master named {master:?}"));
        let (host, port) = address.ok_or_else(unknown)?;
        let state: HashMap<String, String> = redis::from_redis_value(state).unwrap_or_default();
        let version = state
            .get("config-epoch")
            .and_then(|epoch| epoch.parse().ok());
        self.connection = Some(connection);
        Ok(Opinion {
            version: version.unwrap_or(0),
            primary: format!("{host}:{port}"),
        })
    }

    async fn connect(&self, context: &Arc<Context>) -> Result<MultiplexedConnection, Failure> {
        let (config, context) = (&context.config, context.clone());
        let on_push = move |push: redis::PushInfo| {
            if push.kind == redis::PushKind::Message {
                context.reroute.notify_one();
            }
        };
        let mut connection = config.dial(self.server.clone(), on_push).await?;
        if !config.in_time(hello(&mut connection)).await?.sentinel {
            return Err(Failure::Rejected(
                "it is a Redis server, not a Sentinel".into(),
            ));
        }
        config
            .in_time(connection.subscribe("+switch-master"))
            .await?;
        Ok(connection)
    }
}
