//! The record: one Redis string that is a key's value, null marker, lease and holds together, so
//! that one `DEL` removes them all. The scripts in `lua/` write it; this reads it.
//!
//! ```text
//! seawall/1 KIND LOADED_AT FRESH_UNTIL ERA EPOCH SCHEMA.FINGERPRINT TOKEN RETRY_AT TRIES FAILURES HOLDS
//! PAYLOAD
//! ```
//!
//! `KIND` is `empty`, `value` or `absent`. Times are Redis's, in milliseconds. `TOKEN` is `-` while
//! nobody is loading, and `TRIES` is 0 while the last load's failure is backed off. `HOLDS` is `-`,
//! or `ID@END` pairs, earliest first, joined by commas.

use super::link::View;
use crate::clock::Time;

const MAGIC: &[u8] = b"seawall/";

/// What a record must carry to belong to a cache as this process knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub epoch: u64,
    pub schema: u32,
    pub fingerprint: u64,
}

/// What is at a key, from one reader's point of view and in its time.
#[derive(Debug, PartialEq)]
pub(crate) enum Content<'a> {
    /// Perhaps with nothing in it: no key, or a record of another era, epoch or lower schema.
    Record(Record<'a>),
    /// A record of a higher schema or another format. It is not ours to replace.
    Newer,
    /// Another program's value.
    Foreign,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Record<'a> {
    pub stored: Option<Stored<'a>>,
    pub lease: Option<Lease>,
    /// The end of its first hold, which is also the end of `stored` and `lease`.
    pub held_until: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Stored<'a> {
    /// `None` if the key is absent.
    pub payload: Option<&'a [u8]>,
    /// Tells a claim which value it is to replace.
    pub id: i64,
    pub loaded_at: Time,
    pub fresh_until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lease {
    pub token: u64,
    pub retry_at: Time,
    /// Nobody is loading: the last load failed.
    pub backing_off: bool,
}

/// Whether seawall, of any version, wrote this Redis string.
pub fn is_record(bytes: &[u8]) -> bool {
    format(bytes).is_some()
}

/// The format version and what follows it.
fn format(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = bytes.strip_prefix(MAGIC)?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let (version, rest) = rest.split_at(digits);
    Some((version, rest.strip_prefix(b" ")?)).filter(|_| digits > 0)
}

pub(crate) fn read<'a>(bytes: Option<&'a [u8]>, stamp: Stamp, view: &View) -> Content<'a> {
    let nothing = Content::Record(Record::default());
    match bytes.map(format) {
        None => nothing,
        Some(None) => Content::Foreign,
        Some(Some((b"1", rest))) => parse(Fields(rest), stamp, view).unwrap_or(nothing),
        Some(Some(_)) => Content::Newer,
    }
}

/// `None` if the record is damaged.
fn parse<'a>(mut fields: Fields<'a>, stamp: Stamp, view: &View) -> Option<Content<'a>> {
    let kind = fields.until(b' ')?;
    let (loaded_at, fresh_until) = (fields.millis(b' ')?, fields.millis(b' ')?);
    let (era, epoch) = (fields.number::<16>(b' ')?, fields.number::<16>(b' ')?);
    let (schema, fingerprint) = (fields.number::<10>(b'.')?, fields.number::<16>(b' ')?);
    let current = epoch == stamp.epoch && view.era.is_none_or(|current| era == current);
    if current && schema > stamp.schema.into() {
        return Some(Content::Newer);
    }

    let token = if fields.skip(b"- ") {
        None
    } else {
        Some(fields.number::<16>(b' ')?)
    };
    let retry_at = view.local(fields.millis(b' ')?);
    let (tries, _failures) = (fields.number::<10>(b' ')?, fields.number::<10>(b' ')?);
    let held_until = match fields.until(b'\n')? {
        b"-" => None,
        holds => {
            let end = holds.split(|byte| b"@,".contains(byte)).nth(1)?;
            Some(view.local(str::from_utf8(end).ok()?.parse().ok()?))
        }
    };
    // A hold is about the row, so it counts whoever wrote it. An invalidation writes no stamp.
    if !current || schema < stamp.schema.into() || fingerprint != stamp.fingerprint {
        return Some(Content::Record(Record {
            held_until,
            ..Record::default()
        }));
    }
    let stored = |payload| Stored {
        payload,
        id: loaded_at,
        loaded_at: view.local(loaded_at),
        fresh_until: view.local(fresh_until),
    };
    let stored = match kind {
        b"value" => Some(stored(Some(fields.0))),
        b"absent" => Some(stored(None)),
        _ => None,
    };
    let lease = token.map(|token| Lease {
        token,
        retry_at,
        backing_off: tries == 0,
    });
    Some(Content::Record(Record {
        stored,
        lease,
        held_until,
    }))
}

/// The part of a record that is still to be read.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn skip(&mut self, prefix: &[u8]) -> bool {
        self.0
            .strip_prefix(prefix)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn until(&mut self, end: u8) -> Option<&'a [u8]> {
        let (field, rest) = self
            .0
            .split_at(self.0.iter().position(|byte| *byte == end)?);
        self.0 = &rest[1..];
        Some(field)
    }

    fn number<const RADIX: u32>(&mut self, end: u8) -> Option<u64> {
        let digits = self
            .until(end)
            .filter(|digits| (1..=16).contains(&digits.len()))?;
        digits.iter().try_fold(0, |number, &digit| {
            Some(number * u64::from(RADIX) + u64::from(char::from(digit).to_digit(RADIX)?))
        })
    }

    fn millis(&mut self, end: u8) -> Option<i64> {
        self.number::<10>(end)?.try_into().ok()
    }
}
