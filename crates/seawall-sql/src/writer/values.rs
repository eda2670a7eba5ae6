//! New values for a row: from the JSON that rows have, to bound parameters.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::value::RawValue;

use crate::Table;
use crate::dialect::{Dialect, Field};
use crate::driver::Param;
use crate::error::{ErrorKind, Result};
use crate::source::Prepared;

/// New values for some of a [`Writer`](super::Writer)'s columns. Clones are independent.
#[derive(Clone, Debug)]
pub struct Changes {
    /// `column = value`, where each value is null or a placeholder.
    pub(super) assignments: Vec<String>,
    pub(super) params: Vec<Param>,
}

/// A column that may be written.
pub(super) struct Writable {
    pub(super) name: String,
    /// As the table's definition spells it.
    declared_type: String,
    takes: Takes,
    /// For an integer, what it can hold.
    pub(super) range: Option<RangeInclusive<i64>>,
}

/// Checked here, because MySQL would round 1.5 to an integer, and SQLite would store "abc" in one.
#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Integer,
    Number,
    Binary,
    Json,
    Scalar,
}

impl Writable {
    pub(super) fn new(source: &Prepared, place: usize, table: &Table) -> Writable {
        let (field, dialect) = (&source.fields[place], source.database.primary.dialect);
        let mut columns = table.columns.iter();
        let column = columns.find(|it| dialect.is_same_name(&it.name, &field.name));
        let declared_type = column
            .map(|it| it.declared_type.clone())
            .unwrap_or_default();
        let range = dialect.integers(field);
        let is = |words: &[&str]| words.iter().any(|word| is_type(field, word));
        let takes = match () {
            () if source.select.holds_json(place) => Takes::Json,
            () if range.is_some() || is(&["bit"]) => Takes::Integer,
            () if is(&["real", "float", "double", "decimal", "numeric"]) => Takes::Number,
            () if is(&["bytea", "binary", "varbinary"]) || field.type_name.ends_with("BLOB") => {
                Takes::Binary
            }
            () => Takes::Scalar,
        };
        Writable {
            name: field.name.clone(),
            declared_type,
            takes,
            range,
        }
    }

    /// The SQL for `json` as this column's value, with its parameter; or what was expected.
    fn value(
        &self,
        json: &str,
        dialect: &dyn Dialect,
        number: usize,
    ) -> Result<(String, Param), &'static str> {
        let text = serde_json::from_str::<String>(json).ok();
        let integer = match json {
            "true" => Some(1),
            "false" => Some(0),
            _ => json.parse::<i128>().ok(),
        };
        let widest = i128::from(i64::MIN)..=dialect.writing().greatest_integer;
        let integer = integer.filter(|integer| widest.contains(integer));
        let param = match (self.takes, text, integer) {
            (Takes::Binary, text, _) => {
                let bytes = text.and_then(|text| STANDARD.decode(text).ok());
                let bytes = bytes.ok_or("a string in base64")?;
                return Ok((dialect.placeholder(number), Param::Binary(bytes)));
            }
            (Takes::Json, ..) => Param::Text(json.into()),
            (Takes::Integer, _, None) => return Err("an integer of 64 bits"),
            (Takes::Number, text, _) => match text.unwrap_or_else(|| json.into()) {
                text if text.parse::<f64>().is_ok() => Param::Text(text),
                _ => return Err("a number"),
            },
            (_, _, Some(integer)) => Param::Integer(integer),
            (_, Some(text), _) => Param::Text(text),
            _ if json.starts_with(['[', '{']) => return Err("a string, a number or a boolean"),
            _ => Param::Text(json.into()),
        };
        Ok(dialect.new_value(&self.declared_type, json, param, number))
    }
}

/// Whether the field's declared type is `name`, with or without a size or other words.
fn is_type(field: &Field, name: &str) -> bool {
    let declared = field.declared_type.as_deref().unwrap_or_default();
    declared.split(['(', ' ']).next() == Some(name)
}

impl Changes {
    pub(super) fn parse(json: &[u8], columns: &[Writable], dialect: &dyn Dialect) -> Result<Self> {
        let refuse = |cause: String| ErrorKind::Value.because(cause);
        let names: Vec<_> = columns.iter().map(|column| &*column.name).collect();
        let writable = format!("the writable columns are {}", names.join(", "));
        let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
        let values: BTreeMap<String, &RawValue> = serde_json::from_slice(json)
            .map_err(|error| refuse(format!("the changes must be a JSON object: {error}")))?;
        if values.is_empty() {
            return Err(refuse(format!("there is nothing to change; {writable}")));
        }
        let (mut assignments, mut params) = (Vec::new(), Vec::new());
        for (name, json) in values {
            let column = columns.iter().find(|column| column.name == name);
            let column = column.ok_or_else(|| {
                let name: String = name.chars().take(64).collect();
                refuse(format!("{name:?} cannot be written; {writable}"))
            })?;
            let mut value = "NULL".to_owned();
            if json.get() != "null" {
                let param;
                (value, param) = (column.value(json.get(), dialect, params.len() + 1))
                    .map_err(|expected| refuse(format!("{name:?} must be {expected}")))?;
                params.push(param);
            }
            assignments.push(format!("{} = {value}", dialect.quote(&name)));
        }
        Ok(Changes {
            assignments,
            params,
        })
    }
}
