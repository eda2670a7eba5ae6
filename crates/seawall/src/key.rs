//! Keys, and their one spelling in Redis.

use std::{borrow::Cow, hash::Hash};

/// The longest spelling of a key. A read of a longer one is an `Invalid` error.
pub const MAX_KEY_BYTES: usize = 1024;

/// What a cache is keyed by: an integer, a `String`, a `Uuid`, a tuple of up to four of those, or
/// your own type.
///
/// Equal keys must have the same spelling, different keys different ones, and `parse` must undo
/// `write`: Redis names a changed key by its spelling alone.
pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {
    /// Appends the key's spelling.
    fn write(&self, out: &mut String);

    /// The key that is spelled `text`, if there is one.
    fn parse(text: &str) -> Option<Self>;
}

pub(crate) fn spell(key: &impl Key) -> String {
    let mut text = String::new();
    key.write(&mut text);
    text
}

/// Spells a key of several parts: joined by `:`, with `%` and `:` inside a part escaped.
///
/// ```
/// assert_eq!(seawall::key::join(["7", "10:30"]), "7:10%3A30");
/// ```
pub fn join(parts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let escaped = parts
        .into_iter()
        .map(|part| part.as_ref().replace('%', "%25").replace(':', "%3A"));
    escaped.collect::<Vec<_>>().join(":")
}

/// The parts of a key that [`join`] spelled.
pub fn split(text: &str) -> impl Iterator<Item = Cow<'_, str>> {
    text.split(':').map(|part| match part.contains('%') {
        true => part.replace("%3A", ":").replace("%25", "%").into(),
        false => part.into(),
    })
}

impl Key for String {
    fn write(&self, out: &mut String) {
        out.push_str(self);
    }

    fn parse(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}

impl Key for uuid::Uuid {
    fn write(&self, out: &mut String) {
        out.push_str(self.hyphenated().encode_lower(&mut Self::encode_buffer()));
    }

    fn parse(text: &str) -> Option<Self> {
        Self::try_parse(text).ok()
    }
}

macro_rules! integer_keys {
    ($($integer:ty)*) => {$(
        impl Key for $integer {
            fn write(&self, out: &mut String) {
                out.push_str(itoa::Buffer::new().format(*self));
            }

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )*};
}
integer_keys!(i8 i16 i32 i64 i128 isize u8 u16 u32 u64 u128 usize);

macro_rules! tuple_key {
    ($($part:ident $index:tt),*) => {
        impl<$($part: Key),*> Key for ($($part,)*) {
            fn write(&self, out: &mut String) {
                out.push_str(&join([$(spell(&self.$index)),*]));
            }

            fn parse(text: &str) -> Option<Self> {
                let mut parts = split(text);
                let key = ($($part::parse(&parts.next()?)?,)*);
                parts.next().is_none().then_some(key)
            }
        }
    };
}
tuple_key!(A 0, B 1);
tuple_key!(A 0, B 1, C 2);
tuple_key!(A 0, B 1, C 2, D 3);
