//! Walking one database, a page of keys per round trip.
//!
//! Every key is asked only what leaves its LRU and LFU data alone on any version. A length or a
//! value's first bytes count as a use before Redis 7.2, so few keys are asked for those.

use std::time::Instant;

use redis::{Pipeline, Value};

use crate::Error;
use crate::census::{BIG_BYTES, Census, MANY_ELEMENTS};
use crate::node::{Node, told};

/// Keys in a page: about a millisecond of the server's time.
const PAGE: u64 = 500;
/// No encoding holds an element in less than two bytes.
const MAY_HAVE_MANY: u64 = 2 * MANY_ELEMENTS;
/// How a stream of Java's `ObjectOutputStream` begins.
const JAVA_MAGIC: &[u8] = b"\xac\xed\x00\x05";

pub(crate) struct Scan<'a> {
    pub node: &'a mut Node,
    pub database: i64,
    pub census: &'a mut Census,
}

/// A key that deserves a closer look.
struct Suspect {
    key: Vec<u8>,
    bytes: u64,
    /// Whether to read how its value begins.
    taste: bool,
}

impl Scan<'_> {
    pub async fn run(
        mut self,
        quota: u64,
        paced: bool,
        progress: &mut impl FnMut(u64),
    ) -> Result<(), Error> {
        if self.node.selected != self.database {
            let select = format!("SELECT {}", self.database);
            if let Err(why) = self.node.link.ask::<()>(&select).await? {
                self.census.refused.scan = Some(why);
                return Ok(());
            }
            self.node.selected = self.database;
        }
        let policy = self.node.info().and_then(|it| it.text("maxmemory_policy"));
        let mut lfu = policy.is_err() || policy.is_ok_and(|policy| policy.ends_with("lfu"));
        if !lfu {
            self.census.refused.frequency =
                Some("Redis counts reads of each key only under an LFU eviction policy".into());
        }
        let expired_before = self.node.expired_keys().await?;
        let (mut cursor, mut page) = (Some(0), Vec::<Vec<u8>>::new());
        let (mut listed, mut missing) = (0, 0);
        let mut pipeline = Pipeline::new();
        while cursor.is_some() || !page.is_empty() {
            let began = Instant::now();
            pipeline.clear();
            for key in &page {
                pipeline.cmd("MEMORY").arg("USAGE").arg(key);
                pipeline.cmd("PTTL").arg(key);
                if lfu {
                    pipeline.cmd("OBJECT").arg("FREQ").arg(key);
                }
            }
            if let Some(cursor) = cursor {
                pipeline.cmd("SCAN").arg(cursor).arg("COUNT").arg(PAGE);
            }
            let mut replies = self.node.link.send(&pipeline).await?;
            let listing = cursor.take().and_then(|_| replies.pop());
            let suspects = self.count(std::mem::take(&mut page), replies, lfu);
            self.inspect(suspects).await?;
            lfu &= self.census.refused.frequency.is_none();

            match listing.map(|reply| told::<(u64, Vec<Vec<u8>>)>("SCAN", reply)) {
                Some(Ok((next, keys))) => {
                    listed += keys.len() as u64;
                    // SCAN visits a page of keys, then drops those that have expired.
                    if next != 0 {
                        missing += PAGE.saturating_sub(keys.len() as u64);
                    }
                    (cursor, page) = ((next != 0 && listed < quota).then_some(next), keys);
                }
                Some(Err(why)) => self.census.refused.scan = Some(why),
                None => {}
            }
            progress(self.census.examined);
            if paced {
                tokio::time::sleep(began.elapsed() * 2).await;
            }
        }
        // A page is also short where the table is sparse, so the server's count must agree.
        match (expired_before, self.node.expired_keys().await?) {
            (Ok(before), Ok(after)) => self.census.expired += missing.min((after - before) as u64),
            (Err(why), _) | (_, Err(why)) => self.census.refused.expired = Some(why),
        }
        Ok(())
    }

    fn count(&mut self, page: Vec<Vec<u8>>, replies: Vec<Value>, lfu: bool) -> Vec<Suspect> {
        let (census, mut replies) = (&mut *self.census, replies.into_iter());
        let now = census.expiry.now();
        let mut suspects = Vec::new();
        for key in page {
            let refused = &mut census.refused;
            let bytes = number("MEMORY USAGE", replies.next(), &mut refused.size).unwrap_or(0);
            let ttl = number("PTTL", replies.next(), &mut refused.ttl);
            let frequency = lfu
                .then(|| number("OBJECT FREQ", replies.next(), &mut refused.frequency))
                .flatten();
            match ttl {
                // It has gone since it was listed.
                Some(-2) => continue,
                Some(-1) => census.note_no_ttl(&key, bytes as u64),
                Some(millis) => census.expiry.note(&key, now + millis as u64),
                None => {}
            }
            census.examined += 1;
            if let Some(frequency) = frequency {
                census.note_frequency(&key, frequency as u8);
            }
            let (bytes, taste) = (bytes as u64, census.wants_taste_of(&key));
            if taste || bytes >= MAY_HAVE_MANY {
                suspects.push(Suspect { key, bytes, taste });
            }
        }
        suspects
    }

    async fn inspect(&mut self, suspects: Vec<Suspect>) -> Result<(), Error> {
        let mut pipeline = Pipeline::new();
        for suspect in &suspects {
            pipeline.cmd("TYPE").arg(&suspect.key);
        }
        let kinds = self.node.link.send(&pipeline).await?;
        let refused = &mut self.census.refused;
        pipeline.clear();
        let mut asked = Vec::new();
        for (suspect, kind) in suspects.into_iter().zip(kinds) {
            let kind = match answer("TYPE", Some(kind), &mut refused.kind) {
                Some(Value::SimpleString(kind)) => kind,
                _ => "key".into(),
            };
            // A long stream is normal, and is read by ranges.
            let command = match kind.as_str() {
                "string" if suspect.taste => Some("GETRANGE"),
                _ if suspect.bytes < MAY_HAVE_MANY => None,
                "hash" => Some("HLEN"),
                "list" => Some("LLEN"),
                "set" => Some("SCARD"),
                "zset" => Some("ZCARD"),
                _ => None,
            };
            if let Some(command) = command {
                pipeline.cmd(command).arg(&suspect.key);
                if command == "GETRANGE" {
                    pipeline.arg(0).arg(JAVA_MAGIC.len() - 1);
                }
            }
            asked.push((suspect, kind, command));
        }
        let mut replies = self.node.link.send(&pipeline).await?.into_iter();
        for (Suspect { key, bytes, .. }, kind, command) in asked {
            let (refused, mut elements) = (&mut self.census.refused, None);
            match command {
                Some("GETRANGE") => {
                    let start = answer("GETRANGE", replies.next(), &mut refused.value);
                    if matches!(start, Some(Value::BulkString(start)) if start == JAVA_MAGIC) {
                        self.census.java.offer(0, || crate::census::name(&key));
                    }
                }
                Some(command) => elements = number(command, replies.next(), &mut refused.size),
                None => {}
            }
            if bytes >= BIG_BYTES || elements > Some(MANY_ELEMENTS as i64) {
                self.census
                    .note_big(&key, self.database, kind, bytes, elements);
            }
        }
        Ok(())
    }
}

/// Keeps the first refusal. A key that has moved or changed its type meanwhile is not one.
fn answer(command: &str, reply: Option<Value>, refusal: &mut Option<String>) -> Option<Value> {
    match reply? {
        Value::ServerError(error) => {
            if refusal.is_none() && !["ASK", "MOVED", "WRONGTYPE"].contains(&error.code()) {
                *refusal = told::<()>(command, Value::ServerError(error)).err();
            }
            None
        }
        reply => Some(reply),
    }
}

fn number(command: &str, reply: Option<Value>, refusal: &mut Option<String>) -> Option<i64> {
    match answer(command, reply, refusal)? {
        Value::Int(number) => Some(number),
        _ => None,
    }
}
