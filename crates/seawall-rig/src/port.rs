//! Free loopback ports that stay reserved while their server is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use tokio::net::TcpSocket;

/// Below the range that kernels hand out, so no outgoing connection takes a dead server's port.
const RANGE: Range<u16> = 10_000..32_000;
const ATTEMPTS: usize = 20;

/// A free loopback TCP port, which no rig in any process picks until this is dropped.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the lock: the kernel frees it however we die.
    _lock: UdpSocket,
}

impl Port {
    /// Reserves a port. Nothing listens on it yet.
    pub fn reserve() -> io::Result<Self> {
        retry(|| Self::try_reserve(fastrand::u16(RANGE)))
    }

    fn try_reserve(number: u16) -> io::Result<Self> {
        let lock = UdpSocket::bind(loopback(number))?;
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(loopback(number))?;
        Ok(Self {
            number,
            _lock: lock,
        })
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}

pub(crate) fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub(crate) fn retry<T>(mut bind: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let settled = (1..ATTEMPTS).map(|_| bind()).find(|result| !taken(result));
    settled.unwrap_or_else(bind)
}

/// Starts again if a program outside the rig took the port between its choice and its use.
pub(crate) async fn retry_async<T, F: Future<Output = io::Result<T>>>(
    start: impl Fn() -> F,
) -> io::Result<T> {
    for _ in 1..ATTEMPTS {
        let result = start().await;
        if !taken(&result) {
            return result;
        }
    }
    start().await
}

fn taken<T>(result: &io::Result<T>) -> bool {
    matches!(result, Err(error) if error.kind() == io::ErrorKind::AddrInUse)
}
