//! Asking Sentinel for the primary.
//!
//! After a failover the old primary goes on answering for some seconds, so a working connection
//! proves nothing. This follows `+switch-master`, and polls in case that is missed.

use crate::store::link::{Context, dial::Failure};
use redis::{ConnectionInfo, aio::MultiplexedConnection};
use std::{collections::VecDeque, sync::Arc};

pub(super) struct Sentinels {
    /// The first is the one in use.
    sentinels: VecDeque<ConnectionInfo>,
    master: String,
    connection: Option<MultiplexedConnection>,
}

impl Sentinels {
    pub fn new(sentinels: &[ConnectionInfo], master: &str) -> Self {
        Self {
            sentinels: sentinels.iter().cloned().collect(),
            master: master.to_owned(),
            connection: None,
        }
    }

    pub async fn primary(&mut self, context: &Arc<Context>) -> Result<String, Failure> {
        let mut left = self.sentinels.len();
        loop {
            let answer = self.ask(context).await;
            left -= 1;
            if answer.is_err() {
                self.sentinels.rotate_left(1);
            }
            if answer.is_ok() || left == 0 {
                return answer;
            }
        }
    }

    async fn ask(&mut self, context: &Arc<Context>) -> Result<String, Failure> {
        let config = &context.config;
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let context = context.clone();
                let mut connection = config
                    .dial(self.sentinels[0].clone(), move |_| {
                        context.reroute.notify_one()
                    })
                    .await?;
                config
                    .in_time(connection.subscribe("+switch-master"))
                    .await?;
                connection
            }
        };
        let question = redis::cmd("SENTINEL")
            .arg("GET-MASTER-ADDR-BY-NAME")
            .arg(&self.master)
            .clone();
        let answer: Option<(String, u16)> = config
            .in_time(question.query_async(&mut connection))
            .await?;
        let unknown =
            || Failure::Rejected(format!("Sentinel knows no master named {:?}", self.master));
        let (host, port) = answer.ok_or_else(unknown)?;
        self.connection = Some(connection);
        Ok(format!("{host}:{port}"))
    }
}
