//! The tables of a database, as its own catalog describes them.

use std::collections::BTreeMap;

use crate::dialect::Field;
use crate::error::Result;
use crate::pool::{Pool, statement};

/// A table, with what a cache needs to know about it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Table {
    /// As [`Declaration::table`](crate::Declaration::table) takes it.
    pub name: String,
    /// In the order of the table's definition.
    pub columns: Vec<Column>,
    /// The primary key's columns; empty if there is none.
    pub primary_key: Vec<String>,
    /// The columns of each index that covers every row, the primary key's too. An expression is "".
    pub indexes: Vec<Vec<String>>,
}

/// A column of a [`Table`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name, unquoted.
    pub name: String,
    /// Its type, in the database's own words.
    pub declared_type: String,
}

/// Every table, or only the one that a [`Field::origin`] names.
pub(crate) async fn tables(pool: &Pool, only: Option<&str>) -> Result<Vec<Table>> {
    let queries = pool.dialect.catalog(only);
    let mut tables = BTreeMap::<String, Table>::new();
    for record in pool
        .fetch(statement(queries.columns), &queries.params)
        .await?
    {
        let [table, name, declared_type] = record.texts();
        let table = tables.entry(table.clone()).or_insert(Table {
            name: table,
            ..Table::default()
        });
        table.columns.push(Column {
            name,
            declared_type,
        });
    }
    let records = pool
        .fetch(statement(queries.indexes), &queries.params)
        .await?;
    let parts: Vec<[String; 4]> = records.iter().map(|record| record.texts()).collect();
    for index in parts.chunk_by(|a, b| a[..2] == b[..2]) {
        let [table, _, is_primary, _] = &index[0];
        let Some(table) = tables.get_mut(table) else {
            continue;
        };
        let columns: Vec<String> = index.iter().map(|[.., column]| column.clone()).collect();
        if is_primary == "1" {
            table.primary_key.clone_from(&columns);
        }
        table.indexes.push(columns);
    }
    Ok(tables.into_values().collect())
}

/// The table that `field` is read from, unless it is computed or comes from a view.
pub(crate) async fn table_of(pool: &Pool, field: &Field) -> Result<Option<Table>> {
    match &field.origin {
        Some((table, _)) => Ok(tables(pool, Some(table)).await?.pop()),
        None => Ok(None),
    }
}

/// The columns that `query` returns, with their declared types.
pub(crate) async fn describe(pool: &Pool, query: &str) -> Result<Vec<Field>> {
    let mut fields = pool.describe(query.into()).await?;
    let mut tables = BTreeMap::new();
    for field in &mut fields {
        let Some((table, column)) = &field.origin else {
            continue;
        };
        if !tables.contains_key(table) {
            tables.insert(
                table.clone(),
                table_of(pool, field).await?.unwrap_or_default(),
            );
        }
        let column = tables[table]
            .columns
            .iter()
            .find(|c| c.name.eq_ignore_ascii_case(column));
        field.declared_type = column.map(|column| column.declared_type.to_lowercase());
    }
    Ok(fields)
}
