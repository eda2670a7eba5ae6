//! Gathers concurrent reads of one primary into `MGET`s.
//!
//! A lone read leaves at once. Under load, reads collect while earlier batches are on the wire, so
//! batches grow with the traffic and nobody waits for a timer. A read never shares a request that
//! was sent before it began.

use super::{Fault, Reading, node::Node, read::readings, session::Session};
use foldhash::fast::RandomState;
use redis::Pipeline;
use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};
use tokio::sync::oneshot;

/// Reads that may wait. Any more are treated as if Redis were away.
const QUEUE: usize = 1 << 17;
/// Up to this many batches on the wire may be of any size. More need `ENOUGH_KEYS`, so that Redis
/// works on one while this process works on another's replies.
const ANY_SIZE: usize = 2;
const ENOUGH_KEYS: usize = 40;
const MOST_IN_FLIGHT: usize = 8;
const MOST_KEYS: usize = 512;
/// Batches shrink so that a reply stays near this size, and well within the timeout.
const REPLY_BYTES: usize = 1 << 20;

pub(super) type Answer = Result<Reading, (Fault, String)>;

/// Dropping one unanswered tells its reader that Redis is away.
pub(super) struct Want {
    pub key: String,
    pub tracked: bool,
    pub answer: oneshot::Sender<Answer>,
}

/// A primary's reads that have not yet left.
pub(super) struct Wants {
    queue: VecDeque<Want>,
    /// Batches, counted from when their task is spawned.
    in_flight: usize,
    /// One of those tasks has yet to take its batch.
    starting: bool,
    /// A moving average.
    value_bytes: usize,
}

impl Default for Wants {
    fn default() -> Self {
        // High at first, in case values are large.
        Self {
            queue: VecDeque::new(),
            in_flight: 0,
            starting: false,
            value_bytes: REPLY_BYTES / 128,
        }
    }
}

impl Wants {
    fn batch_size(&self) -> usize {
        (REPLY_BYTES / self.value_bytes.max(1)).clamp(4, MOST_KEYS)
    }

    /// Whether the caller must start a batch.
    fn start_due(&mut self) -> bool {
        let due = match self.in_flight {
            _ if self.starting => false,
            ..ANY_SIZE => !self.queue.is_empty(),
            MOST_IN_FLIGHT.. => false,
            _ => self.queue.len() >= ENOUGH_KEYS.min(self.batch_size()),
        };
        self.starting |= due;
        self.in_flight += usize::from(due);
        due
    }
}

impl Node {
    pub fn read(self: &Arc<Self>, want: Want) {
        self.change_wants(|wants| {
            if wants.queue.len() < QUEUE {
                wants.queue.push_back(want);
            }
        });
    }

    /// Each batch has a task of its own. One task for all would wait its turn behind the readers
    /// that it had just woken, and Redis would be idle until they were all done.
    fn change_wants<T>(self: &Arc<Self>, change: impl FnOnce(&mut Wants) -> T) -> T {
        let mut wants = self.wants.lock();
        let (result, due) = (change(&mut wants), wants.start_due());
        drop(wants);
        if due {
            self.context.runtime.spawn(self.clone().send_batch());
        }
        result
    }

    async fn send_batch(self: Arc<Self>) {
        let batch = self.change_wants(|wants| {
            wants.starting = false;
            wants
                .queue
                .drain(..wants.batch_size().min(wants.queue.len()))
                .collect()
        });
        let mean_bytes = fetch(&self, batch).await;
        self.change_wants(|wants| {
            wants.in_flight -= 1;
            match mean_bytes {
                Some(bytes) => wants.value_bytes = (3 * wants.value_bytes + bytes) / 4,
                // Those who waited behind a timeout do not pay for a second one.
                None if !wants.starting => wants.queue.clear(),
                None => {}
            }
        });
    }
}

/// Returns the mean size of the values, or `None` if Redis did not answer.
async fn fetch(node: &Node, mut wants: Vec<Want>) -> Option<usize> {
    let session = node.session()?;
    wants.sort_by_key(|want| !want.tracked);
    let (pipeline, commands, places) = request(&session, &wants);
    let sent = node.context.clock.now();
    let replies = session.send(&pipeline, 0).await;
    node.waits.record(node.context.clock.now() - sent, 1);
    let mut replies = replies.ok()?.into_iter();
    let view = session.view(session.era(), session.offset(), sent);

    let mut results = Vec::with_capacity(wants.len());
    for Command { keys, untracked } in commands {
        match readings(node, replies.nth(usize::from(untracked))?, view) {
            Ok(readings) => results.extend(readings.map(Ok)),
            Err(fault) => results.extend(std::iter::repeat_n(Err(fault), keys)),
        }
    }
    let bytes: usize = results
        .iter()
        .flatten()
        .flat_map(|reading| &reading.bytes)
        .map(|bytes| bytes.len())
        .sum();
    let mean = bytes.checked_div(results.len())?;

    let answer = |want: Want, result: Result<Reading, Fault>| {
        want.answer.send(result.map_err(|fault| (fault, want.key)))
    };
    if results.len() == wants.len() {
        wants
            .into_iter()
            .zip(results)
            .for_each(|(want, result)| drop(answer(want, result)));
    } else {
        for (want, place) in wants.into_iter().zip(places) {
            answer(want, results.get(place)?.clone()).ok();
        }
    }
    Some(mean)
}

/// One `MGET`.
struct Command {
    keys: usize,
    /// It follows a `CLIENT CACHING NO`.
    untracked: bool,
}

/// Asks for each key once. Also returns each want's place among the keys. Tracked wants come
/// first, so a key that is wanted both ways is tracked.
fn request(session: &Session, wants: &[Want]) -> (Pipeline, Vec<Command>, Vec<usize>) {
    let mut pipeline = redis::pipe();
    let mut commands: Vec<Command> = Vec::new();
    let mut known = HashMap::with_capacity_and_hasher(wants.len(), RandomState::default());
    let places = wants.iter().map(|want| {
        let next = known.len();
        *known.entry(want.key.as_str()).or_insert_with(|| {
            let untracked = !want.tracked && session.tracking;
            // On Cluster one command cannot span slots.
            match commands
                .last_mut()
                .filter(|last| last.untracked == untracked && !session.cluster)
            {
                Some(last) => last.keys += 1,
                None => {
                    if untracked {
                        pipeline.cmd("CLIENT").arg("CACHING").arg("NO");
                    }
                    pipeline.cmd("MGET");
                    commands.push(Command { keys: 1, untracked });
                }
            }
            pipeline.arg(&want.key);
            next
        })
    });
    let places = places.collect();
    (pipeline, commands, places)
}
