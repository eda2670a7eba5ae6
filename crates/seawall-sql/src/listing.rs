//! Paging through every key of a source, in the database's order.

use sqlx::SqlStr;

use crate::catalog;
use crate::cell::Cell;
use crate::dialect::Probe;
use crate::driver::{Param, Record};
use crate::error::{ErrorKind, Result};
use crate::key::{KeyFormat, Part, RowKey};
use crate::pool::{Pool, statement};

/// Each page starts after the last key of the one before, so a late page costs what the first does.
pub(crate) struct Listing {
    format: KeyFormat,
    first_page: SqlStr,
    next_page: SqlStr,
    /// The key column that each parameter of `next_page` takes, but for the last: the limit.
    bound: Vec<usize>,
}

impl Listing {
    /// `query` returns the columns of `key`, and no others.
    pub(crate) async fn prepare(pool: &Pool, query: &str, key: &KeyFormat) -> Result<Listing> {
        let refuse = |cause| Err(ErrorKind::Declaration.because(cause));
        let fields = catalog::describe(pool, query).await?;
        if fields.len() != key.parts.len() {
            return refuse("it must return the key's columns and no others".into());
        }
        let (mut parts, mut columns) = (Vec::new(), Vec::new());
        for (place, field) in fields.iter().enumerate() {
            let probe = Probe { pool, query, field };
            let part = Part::learn(probe, place).await?;
            if !part.spells_like(&key.parts[place]) {
                return refuse(format!(
                    "{:?} does not have the key's collation",
                    field.name
                ));
            }
            columns.push(
                part.column
                    .sort_by
                    .clone()
                    .unwrap_or_else(|| probe.column()),
            );
            parts.push(part);
        }

        // `a >= ? AND (a > ? OR b > ?)`, because MySQL scans from the start for `(a, b) > (?, ?)`.
        let mut bound = Vec::new();
        let mut compare = |at: usize, operator| {
            bound.push(at);
            format!(
                "{} {operator} {}",
                columns[at],
                parts[at].placeholder(pool.dialect, bound.len())
            )
        };
        let last = columns.len() - 1;
        let leading =
            (0..last).map(|at| format!("{} AND ({} OR ", compare(at, ">="), compare(at, ">")));
        let after = leading.collect::<String>() + &compare(last, ">") + &")".repeat(last);

        let (list, present) = (columns.join(", "), columns.join(" IS NOT NULL AND "));
        let page = |condition: &str, params: usize| {
            let limit = pool.dialect.placeholder(params + 1);
            statement(format!(
                "SELECT DISTINCT {list} FROM ({query}\n) AS q
                WHERE {present} IS NOT NULL AND {condition} ORDER BY {list} LIMIT {limit}"
            ))
        };
        let (first_page, next_page) = (page("TRUE", 0), page(&after, bound.len()));
        Ok(Listing {
            format: KeyFormat { parts },
            first_page,
            next_page,
            bound,
        })
    }

    /// Up to `limit` keys. Values that no key of `format` can name are passed over.
    pub(crate) async fn page(
        &self,
        pool: &Pool,
        format: &KeyFormat,
        after: Option<RowKey>,
        limit: usize,
    ) -> Result<Vec<RowKey>> {
        let limit = Param::Integer(i64::try_from(limit).unwrap_or(i64::MAX).into());
        let mut after = match after {
            Some(key) => Some(
                self.format
                    .params(&RowKey(self.format.canonical(key.as_str())?.into())),
            ),
            None => None,
        };
        loop {
            let (sql, mut params) = match &after {
                Some(after) => (
                    &self.next_page,
                    self.bound.iter().map(|&at| after[at].clone()).collect(),
                ),
                None => (&self.first_page, Vec::new()),
            };
            params.push(limit.clone());
            let records = pool.fetch(sql.clone(), &params).await?;
            let keys = records
                .iter()
                .filter_map(|record| self.format.of_record(record.as_ref()));
            let keys =
                keys.filter_map(|key| Some(RowKey(format.canonical(key.as_str()).ok()?.into())));
            let keys: Vec<_> = keys.collect();
            // An empty page means the end, so go on past one that holds only such values.
            match records.last() {
                Some(last) if keys.is_empty() => after = Some(self.values(last.as_ref())?),
                _ => return Ok(keys),
            }
        }
    }

    fn values(&self, record: &dyn Record) -> Result<Vec<Param>> {
        let value = |part: &Part| match record.cell(part.place) {
            Ok(Cell::Integer(number)) => Ok(Param::Integer(number)),
            // SQLite lets one into an integer column, and reads it back from its text.
            Ok(Cell::Double(number)) => Ok(Param::Text(number.to_string())),
            Ok(Cell::Text(text)) => Ok(Param::Text(text.into())),
            Ok(Cell::Binary(bytes)) => Ok(Param::Binary(bytes.into())),
            _ => Err(ErrorKind::Row
                .because(format_args!("{:?} holds a value that is no key", part.name))),
        };
        self.format.parts.iter().map(value).collect()
    }
}
