//! Writes replies in either version of the Redis protocol.

use std::fmt::Display;

use bytes::{BufMut, BytesMut};

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

/// The end of a buffer of replies.
pub struct Reply<'a> {
    pub out: &'a mut BytesMut,
    pub protocol: Protocol,
}

impl Reply<'_> {
    pub fn ok(&mut self) {
        self.status("OK");
    }

    pub fn status(&mut self, text: &'static str) {
        self.line(b'+', text.as_bytes());
    }

    /// `message` starts with its code. It may quote the client, so it is kept to one line.
    pub fn error(&mut self, message: impl Display) {
        self.line(
            b'-',
            message.to_string().replace(['\r', '\n'], " ").as_bytes(),
        );
    }

    pub fn integer(&mut self, number: impl itoa::Integer) {
        self.number(b':', number);
    }

    pub fn bulk(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.number(b'$', bytes.len());
        self.out.put_slice(bytes);
        self.out.put_slice(b"\r\n");
    }

    pub fn bulk_or_nil(&mut self, bytes: Option<impl AsRef<[u8]>>) {
        match (bytes, self.protocol) {
            (Some(bytes), _) => self.bulk(bytes),
            (None, Protocol::Resp2) => self.out.put_slice(b"$-1\r\n"),
            (None, Protocol::Resp3) => self.out.put_slice(b"_\r\n"),
        }
    }

    /// The next `items` replies are its items.
    pub fn array(&mut self, items: usize) {
        self.number(b'*', items);
    }

    /// The next `2 * pairs` replies are its names and values.
    pub fn map(&mut self, pairs: usize) {
        match self.protocol {
            Protocol::Resp2 => self.array(2 * pairs),
            Protocol::Resp3 => self.number(b'%', pairs),
        }
    }

    fn number(&mut self, kind: u8, number: impl itoa::Integer) {
        self.line(kind, itoa::Buffer::new().format(number).as_bytes());
    }

    fn line(&mut self, kind: u8, text: &[u8]) {
        self.out.put_u8(kind);
        self.out.put_slice(text);
        self.out.put_slice(b"\r\n");
    }
}
