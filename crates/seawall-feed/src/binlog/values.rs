//! A value in the binlog, as a `SELECT` would give it.
//!
//! Names, signs and character sets come from the catalog, since the binlog has them only under
//! `binlog_row_metadata = FULL`. A row that was logged under an older definition may be misread, but
//! the change of definition clears its caches.

use encoding_rs::Encoding;
use mysql_async::Value;
use mysql_async::binlog::row::BinlogRow;
use mysql_async::binlog::value::BinlogValue;
use seawall_sql::ColumnValue;

use crate::catalog::Column;
use crate::log::Image;
use crate::routes::Watched;

/// `places` says where `row` has each wanted column.
pub(super) fn image(watched: &Watched, places: &[Option<usize>], row: &BinlogRow) -> Image {
    let value = |(column, &place): (_, &Option<usize>)| match row.as_ref(place?)? {
        BinlogValue::Value(value) => decode(column, value),
        _ => None,
    };
    watched.columns().zip(places).map(value).collect()
}

fn decode(column: &Column, value: &Value) -> Option<ColumnValue> {
    let declared = column.declared_type.as_str();
    let (kind, rest) = declared.split_once(['(', ' ']).unwrap_or((declared, ""));
    // The binlog leaves out the zeros at the end of a fixed-length value.
    let padded = |bytes: &[u8], length: usize| {
        let zeros = length.saturating_sub(bytes.len());
        Some(ColumnValue::Binary([bytes, &vec![0; zeros]].concat()))
    };
    let text = match (kind, value) {
        (_, Value::NULL) => return Some(ColumnValue::Null),
        ("uuid", Value::Bytes(bytes)) => return padded(bytes, 16),
        ("binary", Value::Bytes(bytes)) => {
            return padded(bytes, rest.trim_end_matches(')').parse().ok()?);
        }
        ("varbinary", Value::Bytes(bytes)) => return padded(bytes, 0),
        ("enum", &Value::Int(number)) => label(rest, number.try_into().ok()?)?,
        (_, Value::Bytes(bytes)) if kind.ends_with("char") || kind.ends_with("text") => {
            text(&column.charset, bytes)?
        }
        (_, &Value::Int(number)) => integer(kind, rest, number as u64)?,
        (_, &Value::UInt(number)) => integer(kind, rest, number)?,
        _ => return None,
    };
    Some(ColumnValue::Text(text))
}

/// Whatever sign the decoder assumed, the low bits are right.
fn integer(kind: &str, attributes: &str, bits: u64) -> Option<String> {
    let spare = match kind {
        "tinyint" => 56,
        "smallint" => 48,
        "mediumint" => 40,
        "int" => 32,
        "bigint" => 0,
        _ => return None,
    };
    Some(match attributes.contains("unsigned") {
        true => (bits << spare >> spare).to_string(),
        false => ((bits << spare) as i64 >> spare).to_string(),
    })
}

/// `labels` is `'a','b')`. The catalog does not spell every character faithfully, so only plain
/// labels are trusted.
fn label(labels: &str, number: usize) -> Option<String> {
    let labels = labels.strip_prefix('\'')?.strip_suffix("')")?;
    let labels: Vec<_> = labels.split("','").collect();
    let is_plain = labels.iter().all(|it| !it.contains(['\'', '\\', '?']));
    let label = labels.get(number.checked_sub(1)?).filter(|_| is_plain)?;
    Some((*label).into())
}

fn text(charset: &str, bytes: &[u8]) -> Option<String> {
    let encoding: &Encoding = match charset {
        "utf8" | "utf8mb3" | "utf8mb4" => encoding_rs::UTF_8,
        "latin1" => encoding_rs::WINDOWS_1252,
        "gbk" => encoding_rs::GBK,
        "ucs2" | "utf16" => encoding_rs::UTF_16BE,
        "utf16le" | "utf32" | "swe7" => return None,
        _ if bytes.is_ascii() => encoding_rs::UTF_8,
        _ => return None,
    };
    let text = encoding.decode_without_bom_handling_and_without_replacement(bytes);
    text.map(Into::into)
}
