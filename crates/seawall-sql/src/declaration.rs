//! What a cache reads, as its user states it.

/// A table or a query, and its key. [`Database::prepare`](crate::Database::prepare) checks it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Declaration {
    pub(crate) rows: Rows,
    pub(crate) key: Vec<String>,
    pub(crate) many: bool,
    pub(crate) keys_from: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rows {
    Table { name: String, columns: Vec<String> },
    Query(String),
}

impl Declaration {
    /// The `columns` of a table or view, by its `key` columns. Names are given unquoted, and the
    /// table's may be `schema.table`.
    pub fn table(
        name: impl Into<String>,
        key: impl IntoIterator<Item: Into<String>>,
        columns: impl IntoIterator<Item: Into<String>>,
    ) -> Declaration {
        Declaration::new(
            Rows::Table {
                name: name.into(),
                columns: strings(columns),
            },
            strings(key),
        )
    }

    /// A `SELECT` that returns its `key` columns among others. `:keys` stands for a batch:
    /// `WHERE id IN (:keys)`, or `WHERE (shop, sku) IN (:keys)`.
    pub fn query(
        sql: impl Into<String>,
        key: impl IntoIterator<Item: Into<String>>,
    ) -> Declaration {
        Declaration::new(Rows::Query(sql.into()), strings(key))
    }

    fn new(rows: Rows, key: Vec<String>) -> Declaration {
        Declaration {
            rows,
            key,
            many: false,
            keys_from: None,
        }
    }

    /// Makes a key's value the array of its rows. Otherwise a key with several rows is an error.
    pub fn many(mut self, many: bool) -> Declaration {
        self.many = many;
        self
    }

    /// A `SELECT` of the key columns alone, which lists every key. A table needs none.
    pub fn keys_from(mut self, sql: impl Into<String>) -> Declaration {
        self.keys_from = Some(sql.into());
        self
    }
}

fn strings(names: impl IntoIterator<Item: Into<String>>) -> Vec<String> {
    names.into_iter().map(Into::into).collect()
}
