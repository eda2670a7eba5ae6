//! Runs one HTTP connection, and watches it for a slow or idle client.

use std::convert::Infallible;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};

use axum::response::IntoResponse;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::{Routes, answer};
use crate::limits::HTTP_HEAD_BYTES;
use crate::server::{Refusal, Shared, Waiting, Watchdog, hang_up};

pub async fn serve(mut stream: TcpStream, shared: Arc<Shared>, routes: Routes) {
    converse(&mut stream, &shared, &routes).await;
    hang_up(stream).await;
}

async fn converse(stream: &mut TcpStream, shared: &Shared, routes: &Routes) {
    let activity = &Activity::default();
    let service = service_fn(|request| async move {
        activity.answering.store(true, Relaxed);
        let response = answer(shared, routes, request).await;
        activity.answering.store(false, Relaxed);
        activity.receiving.store(false, Relaxed);
        activity.admitted.store(response.is_ok(), Relaxed);
        Ok::<_, Infallible>(response.into_response())
    });
    let connection = http1::Builder::new()
        .max_buf_size(HTTP_HEAD_BYTES)
        // An invalidation is carried out even if its sender has stopped waiting.
        .half_close(true)
        .serve_connection(TokioIo::new(Watched { stream, activity }), service);
    let mut connection = pin!(connection);
    let mut watchdog = Watchdog::new(shared);
    let mut stopping = pin!(shared.stopping.child_token().cancelled_owned());
    let mut listening = true;
    loop {
        tokio::select! {
            biased;
            ended = &mut connection => match ended {
                Err(error) if error.is_parse_too_large() => return shared.metrics.refused(Refusal::Size),
                Err(error) if error.is_parse() => return shared.metrics.refused(Refusal::Protocol),
                _ => return,
            },
            () = &mut stopping, if listening => {
                listening = false;
                connection.as_mut().graceful_shutdown();
            }
            () = watchdog.tick() => {
                watchdog.progress = activity.writes.load(Relaxed);
                if let Some(refusal) = watchdog.verdict(activity.waiting()) {
                    return shared.metrics.refused(refusal);
                }
            }
        }
    }
}

/// What a connection is doing. One task reads and writes it; atomics only let that task move.
#[derive(Default)]
struct Activity {
    /// Its last request passed the guard.
    admitted: AtomicBool,
    receiving: AtomicBool,
    answering: AtomicBool,
    /// The client's socket is full.
    blocked: AtomicBool,
    writes: AtomicU64,
}

impl Activity {
    fn waiting(&self) -> Waiting {
        if self.answering.load(Relaxed) {
            Waiting::ForGateway
        } else if self.receiving.load(Relaxed)
            || self.blocked.load(Relaxed)
            || !self.admitted.load(Relaxed)
        {
            Waiting::ForClient
        } else {
            Waiting::Idle
        }
    }
}

/// A socket that notes its activity.
struct Watched<'a> {
    stream: &'a mut TcpStream,
    activity: &'a Activity,
}

impl AsyncRead for Watched<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let outcome = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        self.activity.receiving.store(true, Relaxed);
        Poll::Ready(outcome)
    }
}

impl AsyncWrite for Watched<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let outcome = Pin::new(&mut self.stream).poll_write(cx, bytes);
        let Activity {
            blocked,
            admitted,
            writes,
            ..
        } = self.activity;
        blocked.store(outcome.is_pending(), Relaxed);
        writes.store(
            writes.load(Relaxed) + u64::from(outcome.is_ready() && admitted.load(Relaxed)),
            Relaxed,
        );
        outcome
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// Left to [`hang_up`].
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
