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

pub(crate) fn spell<K: Key>(key: &K) -> String {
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::HashSet;

    /// Mostly what the escapes are made of.
    const TEXT: &str = "(%|:|%3A|%25|3A|25|.){0,6}";

    fn round_trips(key: impl Key) -> bool {
        Key::parse(&spell(&key)) == Some(key)
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(1000))]

        #[test]
        fn parse_undoes_write(a in TEXT, b in TEXT, signed: i128, id: u128) {
            let uuid = uuid::Uuid::from_u128(id);
            prop_assert!(round_trips(a.clone()) && round_trips(signed) && round_trips(uuid));
            prop_assert!(round_trips((a.clone(), b.clone())));
            prop_assert!(round_trips((signed as i8, a.clone(), uuid, id)));
            prop_assert!(round_trips(((a, id as u64), (signed, b))));
        }

        #[test]
        fn a_tuple_is_parsed_only_from_its_own_number_of_parts(
            parts in prop::collection::vec(TEXT, 1..5),
        ) {
            let pair = <(String, String)>::parse(&join(&parts));
            prop_assert_eq!(pair.is_some(), parts.len() == 2);
        }
    }

    #[test]
    fn no_two_short_pairs_share_a_spelling() {
        let pieces = ["", "%", ":", "3A", "25"];
        let longer = |texts: &HashSet<String>| {
            let with_each = |text| pieces.map(|piece| format!("{text}{piece}"));
            texts.iter().flat_map(with_each).collect()
        };
        let texts: HashSet<_> = longer(&longer(&longer(&[String::new()].into())));
        let pairs_with = |a| texts.iter().map(move |b| (String::clone(a), b.clone()));
        let spellings: HashSet<_> = texts
            .iter()
            .flat_map(pairs_with)
            .map(|it| spell(&it))
            .collect();
        assert_eq!(spellings.len(), texts.len().pow(2));
    }
}
