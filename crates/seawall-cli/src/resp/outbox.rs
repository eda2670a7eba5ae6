//! Keeps a connection's replies in the order of its commands while reads finish in any order.
//!
//! A read that is not a hit in memory leaves a gap. Replies behind a gap are held, and move to
//! the wire as the gaps before them are filled:
//!
//! ```text
//! wire: [ready to send]   gap   held: [replies]   gap   gap   [replies]
//! ```

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::{Buf, BytesMut};
use seawall::{Error, ErrorKind};
use seawall_sql::Row;

use super::counters::{Count, Form};
use super::reply::{Protocol, Reply};
use crate::gateway::{Answer, Setback, explain};
use crate::limits::{RESP_PIPELINE_KEYS, RESP_REPLY_BYTES};

/// The reply that a gap waits for.
#[derive(Clone, Copy)]
pub enum Shape {
    /// `GET`: one key's row.
    Row,
    /// `MGET`: the rows of this many keys.
    Rows(usize),
    /// `EXISTS`: how many of this many keys have a row.
    Count(usize),
    /// A command on counters, which reads no row.
    Counter(Form),
}

impl Shape {
    fn keys(self) -> usize {
        match self {
            Self::Row => 1,
            Self::Rows(keys) | Self::Count(keys) => keys,
            Self::Counter(_) => 0,
        }
    }
}

#[derive(Clone, Copy)]
struct Gap {
    shape: Shape,
    protocol: Protocol,
    /// Its place among all the bytes ever held.
    at: u64,
}

#[derive(Default)]
pub struct Outbox {
    pub wire: BytesMut,
    /// Empty unless there is a gap.
    held: BytesMut,
    /// Bytes that have moved from `held` to `wire`, ever.
    released: u64,
    gaps: VecDeque<Gap>,
    /// Keys that the gaps wait for.
    keys: usize,
    /// The outcomes of those keys so far, in the same order. Rows are shared here, not copied, so
    /// a huge `MGET` takes memory only as the client reads it.
    answers: VecDeque<Result<Option<Arc<Row>>, Error>>,
    /// The outcomes that the gaps of counters wait for. They are all in before any gap is filled.
    pub counts: VecDeque<Count>,
}

impl Outbox {
    /// Where the next command's reply goes.
    pub fn reply(&mut self, protocol: Protocol) -> Reply<'_> {
        let out = if self.gaps.is_empty() {
            &mut self.wire
        } else {
            &mut self.held
        };
        Reply { out, protocol }
    }

    pub fn leave_gap(&mut self, shape: Shape, protocol: Protocol) {
        self.keys += shape.keys();
        self.gaps.push_back(Gap {
            shape,
            protocol,
            at: self.released + self.held.len() as u64,
        });
    }

    /// Takes the outcomes of the next keys that were read.
    pub fn answer(&mut self, answers: Vec<Answer>) {
        self.answers.extend(
            answers
                .into_iter()
                .map(|answer| answer.map(|found| found.value)),
        );
    }

    /// Whether another command may run.
    pub fn has_room(&self) -> bool {
        self.wire.len() + self.held.len() < RESP_REPLY_BYTES && self.keys < RESP_PIPELINE_KEYS
    }

    pub fn is_empty(&self) -> bool {
        self.wire.is_empty() && self.gaps.is_empty()
    }

    pub fn can_fill(&self) -> bool {
        self.wire.len() < RESP_REPLY_BYTES
            && self
                .gaps
                .front()
                .is_some_and(|gap| gap.shape.keys() <= self.answers.len())
    }

    /// Fills the gaps whose answers are in, as far as the wire has room.
    pub fn fill(&mut self) {
        while self.can_fill()
            && let Some(gap) = self.gaps.pop_front()
        {
            self.fill_gap(gap);
            let ready = match self.gaps.front() {
                Some(next) => (next.at - self.released) as usize,
                None => self.held.len(),
            };
            self.wire.extend_from_slice(&self.held[..ready]);
            self.held.advance(ready);
            self.released += ready as u64;
        }
    }

    fn fill_gap(&mut self, gap: Gap) {
        let mut reply = Reply {
            out: &mut self.wire,
            protocol: gap.protocol,
        };
        let keys = gap.shape.keys();
        let failed = self
            .answers
            .range(..keys)
            .find_map(|answer| answer.as_ref().err());
        let mut rows = self.answers.range(..keys).flatten().flatten();
        match (failed, gap.shape) {
            (_, Shape::Counter(form)) => form.reply(reply, self.counts.drain(..form.keys())),
            // One failure fails the command: clients would take a hole in an array for "absent".
            (Some(error), _) => reply.error(failure(error)),
            (None, Shape::Row) => reply.bulk_or_nil(rows.next().map(|row| row.json())),
            (None, Shape::Count(_)) => reply.integer(rows.count()),
            (None, Shape::Rows(_)) => {
                reply.array(keys);
                (0..keys).for_each(|_| {
                    self.gaps.push_front(Gap {
                        shape: Shape::Row,
                        ..gap
                    })
                });
                return;
            }
        }
        self.answers.drain(..keys);
        self.keys -= keys;
    }
}

/// The error reply, which starts with its code.
pub fn failure(error: &Error) -> String {
    let code = match (Setback::of(error), error.kind()) {
        (Some(Setback::Unknown), _) => "UNKNOWN",
        (None, ErrorKind::Overloaded | ErrorKind::Closed) => "OVERLOADED",
        (None, ErrorKind::Origin) => "ORIGIN",
        (None, ErrorKind::Timeout) => "TIMEOUT",
        _ => "ERR",
    };
    format!("{code} {}", explain(error))
}
