//! What a feed needs to know about a table, from the database's catalog.

use seawall_sql::Database;

use crate::error::Result;

/// A table that has been dropped has no columns.
#[derive(Clone, Debug, Default)]
pub(crate) struct Table {
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// On PostgreSQL, the relations that hold its rows: itself, or its partitions and children.
    pub relations: Vec<Relation>,
    /// On MySQL, the foreign keys that change its rows with no word in the binlog.
    pub cascades: Vec<Cascade>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Column {
    pub name: String,
    /// Such as `mediumint(8) unsigned`.
    pub declared_type: String,
    /// Empty on PostgreSQL, and for what is not text.
    pub charset: String,
    /// On MySQL, it is in the primary key; on PostgreSQL, in the replica identity. The log has the
    /// old value of such a column whatever the server's settings.
    pub identifies: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Relation {
    pub oid: String,
    /// Quoted, with its schema.
    pub name: String,
    /// Changes when it is rewritten, which logs no rows.
    pub file: String,
    /// Whether it is logged, and has a replica identity: without one, publishing it would make its
    /// every `UPDATE` and `DELETE` fail.
    pub publishable: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Cascade {
    pub parent: [String; 2],
    /// The parent's columns.
    pub columns: Vec<String>,
    pub on_delete: bool,
    pub on_update: bool,
}

pub(crate) fn is_postgres(database: &Database) -> bool {
    database.product() == "PostgreSQL"
}

/// The schema and name of the table that a user calls `name`. A dot is part of the name if there is
/// such a table, and else ends the schema's name.
pub(crate) async fn find(database: &Database, name: &str) -> Result<Option<[String; 2]>> {
    let sql = match is_postgres(database) {
        true => {
            "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relkind IN ('r', 'p')
            AND c.oid = to_regclass(concat_ws('.', quote_ident(nullif($1, '')), quote_ident($2)))"
        }
        false => {
            "SELECT table_schema, table_name FROM information_schema.tables
            WHERE table_schema = COALESCE(NULLIF(?, ''), DATABASE()) AND table_name = ?
            AND table_type <> 'VIEW'"
        }
    };
    for (schema, name) in [Some(("", name)), name.split_once('.')]
        .into_iter()
        .flatten()
    {
        if let Some(found) = database.texts(sql, &[schema, name]).await?.pop() {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// Selects the PostgreSQL table `$1`.`$2`, and all that inherit from it, as `c`.
const FAMILY: &str = "WITH RECURSIVE family (oid) AS (
        SELECT to_regclass(format('%I.%I', $1::text, $2::text))::oid
        UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = family.oid),
    c AS (SELECT c.* FROM pg_class c JOIN family USING (oid) WHERE relkind <> 'p')";

/// The index that is the replica identity of the relation `c`, as `i`.
pub(crate) const IDENTITY_INDEX: &str = "pg_index i WHERE i.indrelid = c.oid AND i.indisvalid
    AND i.indimmediate AND CASE c.relreplident
        WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END";

impl Table {
    pub async fn read(database: &Database, [schema, name]: &[String; 2]) -> Result<Table> {
        let mut table = Table {
            schema: schema.clone(),
            name: name.clone(),
            ..Table::default()
        };
        let named = [schema.as_str(), name];
        let columns = if is_postgres(database) {
            table.relations = relations(database, &named).await?;
            // A generated column is never published.
            format!(
                "{FAMILY} SELECT a.attname, format_type(a.atttypid, a.atttypmod), '',
                    (a.attgenerated = '' AND NOT EXISTS (
                        SELECT FROM c JOIN pg_attribute own ON own.attrelid = c.oid
                        WHERE own.attname = a.attname AND c.relreplident <> 'f' AND NOT EXISTS (
                            SELECT FROM {IDENTITY_INDEX}
                            AND own.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1]))))::int
                FROM pg_attribute a WHERE a.attnum > 0 AND NOT a.attisdropped
                AND a.attrelid = to_regclass(format('%I.%I', $1::text, $2::text)) ORDER BY a.attnum"
            )
        } else {
            table.cascades = cascades(database, &named).await?;
            "SELECT column_name, column_type, character_set_name, column_key = 'PRI'
            FROM information_schema.columns WHERE table_schema = ? AND table_name = ?
            ORDER BY ordinal_position"
                .into()
        };
        for [name, declared_type, charset, identifies] in database.texts(&columns, &named).await? {
            table.columns.push(Column {
                name,
                declared_type,
                charset,
                identifies: identifies == "1",
            });
        }
        Ok(table)
    }

    /// The place of the column that a user calls `name`.
    pub fn column(&self, name: &str) -> Option<usize> {
        let names = || self.columns.iter().map(|column| &column.name);
        let exactly = names().position(|it| it == name);
        exactly.or_else(|| names().position(|it| it.eq_ignore_ascii_case(name)))
    }

    /// Whether a log may mean this table. Some servers fold the case of names, and a needless
    /// invalidation does no harm.
    pub fn is_named(&self, schema: &str, name: &str) -> bool {
        let same = |a: &str, b: &str| {
            let lower = |c: char| c.to_lowercase();
            a.chars().flat_map(lower).eq(b.chars().flat_map(lower))
        };
        same(&self.name, name) && same(&self.schema, schema)
    }
}

async fn relations(database: &Database, named: &[&str]) -> Result<Vec<Relation>> {
    let sql = format!(
        "{FAMILY} SELECT c.oid::int8, format('%s.%I', relnamespace::regnamespace, relname),
            relfilenode::int8, (relkind = 'r' AND relpersistence = 'p'
                AND (relreplident = 'f' OR EXISTS (SELECT FROM {IDENTITY_INDEX})))::int
        FROM c ORDER BY c.oid"
    );
    let relation = |[oid, name, file, publishable]: [String; 4]| Relation {
        oid,
        name,
        file,
        publishable: publishable == "1",
    };
    let rows = database.texts(&sql, named).await?;
    Ok(rows.into_iter().map(relation).collect())
}

async fn cascades(database: &Database, named: &[&str]) -> Result<Vec<Cascade>> {
    // Both sides name the table, or MariaDB would open every other.
    let sql = "SELECT k.constraint_name, k.referenced_table_schema, k.referenced_table_name,
            r.delete_rule NOT IN ('RESTRICT', 'NO ACTION'),
            r.update_rule NOT IN ('RESTRICT', 'NO ACTION'), k.referenced_column_name
        FROM information_schema.key_column_usage k
        JOIN information_schema.referential_constraints r ON r.constraint_name = k.constraint_name
        WHERE k.table_schema = ? AND k.table_name = ? AND k.referenced_table_name IS NOT NULL
        AND r.constraint_schema = ? AND r.table_name = ?
        ORDER BY k.constraint_name, k.ordinal_position";
    let rows: Vec<[String; 6]> = database.texts(sql, &named.repeat(2)).await?;
    let cascades = rows.chunk_by(|a, b| a[0] == b[0]).map(|parts| {
        let [_, schema, name, on_delete, on_update, _] = parts[0].clone();
        Cascade {
            parent: [schema, name],
            columns: parts.iter().map(|[.., column]| column.clone()).collect(),
            on_delete: on_delete == "1",
            on_update: on_update == "1",
        }
    });
    Ok(cascades.filter(|it| it.on_delete || it.on_update).collect())
}
