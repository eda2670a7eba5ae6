//! A user's query, cut where it says `:keys`.

use crate::error::{ErrorKind, Result};

#[derive(Debug)]
pub(crate) struct Template {
    /// The text around each `:keys`.
    pub(crate) pieces: Vec<String>,
    /// The query has an `ORDER BY` of its own.
    pub(crate) ordered: bool,
    /// Its words and quoted names in order, unquoted, but for those that stand before a dot.
    pub(crate) names: Vec<String>,
}

impl Template {
    /// Reads just enough SQL to tell code from strings, quoted names and comments.
    pub(crate) fn parse(sql: &str, mysql_syntax: bool) -> Result<Template> {
        let refuse = |cause| Err(ErrorKind::Declaration.because(cause));
        let mut template = Template {
            pieces: Vec::new(),
            ordered: false,
            names: Vec::new(),
        };
        let mut piece = String::new();
        // For each open bracket, and the query itself: whether `:keys` has been seen inside.
        let mut has_keys = vec![false];
        let (mut rest, mut previous) = (sql, "");
        while !rest.is_empty() {
            let escapes =
                mysql_syntax || (previous.eq_ignore_ascii_case("e") && piece.ends_with(previous));
            let token;
            (token, rest) = rest.split_at(token_length(rest, mysql_syntax, escapes));
            if is_blank(token, mysql_syntax) {
                piece.push_str(token);
                continue;
            }
            if previous == ";" && token != ";" {
                return refuse("it must be one statement");
            }
            let depth = has_keys.len() - 1;
            let is = |keyword| previous != "." && token.eq_ignore_ascii_case(keyword);
            match token {
                "(" => has_keys.push(false),
                ")" if depth > 0 => has_keys[depth - 1] |= has_keys.remove(depth),
                _ if is("order") => template.ordered |= depth == 0,
                _ if has_keys[depth] && (is("limit") || is("fetch")) => {
                    return refuse(
                        "its LIMIT would apply to a whole batch of keys, and make some seem \
                         absent; limit each key's rows with ROW_NUMBER() instead",
                    );
                }
                _ => {}
            }
            match token {
                ":keys" => {
                    has_keys[depth] = true;
                    template.pieces.push(std::mem::take(&mut piece));
                }
                ";" => {}
                _ => piece.push_str(token),
            }
            let is_name = token.starts_with(|c: char| c.is_alphabetic() || "_\"`".contains(c));
            if is_name && !rest.starts_with('.') {
                template.names.push(token.trim_matches(['"', '`']).into());
            }
            previous = token;
        }
        template.pieces.push(piece);
        Ok(template)
    }

    /// How many times it says `:keys`.
    pub(crate) fn holes(&self) -> usize {
        self.pieces.len() - 1
    }

    /// The query, with `keys()` in each hole.
    pub(crate) fn fill(&self, mut keys: impl FnMut() -> String) -> String {
        let rest = self.pieces[1..].iter();
        rest.fold(self.pieces[0].clone(), |sql, piece| sql + &keys() + piece)
    }
}

/// `sql` with each `:name` in its code replaced by `value(name)`.
pub(crate) fn fill_names(
    sql: &str,
    mysql_syntax: bool,
    mut value: impl FnMut(&str) -> String,
) -> String {
    let (mut rest, mut filled) = (sql, String::new());
    while !rest.is_empty() {
        let token;
        (token, rest) = rest.split_at(token_length(rest, mysql_syntax, mysql_syntax));
        match token.strip_prefix(':') {
            Some(name) if name.starts_with(|c: char| c.is_alphabetic() || c == '_') => {
                filled += &value(name);
            }
            _ if token == ";" => {}
            _ => filled += token,
        }
    }
    filled
}

/// White space or a comment.
fn is_blank(token: &str, mysql_syntax: bool) -> bool {
    token.starts_with(char::is_whitespace)
        || token.starts_with("--")
        || token.starts_with("/*")
        || (mysql_syntax && token.starts_with('#'))
}

/// The length of the string, quoted name, comment, word or single character that `sql` starts with.
fn token_length(sql: &str, mysql_syntax: bool, escapes: bool) -> usize {
    let through = |start, end: &str| {
        sql[start..]
            .find(end)
            .map_or(sql.len(), |at| start + at + end.len())
    };
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let word_end = |start| {
        sql[start..]
            .find(|c| !in_word(c))
            .map_or(sql.len(), |at| start + at)
    };
    match sql.as_bytes() {
        [quote @ (b'\'' | b'"'), rest @ ..] if escapes => {
            let mut escaped = false;
            let end = rest.iter().position(|byte| {
                let ends = byte == quote && !escaped;
                escaped = *byte == b'\\' && !escaped;
                ends
            });
            end.map_or(sql.len(), |at| at + 2)
        }
        // A doubled quote reads as two strings in a row, which comes to the same.
        [b'\'' | b'"' | b'`', ..] => through(1, &sql[..1]),
        [b'-', b'-', ..] => through(2, "\n"),
        [b'#', ..] if mysql_syntax => through(1, "\n"),
        [b'/', b'*', ..] => through(2, "*/"),
        [b'$', b'$', ..] => through(2, "$$"),
        [b':', b':', ..] => 2,
        [b':', ..] => word_end(1),
        _ => word_end(0).max(sql.ceil_char_boundary(1)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filled(sql: &str, mysql_syntax: bool) -> String {
        Template::parse(sql, mysql_syntax)
            .unwrap()
            .fill(|| "KEYS".into())
    }

    #[test]
    fn only_code_has_holes() {
        let text = "':keys' 'it''s :keys' \":keys\" `:keys` /* :keys */ -- :keys\n a::keys :keyset";
        assert_eq!(
            filled(&format!("{text} (:keys);"), false),
            format!("{text} (KEYS)")
        );
        assert_eq!(
            filled(r"'\' :keys E'\' :keys' $$:keys$$", false),
            r"'\' KEYS E'\' :keys' $$:keys$$"
        );
        assert_eq!(
            filled("'\\' :keys' # it's\n:keys", true),
            "'\\' :keys' # it's\nKEYS"
        );
    }

    #[test]
    fn a_limit_is_refused_only_where_it_spans_keys() {
        let parse = |sql| Template::parse(sql, false);
        assert!(parse("SELECT 1 WHERE a IN (:keys) limit 5").is_err());
        assert!(parse("SELECT * FROM (SELECT 1 WHERE a IN (:keys) LIMIT 5) t").is_err());
        assert!(
            parse("SELECT 1 WHERE a IN (:keys) AND b = (SELECT 1 LIMIT 1) AND t.limit").is_ok()
        );
    }

    #[test]
    fn only_the_outermost_order_counts() {
        let ordered = |sql| Template::parse(sql, false).unwrap().ordered;
        assert!(ordered("SELECT 1 ORDER BY 1"));
        assert!(!ordered("SELECT rank() OVER (ORDER BY a), 'order'"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_text_is_lost(sql in r#"(:keys|[-'"`\\#/*$:()eé \n]){0,24}"#, mysql_syntax: bool) {
            let template = Template::parse(&sql, mysql_syntax).unwrap();
            prop_assert_eq!(template.fill(|| ":keys".into()), sql);
        }
    }
}
