//! Splits a client's bytes into commands, in place.

use std::fmt;
use std::ops::Range;

use memchr::memchr;

/// Why a connection's bytes cannot be read any further.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Broken {
    Syntax(&'static str),
    TooLarge {
        limit: usize,
    },
    /// A browser can be made to post commands to any port, as the body of a request.
    Http,
}

impl fmt::Display for Broken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Syntax(what) => f.write_str(what),
            Self::TooLarge { limit } => write!(f, "a command may be at most {limit} bytes"),
            Self::Http => f.write_str("this port does not speak HTTP"),
        }
    }
}

/// The words of one command, the name first.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    bytes: &'a [u8],
    ranges: &'a [Range<usize>],
}

impl<'a> Words<'a> {
    pub fn len(self) -> usize {
        self.ranges.len()
    }

    pub fn get(self, index: usize) -> Option<&'a [u8]> {
        self.ranges
            .get(index)
            .map(|range| &self.bytes[range.clone()])
    }

    /// The words after the name.
    pub fn arguments(self) -> impl Iterator<Item = &'a [u8]> {
        (1..).map_while(move |index| self.get(index))
    }

    /// The command as it was sent.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }
}

/// Remembers how far into an unfinished command it has read, so that one which arrives a byte at
/// a time is still read only once.
#[derive(Default)]
pub struct Parser {
    words: Vec<Range<usize>>,
    /// Bytes of the current command already read; zero between commands.
    at: usize,
    /// Words that the current array has announced.
    announced: usize,
}

impl Parser {
    /// Reads the command that `input` starts with. After `None`, call again with more bytes behind
    /// the same start. A blank line is a command of no words.
    pub fn next<'a>(
        &'a mut self,
        input: &'a [u8],
        limit: usize,
    ) -> Result<Option<Words<'a>>, Broken> {
        if self.at == 0 {
            self.words.clear();
        }
        let allowed = &input[..input.len().min(limit)];
        let complete = match allowed.first() {
            None => false,
            Some(b'*') => self.array(allowed, limit)?,
            Some(_) => self.line(allowed)?,
        };
        if complete {
            let bytes = &input[..std::mem::take(&mut self.at)];
            Ok(Some(Words {
                bytes,
                ranges: &self.words,
            }))
        } else if input.len() >= limit {
            Err(Broken::TooLarge { limit })
        } else {
            Ok(None)
        }
    }

    /// `*2\r\n$3\r\nGET\r\n$1\r\nk\r\n`. A size that cannot fit is refused when it is announced.
    fn array(&mut self, input: &[u8], limit: usize) -> Result<bool, Broken> {
        const SMALLEST_WORD: usize = b"$0\r\n\r\n".len();
        if self.at == 0 {
            let Some((count, next)) = number(input, 1)? else {
                return Ok(false);
            };
            if count > limit / SMALLEST_WORD {
                return Err(Broken::TooLarge { limit });
            }
            (self.announced, self.at) = (count, next);
        }
        while self.words.len() < self.announced {
            match input.get(self.at) {
                None => return Ok(false),
                Some(b'$') => {}
                Some(_) => return Err(Broken::Syntax("expected '$'")),
            }
            let Some((length, start)) = number(input, self.at + 1)? else {
                return Ok(false);
            };
            let end = start + length;
            match input.get(end..end + 2) {
                Some(b"\r\n") => {}
                Some(_) => return Err(Broken::Syntax("a string is longer than announced")),
                None if end + 2 > limit => return Err(Broken::TooLarge { limit }),
                None => return Ok(false),
            }
            self.words.push(start..end);
            self.at = end + 2;
        }
        Ok(true)
    }

    /// `GET k\r\n`, as typed. Quotes keep spaces in a word.
    fn line(&mut self, input: &[u8]) -> Result<bool, Broken> {
        let Some(found) = memchr(b'\n', &input[self.at..]) else {
            self.at = input.len();
            return Ok(false);
        };
        self.at += found + 1;
        let line = &input[..self.at];
        if is_http(line) {
            return Err(Broken::Http);
        }
        let find = |from: usize, wanted: &dyn Fn(&u8) -> bool| {
            line[from..]
                .iter()
                .position(wanted)
                .map(|found| from + found)
        };
        let mut at = 0;
        while let Some(start) = find(at, &|byte| !byte.is_ascii_whitespace()) {
            let word = match line[start] {
                quote @ (b'"' | b'\'') => {
                    find(start + 1, &|&byte| byte == quote).map(|end| start + 1..end)
                }
                _ => find(start, &u8::is_ascii_whitespace).map(|end| start..end),
            };
            let word = word.ok_or(Broken::Syntax("unbalanced quotes"))?;
            at = word.end + 1;
            self.words.push(word);
        }
        Ok(true)
    }
}

fn is_http(line: &[u8]) -> bool {
    let mut words = line.trim_ascii().split(u8::is_ascii_whitespace);
    let first = words.next().unwrap_or_default();
    first.eq_ignore_ascii_case(b"POST")
        || first.eq_ignore_ascii_case(b"Host:")
        || words
            .nth(1)
            .is_some_and(|version| version.starts_with(b"HTTP/"))
}

/// Reads digits and a line end from `start`: the number, and where the next line begins.
fn number(input: &[u8], start: usize) -> Result<Option<(usize, usize)>, Broken> {
    // Any more could overflow, and would be far past every limit.
    const MOST_DIGITS: usize = 9;
    let (mut at, mut value) = (start, 0);
    loop {
        match input[at..] {
            [digit @ b'0'..=b'9', ..] if at - start < MOST_DIGITS => {
                value = value * 10 + usize::from(digit - b'0');
                at += 1;
            }
            [b'\r', b'\n', ..] if at > start => return Ok(Some((value, at + 2))),
            [] | [b'\r'] => return Ok(None),
            _ => return Err(Broken::Syntax("invalid length")),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    type Command = Vec<Vec<u8>>;

    /// Feeds `input` in pieces of `step` bytes; gives the commands, and what ended them.
    fn read(input: &[u8], step: usize, limit: usize) -> (Vec<Command>, Option<Broken>) {
        let (mut parser, mut commands, mut start) = (Parser::default(), Vec::new(), 0);
        for end in (0..input.len()).step_by(step).chain([input.len()]) {
            loop {
                match parser.next(&input[start..end], limit) {
                    Ok(Some(words)) => {
                        assert!((1..=limit).contains(&words.bytes().len()));
                        start += words.bytes().len();
                        commands.push((0..).map_while(|i| words.get(i).map(Vec::from)).collect());
                    }
                    Ok(None) => break assert!(end - start < limit),
                    Err(broken) => return (commands, Some(broken)),
                }
            }
        }
        (commands, None)
    }

    fn encode(commands: &[Command]) -> Vec<u8> {
        let packed = |words| redis::Cmd::new().arg(words).get_packed_command();
        commands.iter().flat_map(packed).collect()
    }

    fn commands() -> impl Strategy<Value = Vec<Command>> {
        vec(vec(vec(any::<u8>(), 0..12), 1..4), 1..5)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(7601),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_a_real_client_encodes_reads_back(commands in commands(), step in 1..40usize) {
            prop_assert_eq!(read(&encode(&commands), step, 1000), (commands, None));
        }

        #[test]
        fn damaged_input_reads_the_same_however_it_is_split(
            commands in commands(),
            damage in vec((any::<prop::sample::Index>(), 0..3u8, prop::sample::select(b"*$\r\n-019 \"'x\0\xff".to_vec())), 1..6),
            step in 1..9usize,
            limit in 16..100usize,
        ) {
            let mut input = encode(&commands);
            for (place, how, byte) in damage {
                let at = place.index(input.len());
                match how {
                    0 => input[at] = byte,
                    1 => input.insert(at, byte),
                    _ => drop(input.remove(at)),
                }
            }
            prop_assert_eq!(read(&input, step, limit), read(&input, input.len(), limit));
        }
    }

    #[test]
    fn typed_commands_split_at_spaces_outside_quotes() {
        let (commands, broken) = read(b"get  \"a b\" 'c'\n\r\nPING\r\nGET \"a\n", 3, 100);
        let expected: [&[&[u8]]; 3] = [&[b"get", b"a b", b"c"], &[], &[b"PING"]];
        assert_eq!(commands, expected);
        assert_eq!(broken, Some(Broken::Syntax("unbalanced quotes")));
    }

    #[test]
    fn a_size_past_the_limit_is_refused_before_its_bytes_arrive() {
        for input in [&b"*1\r\n$101\r\n"[..], b"*999999999\r\n"] {
            assert_eq!(read(input, 1, 100).1, Some(Broken::TooLarge { limit: 100 }));
        }
    }

    #[test]
    fn an_http_request_runs_no_command() {
        for start in [
            "POST / HTTP/1.1",
            "GET /x HTTP/1.0",
            "PUT / HTTP/1.1",
            "host: a",
        ] {
            let request = format!("{start}\r\n\r\nDEL product:1\r\n");
            assert_eq!(
                read(request.as_bytes(), 5, 100),
                (vec![], Some(Broken::Http))
            );
        }
    }
}
