//! Values of MySQL's binary protocol, as cells.

use sqlx::mysql::MySqlRow;
use sqlx::{Column, Decode, MySql, Row, Type, TypeInfo};

use crate::cell::Cell;
use crate::driver::Record;
use crate::error::BoxError;

impl Record for MySqlRow {
    fn cell(&self, column: usize) -> Result<Cell<'_>, BoxError> {
        let value = self.try_get_raw(column)?;
        // Only null has no bytes. sqlx's own `is_null` would take in the zero date too.
        let Ok(bytes) = <&[u8] as Decode<MySql>>::decode(value.clone()) else {
            return Ok(Cell::Null);
        };
        let ty = self.column(column).type_info();
        let unsigned =
            |value| <u64 as Decode<MySql>>::decode(value).map(|n| Cell::Integer(n.into()));
        Ok(match ty.name() {
            "FLOAT" => Cell::Float(Decode::<MySql>::decode(value)?),
            "DOUBLE" => Cell::Double(Decode::<MySql>::decode(value)?),
            "DECIMAL" | "JSON" | "SET" => Cell::utf8(bytes)?,
            "DATE" => Cell::Text(date(&fields(bytes)).into()),
            "DATETIME" => Cell::Text(date_time(&fields(bytes)).into()),
            "TIMESTAMP" => Cell::Text((date_time(&fields(bytes)) + "Z").into()),
            "TIME" => Cell::Text(time(&fields(bytes)).into()),
            "BIT" | "YEAR" => unsigned(value)?,
            // By the collation: the names of types call text with a `_bin` collation binary.
            _ if <str as Type<MySql>>::compatible(ty) => Cell::utf8(bytes)?,
            _ if <u64 as Type<MySql>>::compatible(ty) => unsigned(value)?,
            _ if <i64 as Type<MySql>>::compatible(ty) => {
                Cell::Integer(<i64 as Decode<MySql>>::decode(value)?.into())
            }
            _ => Cell::Binary(bytes),
        })
    }
}

/// The fields of a date or time. The server sends a length, and leaves out trailing zeros.
fn fields(bytes: &[u8]) -> [u8; 12] {
    std::array::from_fn(|at| bytes.get(at + 1).copied().unwrap_or(0))
}

fn date(&[year_low, year_high, month, day, ..]: &[u8; 12]) -> String {
    format!(
        "{:04}-{month:02}-{day:02}",
        u16::from_le_bytes([year_low, year_high])
    )
}

fn date_time(fields: &[u8; 12]) -> String {
    let [_, _, _, _, hour, minute, second, micros @ .., _] = *fields;
    format!(
        "{}T{}",
        date(fields),
        clock(hour.into(), minute, second, micros)
    )
}

/// A `TIME` is also an interval, so it may be negative or longer than a day.
fn time(&[negative, days, _, _, _, hour, minute, second, micros @ ..]: &[u8; 12]) -> String {
    let sign = if negative == 1 { "-" } else { "" };
    let hours = u32::from(days) * 24 + u32::from(hour);
    format!("{sign}{}", clock(hours, minute, second, micros))
}

fn clock(hours: u32, minute: u8, second: u8, micros: [u8; 4]) -> String {
    let fraction = format!(".{:06}", u32::from_le_bytes(micros));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    format!("{hours:02}:{minute:02}:{second:02}{fraction}")
}
