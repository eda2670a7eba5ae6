//! One spelling for all the texts that a column's collation holds equal.
//!
//! No table of ours could match every collation of every server, so the database is asked to rank
//! the characters, and those of one rank are written as one of them. Two things follow:
//!
//! - A folded text is equal, in the database, to the text it came from. So it finds the same rows.
//!   For that, a character is left alone where the next one may join it into another letter.
//! - Texts that the database holds equal fold alike, as far as characters tell. For the rest (a
//!   combining accent, say), a row comes back that no key asked for, and the load refuses that key.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use crate::cell::Cell;
use crate::driver::Param;
use crate::error::{ErrorKind, Result};
use crate::pool::{Pool, statement};

/// The scripts that have case, accents or width, and the symbols between them.
const CHARACTERS: [RangeInclusive<char>; 4] = [
    ' '..='~',
    '\u{a0}'..='\u{33ff}',
    '\u{a640}'..='\u{abff}',
    '\u{fb00}'..='\u{ffef}',
];

/// Pairs that Unicode's collation reads as one letter, though the second character may count alone.
const JOINED: [(char, char, char); 7] = [
    ('l', '\u{b7}', 'ŀ'),
    ('l', '\u{387}', 'ŀ'),
    ('I', '\u{307}', 'İ'),
    ('и', '\u{306}', 'й'),
    ('\u{627}', '\u{653}', '\u{622}'),
    ('\u{627}', '\u{654}', '\u{623}'),
    ('\u{627}', '\u{655}', '\u{625}'),
];

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Fold {
    ignores_trailing_spaces: bool,
    replacements: BTreeMap<char, String>,
    /// Bit `n` is set if the ASCII character `n` has a replacement.
    replaced_ascii: u128,
    /// Characters that may join the one before: `ĺ·` is not `l·`, though `ĺ` is `l`.
    joiners: BTreeSet<char>,
}

impl Fold {
    /// Learns a collation through its [`ranking`](crate::dialect::KeyColumn::ranking) query.
    pub(crate) async fn learn(pool: &Pool, ranking: &str) -> Result<Fold> {
        let few = ["a", "a ", "A"].map(String::from);
        let ranks = rank(pool, ranking, &few).await?;
        let mut fold = Fold {
            ignores_trailing_spaces: ranks[0] == ranks[1],
            ..Fold::default()
        };
        // Where case counts, accents are left alone too: MariaDB then ignores one only if no
        // capital follows it.
        if ranks[0] == ranks[2] {
            // Pairs of letters show that ß is ss. Each text goes between two letters, or a space
            // would rank with the characters that count for nothing.
            let singles = CHARACTERS.into_iter().flatten().map(String::from);
            let pairs = letter_pairs().chain(JOINED.map(|(a, b, _)| (a, b)));
            let pairs = pairs.map(|(a, b)| format!("{a}{b}"));
            let texts: Vec<_> = singles.chain(pairs).chain([String::new()]).collect();
            let framed: Vec<_> = texts.iter().map(|text| format!("q{text}q")).collect();
            let ranks = rank(pool, ranking, &framed).await?;
            let ranked = texts
                .iter()
                .zip(ranks)
                .filter_map(|(text, rank)| Some((text.as_str(), rank?)));
            fold.replace_equals(&ranked.collect());
        }
        Ok(fold)
    }

    fn replace_equals(&mut self, ranks: &BTreeMap<&str, i128>) {
        if joins_letters(ranks) {
            return;
        }
        let mut equals = BTreeMap::<i128, Vec<&str>>::new();
        for (text, rank) in ranks {
            equals.entry(*rank).or_default().push(text);
        }
        // A character that counts for nothing alone may change the one before it: n and a tilde are ñ.
        let ignored = ranks.get("").and_then(|rank| equals.remove(rank));
        let ignored = ignored
            .into_iter()
            .flatten()
            .filter_map(|text| text.parse::<char>().ok());
        let rank = |text: String| ranks.get(text.as_str());
        let joined = JOINED.into_iter().filter(|(a, b, letter)| {
            rank(format!("{a}{b}")).is_some_and(|pair| Some(pair) == rank(letter.to_string()))
        });
        self.joiners = ignored.chain(joined.map(|(_, b, _)| b)).collect();
        for texts in equals.values() {
            let plainest = |text: &&&str| {
                (
                    !text.is_ascii(),
                    text.contains(char::is_uppercase),
                    text.len(),
                )
            };
            let chosen = texts.iter().min_by_key(plainest).unwrap_or(&"");
            for character in texts
                .iter()
                .filter(|text| *text != chosen)
                .filter_map(|t| t.parse::<char>().ok())
                .filter(|character| !self.joiners.contains(character))
            {
                self.replacements.insert(character, (*chosen).into());
                self.replaced_ascii |= 1u128.checked_shl(character.into()).unwrap_or(0);
            }
        }
    }

    fn replacement(&self, character: char) -> Option<&str> {
        if character.is_ascii() && self.replaced_ascii >> u32::from(character) & 1 == 0 {
            return None;
        }
        self.replacements.get(&character).map(String::as_str)
    }

    /// Borrows `text` if it needs no replacement.
    pub(crate) fn apply<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let kept = |text: &str| match self.ignores_trailing_spaces {
            true => text.trim_end_matches(' ').len(),
            false => text.len(),
        };
        if text
            .chars()
            .all(|character| self.replacement(character).is_none())
        {
            return text[..kept(text)].into();
        }
        let mut folded = String::with_capacity(text.len());
        let mut characters = text.chars().peekable();
        while let Some(character) = characters.next() {
            let joined = characters
                .peek()
                .is_some_and(|next| self.joiners.contains(next));
            match self.replacement(character).filter(|_| !joined) {
                Some(replacement) => folded.push_str(replacement),
                None => folded.push(character),
            }
        }
        folded.truncate(kept(&folded));
        folded.into()
    }
}

fn letter_pairs() -> impl Iterator<Item = (char, char)> {
    ('a'..='z').flat_map(|a| ('a'..='z').map(move |b| (a, b)))
}

/// Whether some pair sorts as a letter of its own, as "ch" does in Czech. Replacing one character
/// could then make or break such a pair, and the folded key would miss its row.
fn joins_letters(ranks: &BTreeMap<&str, i128>) -> bool {
    let rank = |text: String| ranks.get(text.as_str()).copied();
    let of_pair =
        |(a, b): (char, char)| ((rank(a.into()), rank(b.into())), rank(format!("{a}{b}")));
    let mut pairs: Vec<_> = letter_pairs().map(of_pair).collect();
    pairs.sort_unstable();
    !pairs.is_sorted_by_key(|(_, together)| together)
}

async fn rank(pool: &Pool, ranking: &str, texts: &[String]) -> Result<Vec<Option<i128>>> {
    let json = Param::Text(serde_json::Value::from(texts).to_string());
    let records = pool.fetch(statement(ranking.into()), &[json]).await?;
    if records.len() != texts.len() {
        return Err(ErrorKind::Query.because("the database did not rank every character"));
    }
    let ranks = records.iter().map(|record| match record.cell(0) {
        Ok(Cell::Integer(rank)) => Some(rank),
        _ => None,
    });
    Ok(ranks.collect())
}
