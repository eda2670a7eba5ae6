//! A JSON body that shares its rows with the cache, so that a large answer is never copied whole.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::body::{Body, Bytes};
use hyper::body::{Frame, SizeHint};
use serde_json::json;
use xxhash_rust::xxh3::Xxh3Default;

pub struct Pieces(VecDeque<Bytes>);

impl Pieces {
    /// An object of these members, in this order, with `null` for `None`.
    pub fn object(members: Vec<(&String, Option<&Bytes>)>) -> Self {
        let mut pieces = VecDeque::from([Bytes::from("{")]);
        for (place, (name, value)) in members.into_iter().enumerate() {
            let comma = if place > 0 { "," } else { "" };
            pieces.push_back(format!("{comma}{}:", json!(name)).into());
            pieces.push_back(value.map_or("null".into(), Bytes::clone));
        }
        pieces.push_back("}".into());
        Self(pieces)
    }

    /// `outer`, an object that has members, with this as one more.
    pub fn inside(mut self, outer: &str, name: &str) -> Self {
        let open = outer.strip_suffix('}').unwrap_or(outer);
        self.0.push_front(format!("{open},{}:", json!(name)).into());
        self.0.push_back("}".into());
        self
    }

    pub fn hash(&self) -> u64 {
        let mut hasher = Xxh3Default::new();
        self.0.iter().for_each(|piece| hasher.update(piece));
        hasher.digest()
    }
}

impl hyper::body::Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(|piece| Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.iter().map(|piece| piece.len() as u64).sum())
    }
}

impl From<Pieces> for Body {
    fn from(pieces: Pieces) -> Self {
        Self::new(pieces)
    }
}
