//! Reads a list of keys as people save one: a key on each line, a spreadsheet's or SQL client's
//! export with a header, or one line of keys with commas between.

use std::collections::HashSet;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use seawall::Key;
use seawall_sql::{RowKey, Source};

use crate::limits::KEY_FILE_BYTES;

const SEPARATORS: [u8; 4] = *b",;\t|";

/// How far down a header may be, below titles and blank rows.
const PREAMBLE_ROWS: usize = 20;

/// The keys in the file `path` (`-` is standard input), each once, in order. `columns` are the
/// names that a header would give the key's parts.
pub fn read(path: &Path, cache: &str, columns: &[String], source: &Source) -> Result<Vec<RowKey>> {
    let read = || {
        let file: Box<dyn Read> = match path == Path::new("-") {
            true => Box::new(std::io::stdin()),
            false => Box::new(std::fs::File::open(path)?),
        };
        let mut bytes = Vec::new();
        file.take(KEY_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= KEY_FILE_BYTES,
            "a list may be at most {KEY_FILE_BYTES} bytes"
        );
        List {
            cache,
            columns,
            key: &|text| Ok(source.key(text)?),
        }
        .parse(&bytes)
    };
    read().with_context(|| path.display().to_string())
}

struct List<'a, K> {
    cache: &'a str,
    columns: &'a [String],
    key: &'a dyn Fn(&str) -> Result<K>,
}

/// A row that has something in it, and the line it starts on.
struct Row {
    line: u64,
    cells: Vec<String>,
}

struct Header {
    separator: u8,
    row: Row,
    /// Where each part of the key is.
    places: Vec<usize>,
}

impl<K: Key> List<'_, K> {
    fn parse(&self, bytes: &[u8]) -> Result<Vec<K>> {
        let text = encoding_rs::UTF_8
            .decode(bytes)
            .0
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        ensure!(
            !text.contains('\0'),
            "this is not UTF-8 text; save it as CSV UTF-8"
        );
        let mut keys = match self.header(&text)? {
            Some(header) => self.under_header(&text, &header)?,
            None => self.without_header(&text)?,
        };
        ensure!(!keys.is_empty(), "there are no keys in it");
        let mut seen = HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        Ok(keys)
    }

    /// The first row that names the key's columns.
    fn header(&self, text: &str) -> Result<Option<Header>> {
        let mut candidates: Vec<_> = SEPARATORS
            .into_iter()
            .flat_map(|separator| {
                rows(text, separator)
                    .take(PREAMBLE_ROWS)
                    .map(move |row| (separator, row))
            })
            .collect();
        candidates.sort_by_key(|(_, row)| row.line);
        for (separator, row) in candidates {
            let places: Vec<Vec<usize>> = self
                .columns
                .iter()
                .map(|column| self.places(&row, column))
                .collect();
            if places.iter().all(|places| !places.is_empty()) {
                if let Some([first, second, ..]) = places
                    .iter()
                    .map(Vec::as_slice)
                    .find(|places| places.len() > 1)
                {
                    let (line, first, second) = (row.line, &row.cells[*first], &row.cells[*second]);
                    bail!(
                        "line {line}: both {first:?} and {second:?} could be the key; remove or rename one"
                    );
                }
                return Ok(Some(Header {
                    separator,
                    row,
                    places: places.concat(),
                }));
            }
        }
        Ok(None)
    }

    /// The cells that name `column`: as `id`, `ID` or `Product ID`, or else as `key`.
    fn places(&self, row: &Row, column: &str) -> Vec<usize> {
        let named = |names: &[String]| -> Vec<usize> {
            (0..row.cells.len())
                .filter(|&place| names.contains(&letters(&row.cells[place])))
                .collect()
        };
        let places = named(&[letters(column), letters(self.cache) + &letters(column)]);
        if places.is_empty() && self.columns.len() == 1 {
            named(&["key".into()])
        } else {
            places
        }
    }

    fn under_header(&self, text: &str, header: &Header) -> Result<Vec<K>> {
        let mut keys = Vec::new();
        for row in rows(text, header.separator).filter(|row| row.line > header.row.line) {
            let cell = |&place: &usize| row.cells.get(place).map_or("", String::as_str);
            let parts: Vec<&str> = header.places.iter().map(cell).collect();
            ensure!(
                row.cells.len() <= header.row.cells.len(),
                "line {}: there are more values than the header has names; put a value that \
                 contains {:?} in quotes",
                row.line,
                char::from(header.separator)
            );
            if parts.iter().all(|part| part.is_empty()) {
                tracing::warn!(
                    "line {} of the key list has no key, and is left out",
                    row.line
                );
            } else if row.cells != header.row.cells {
                keys.push(self.key_of(&parts, row.line)?);
            }
        }
        Ok(keys)
    }

    fn without_header(&self, text: &str) -> Result<Vec<K>> {
        let splits = |&separator: &u8| {
            let with_it = rows(text, separator).take(PREAMBLE_ROWS);
            let is_split = |row: &Row| {
                text.lines()
                    .nth(row.line as usize - 1)
                    .is_some_and(|line| line.contains(char::from(separator)))
            };
            with_it.filter(is_split).count()
        };
        let separator = SEPARATORS
            .iter()
            .rev()
            .copied()
            .max_by_key(splits)
            .unwrap_or(b',');
        let one_line = rows(text, separator).nth(1).is_none() && self.columns.len() == 1;
        let (mut keys, mut titles) = (Vec::new(), Vec::new());
        for Row { line, cells } in rows(text, separator) {
            let cells: Vec<&str> = cells
                .iter()
                .map(String::as_str)
                .filter(|cell| !cell.is_empty())
                .collect();
            if one_line {
                return cells
                    .iter()
                    .map(|cell| self.key_of(&[cell], line))
                    .collect();
            }
            let key = match cells.len() == 1 || cells.len() == self.columns.len() {
                true => self.key_of(&cells, line),
                false => Err(anyhow!(
                    "line {line}: there are {} values; add a first row that names the key's \
                     column, {}",
                    cells.len(),
                    self.columns.join(" and ")
                )),
            };
            let is_title = keys.is_empty()
                && titles.len() < PREAMBLE_ROWS
                && cells[0].starts_with(char::is_alphabetic);
            match key {
                Ok(key) => keys.push(key),
                Err(error) if is_title => titles.push((line, error)),
                Err(error) => return Err(error),
            }
        }
        for (line, error) in titles {
            ensure!(!keys.is_empty(), error);
            tracing::warn!("line {line} of the key list is taken for a title, and is left out");
        }
        Ok(keys)
    }

    /// Also takes `product:42`, as Redis shows a key, and `42.0`, as a spreadsheet may.
    fn key_of(&self, parts: &[&str], line: u64) -> Result<K> {
        let text = match parts {
            [whole] => (*whole).to_owned(),
            parts => seawall::key::join(parts),
        };
        ensure!(
            !text.contains('\u{fffd}'),
            "line {line}: this is not UTF-8 text; save it as CSV UTF-8"
        );
        let bare = text
            .strip_prefix(self.cache)
            .and_then(|rest| rest.strip_prefix(':'));
        let whole_number = text.strip_suffix(".0").or(text.strip_suffix(".00"));
        (self.key)(bare.unwrap_or(&text))
            .or_else(|error| {
                whole_number
                    .and_then(|text| (self.key)(text).ok())
                    .ok_or(error)
            })
            .with_context(|| format!("line {line}"))
    }
}

/// A column's name without its case and spacing. Separators stay, so that a row which was split
/// at the wrong one names nothing.
fn letters(name: &str) -> String {
    name.replace([' ', '_', '-', '.', '\u{a0}'], "")
        .to_lowercase()
}

/// The rows of `text`, without blank ones, comments, and what SQL clients draw around a table.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let reader = csv::ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Text in memory, in rows of any length, gives no errors.
    reader.into_records().flatten().filter_map(move |record| {
        let start = record.position()?;
        let blank_lines = text[start.byte() as usize..]
            .bytes()
            .take_while(|&byte| byte == b'\n')
            .count();
        let mut cells: Vec<String> = record.iter().map(|cell| cell.trim().to_owned()).collect();
        cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
        (!is_decoration(&cells)).then(|| Row {
            line: start.line() + blank_lines as u64,
            cells,
        })
    })
}

fn is_decoration(cells: &[String]) -> bool {
    let first = cells[0].as_str();
    let is_rule = cells
        .iter()
        .flat_map(|cell| cell.bytes())
        .all(|byte| b"-+= ".contains(&byte));
    let is_count =
        first.starts_with('(') && (first.ends_with(" rows)") || first.ends_with(" row)"));
    is_rule || is_count || first.starts_with("# ") || first.starts_with("sep=")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse<K: Key>(columns: &[&str], bytes: impl AsRef<[u8]>) -> Result<Vec<K>, String> {
        let columns: Vec<String> = columns.iter().map(ToString::to_string).collect();
        let key = |text: &str| K::parse(text).with_context(|| format!("{text:?} is not a key"));
        let keys = List {
            cache: "product",
            columns: &columns,
            key: &key,
        }
        .parse(bytes.as_ref());
        keys.map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn every_way_of_saving_a_list_gives_the_same_keys() {
        let utf16: Vec<u8> = "\u{feff}id\r\n7\r\n42\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let lists: &[&[u8]] = &[
            b"7\n42",
            b"\xef\xbb\xbf7\r\n\r\n 42 \r\n7\r\n",
            b"7\r42\r",
            b"7, 42\n",
            b"7,\n42,\n",
            b"7;;\n;;\n42;;\n",
            b"# the sale\n\"7\"\nproduct:42\n",
            b"Spring sale\nItem number\n7.0\n42.00\n",
            b"Sale, spring\n\nName;Product ID\n\"Tea; green\";7\nCaf\xe9;42\nTotal;\n",
            b"sep=\t\nID\tprice\n7\t1,50\nID\tprice\n42\t2,00\n",
            b"name,key\n\"two\nlines\",7\nb,42\n",
            b" id | name\n----+-----\n  7 | a\n 42 | b\n(2 rows)\n",
            b"+----+\n| id |\n+----+\n|  7 |\n| 42 |\n+----+\n",
            &utf16,
        ];
        for list in lists {
            assert_eq!(
                parse(&["id"], list),
                Ok(vec![7, 42]),
                "{}",
                list.escape_ascii()
            );
        }
    }

    #[test]
    fn a_key_of_several_columns_is_joined() {
        for list in ["sku,x,shop\na:b,0,7\n", "7,a:b\n", "7:a%3Ab\n"] {
            assert_eq!(
                parse(&["shop", "sku"], list),
                Ok(vec![(7, "a:b".to_owned())]),
                "{list}"
            );
        }
    }

    #[test]
    fn text_keys_keep_their_spelling() {
        let keys = parse::<String>(&["sku"], "SKU\n007\n\"a,b\"\n1.0\n#5\n茶\n");
        assert_eq!(keys.unwrap(), ["007", "a,b", "1.0", "#5", "茶"]);
    }

    #[test]
    fn a_doubtful_list_is_refused_with_its_line() {
        let cases: &[(&[u8], &str)] = &[
            (b"7\n\n\n4x2\n", "line 4: \"4x2\" is not a key"),
            (b"id\n1.23E+11\n", "line 2: \"1.23E+11\" is not a key"),
            (b"id\n1.000\n", "line 2: \"1.000\" is not a key"),
            (
                b"id\n1,234\n",
                "line 2: there are more values than the header",
            ),
            (
                b"7,1\n42,2\n",
                "line 1: there are 2 values; add a first row",
            ),
            (
                b"id,product_id\n1,2\n",
                "line 1: both \"id\" and \"product_id\"",
            ),
            (b"tea\ncoffee\n", "line 1: \"tea\" is not a key"),
            (b"id\n7\xe9\n", "line 2: this is not UTF-8"),
            (b"PK\x03\x04\0\0", "this is not UTF-8"),
            (b"id\n\n", "there are no keys"),
        ];
        for (list, start) in cases {
            let error = parse::<i64>(&["id"], list).unwrap_err();
            assert!(error.starts_with(start), "{error}");
        }
    }
}
