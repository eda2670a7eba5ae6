//! A TCP proxy that cuts, freezes, delays or holds a link, which makes races repeatable.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::port::{self, Port, loopback};
use crate::wait::within_patience;

const CHUNK_BYTES: usize = 64 << 10;
/// Chunks held per connection and direction; past this, the sender waits as on a full socket.
const QUEUE_CHUNKS: usize = 1024;
/// A transcript keeps at least this many of the latest bytes, and at most twice as many.
const TRANSCRIPT_BYTES: usize = 4 << 20;
/// How far back a trap looks for bytes that were split between two reads.
const OVERLAP_BYTES: usize = 256;

/// Indexes whatever exists once per direction.
type Direction = usize;
const REQUESTS: Direction = 0;
const REPLIES: Direction = 1;

#[derive(Debug, Default)]
struct Gates {
    /// The port that new connections go to.
    target: u16,
    cut: bool,
    /// Raised to close every connection accepted before.
    generation: u64,
    held: [bool; 2],
}

#[derive(Debug)]
struct Trap {
    bytes: Vec<u8>,
    holds: Direction,
    sprung: oneshot::Sender<()>,
}

#[derive(Debug, Default)]
struct Link {
    gates: watch::Sender<Gates>,
    delay: Mutex<Option<(RangeInclusive<Duration>, fastrand::Rng)>>,
    traps: Mutex<Vec<Trap>>,
    transcripts: [Mutex<Vec<u8>>; 2],
}

/// A proxy to a loopback port. A fault applies to all its connections, and is in force when the
/// call returns. Bytes are never reordered, and are lost only when their connection is closed.
#[derive(Debug)]
pub struct Proxy {
    link: Arc<Link>,
    port: Port,
    accepting: JoinHandle<()>,
}

impl Proxy {
    /// Starts a proxy to `target` on 127.0.0.1. It runs on the current runtime.
    pub async fn start(target: u16) -> io::Result<Self> {
        let (listener, port) = port::retry_async(|| async {
            let port = Port::reserve()?;
            Ok((TcpListener::bind(loopback(port.number())).await?, port))
        })
        .await?;
        let link = Arc::<Link>::default();
        link.gates.send_modify(|gates| gates.target = target);
        let accepting = tokio::spawn(Arc::clone(&link).accept(listener));
        Ok(Self {
            link,
            port,
            accepting,
        })
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Sends new connections to another port, as when a name moves in a failover. Open ones stay.
    pub fn retarget(&self, target: u16) {
        self.link.gates.send_modify(|gates| gates.target = target);
    }

    /// Closes every connection, dropping what was held, and hangs up on new ones until healed.
    pub fn cut(&self) {
        self.link.gates.send_modify(|gates| gates.cut = true);
        self.close_connections();
    }

    /// Closes every connection, dropping what was held, but accepts new ones.
    pub fn close_connections(&self) {
        self.link.gates.send_modify(|gates| gates.generation += 1);
    }

    /// Goes silent with the sockets open: holds both directions, closes included.
    pub fn freeze(&self) {
        self.link.gates.send_modify(|gates| gates.held = [true; 2]);
    }

    /// Ends every fault and trap, and lets what was held go on.
    pub fn heal(&self) {
        self.link.traps.lock().clear();
        *self.link.delay.lock() = None;
        self.link
            .gates
            .send_modify(|gates| (gates.cut, gates.held) = (false, [false; 2]));
    }

    /// Delays the bytes of each direction by `delay`, so a round trip by twice that.
    pub fn delay(&self, delay: Duration) {
        self.delay_randomly(delay..=delay, 0);
    }

    /// Delays the bytes of each direction by times drawn from `range`.
    pub fn delay_randomly(&self, range: RangeInclusive<Duration>, seed: u64) {
        *self.link.delay.lock() = Some((range, fastrand::Rng::with_seed(seed)));
    }

    /// Holds what clients send.
    pub fn hold_requests(&self) {
        self.link.hold(REQUESTS, true);
    }

    /// Holds what the server sends, pushes included.
    pub fn hold_replies(&self) {
        self.link.hold(REPLIES, true);
    }

    /// Lets requests go on.
    pub fn release_requests(&self) {
        self.link.hold(REQUESTS, false);
    }

    /// Lets replies go on.
    pub fn release_replies(&self) {
        self.link.hold(REPLIES, false);
    }

    /// Holds requests, from the next one that contains `bytes`; the server does not see that one.
    ///
    /// The trap is set by this call. The future ends once the request is held, and panics if a
    /// minute passes first.
    pub fn hold_request<B: AsRef<[u8]>>(&self, bytes: B) -> impl Future<Output = ()> + use<B> {
        self.trap(bytes.as_ref(), REQUESTS)
    }

    /// Lets the next request that contains `bytes` through, and holds replies from then on.
    ///
    /// The trap is set by this call. The future ends once the server has sent something on that
    /// connection, which is the reply unless others were due; it panics if a minute passes first.
    pub fn hold_reply_to<B: AsRef<[u8]>>(&self, bytes: B) -> impl Future<Output = ()> + use<B> {
        self.trap(bytes.as_ref(), REPLIES)
    }

    fn trap(&self, bytes: &[u8], holds: Direction) -> impl Future<Output = ()> + use<> {
        let what = format!(
            "the proxy catches a request with \"{}\"",
            bytes.escape_ascii()
        );
        let (sprung, caught) = oneshot::channel();
        self.link.traps.lock().push(Trap {
            bytes: bytes.to_vec(),
            holds,
            sprung,
        });
        async move {
            match within_patience(&what, caught).await {
                Ok(Ok(())) => {}
                Ok(Err(_)) => panic!("healed or closed while waiting until {what}"),
                Err(error) => panic!("{error}"),
            }
        }
    }

    /// The latest bytes passed to the server, 4 MiB at least, all connections together.
    pub fn requests(&self) -> Vec<u8> {
        self.link.transcripts[REQUESTS].lock().clone()
    }

    /// The latest bytes passed to clients, 4 MiB at least, all connections together.
    pub fn replies(&self) -> Vec<u8> {
        self.link.transcripts[REPLIES].lock().clone()
    }

    /// How often `bytes` occurs in [`requests`](Self::requests).
    pub fn count_in_requests(&self, bytes: impl AsRef<[u8]>) -> usize {
        memchr::memmem::find_iter(&self.link.transcripts[REQUESTS].lock(), &bytes).count()
    }

    /// How often `bytes` occurs in [`replies`](Self::replies).
    pub fn count_in_replies(&self, bytes: impl AsRef<[u8]>) -> usize {
        memchr::memmem::find_iter(&self.link.transcripts[REPLIES].lock(), &bytes).count()
    }

    /// Forgets the bytes that have passed so far.
    pub fn clear_transcripts(&self) {
        self.link
            .transcripts
            .iter()
            .for_each(|transcript| transcript.lock().clear());
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

impl Link {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        // Owned here, so that aborting this task ends them all.
        let mut connections = JoinSet::new();
        loop {
            let Ok((client, _)) = listener.accept().await else {
                tokio::task::yield_now().await;
                continue;
            };
            while connections.try_join_next().is_some() {}
            let gates = self.gates.borrow();
            if !gates.cut {
                let connection = Connection {
                    link: Arc::clone(&self),
                    generation: gates.generation,
                    awaiting_reply: Mutex::default(),
                };
                connections.spawn(connection.relay(client, gates.target));
            }
        }
    }

    fn hold(&self, direction: Direction, held: bool) {
        self.gates.send_modify(|gates| gates.held[direction] = held);
    }

    fn draw_due_time(&self) -> Option<Instant> {
        let mut delay = self.delay.lock();
        let (range, random) = delay.as_mut()?;
        let spread = range.end().saturating_sub(*range.start());
        Some(Instant::now() + *range.start() + spread.mul_f64(random.f64()))
    }

    fn record(&self, direction: Direction, bytes: &[u8]) {
        let mut transcript = self.transcripts[direction].lock();
        if transcript.len() + bytes.len() > 2 * TRANSCRIPT_BYTES {
            let excess = transcript.len() - TRANSCRIPT_BYTES;
            transcript.drain(..excess);
        }
        transcript.extend_from_slice(bytes);
    }
}

struct Connection {
    link: Arc<Link>,
    generation: u64,
    /// Traps that a request has sprung, and that the next reply completes.
    awaiting_reply: Mutex<Vec<oneshot::Sender<()>>>,
}

impl Connection {
    async fn relay(self, mut client: TcpStream, target: u16) -> io::Result<()> {
        let mut server = TcpStream::connect(loopback(target)).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let mut gates = self.link.gates.subscribe();
        let both_ways = async {
            tokio::join!(
                self.pump(REQUESTS, from_client, to_server),
                self.pump(REPLIES, from_server, to_client)
            )
        };
        tokio::select! {
            _ = gates.wait_for(|gates| gates.generation != self.generation) => {}
            _ = both_ways => {}
        }
        Ok(())
    }

    /// Carries one direction. Reading runs ahead of writing, so delays overlap as on a real link.
    async fn pump(&self, direction: Direction, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let (queue, mut queued) = mpsc::channel(QUEUE_CHUNKS);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                if direction == REPLIES {
                    for sprung in self.awaiting_reply.lock().drain(..) {
                        let _ = sprung.send(());
                    }
                }
                let chunk = (self.link.draw_due_time(), buffer[..length].to_vec());
                if queue.send(chunk).await.is_err() {
                    break;
                }
            }
        };
        let write = async move {
            let mut recent = Vec::new();
            while let Some((due, bytes)) = queued.recv().await {
                if let Some(due) = due {
                    sleep_until(due).await;
                }
                if direction == REQUESTS {
                    self.spring_traps(&mut recent, &bytes);
                }
                self.gate(direction).await;
                self.link.record(direction, &bytes);
                if to.write_all(&bytes).await.is_err() {
                    return;
                }
            }
            self.gate(direction).await;
            let _ = to.shutdown().await;
        };
        tokio::join!(read, write);
    }

    /// Never opens for a closed connection, so a cut and a heal in a row lets nothing slip through.
    async fn gate(&self, direction: Direction) {
        let open = |gates: &Gates| !gates.held[direction] && gates.generation == self.generation;
        let _ = self.link.gates.subscribe().wait_for(open).await;
    }

    fn spring_traps(&self, recent: &mut Vec<u8>, bytes: &[u8]) {
        recent.drain(..recent.len().saturating_sub(OVERLAP_BYTES));
        let passed = recent.len();
        recent.extend_from_slice(bytes);
        // A match must end in the new bytes: one that ends earlier came before the trap was set.
        let matches = |trap: &mut Trap| {
            let start = (passed + 1).saturating_sub(trap.bytes.len());
            memchr::memmem::find(&recent[start..], &trap.bytes).is_some()
        };
        for trap in self.link.traps.lock().extract_if(.., matches) {
            self.link.hold(trap.holds, true);
            if trap.holds == REQUESTS {
                let _ = trap.sprung.send(());
            } else {
                self.awaiting_reply.lock().push(trap.sprung);
            }
        }
    }
}
