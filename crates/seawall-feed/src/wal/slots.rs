//! Replication slots that nobody reads, and their removal.

use seawall_sql::Database;

use crate::catalog::is_postgres;
use crate::error::{ErrorKind, Result};

/// A replication slot of seawall's. PostgreSQL keeps all of its log that the slot has not read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// As [`drop_slot`] takes it.
    pub name: String,
    /// The name of the feed that made it.
    pub feed: String,
    /// How much log it holds back.
    pub bytes: u64,
}

/// The slots of seawall's in this database that nobody is reading now. Only PostgreSQL has any.
pub async fn idle_slots(database: &Database) -> Result<Vec<Slot>> {
    if !is_postgres(database) {
        return Ok(Vec::new());
    }
    let sql = "SELECT slot_name, substring(slot_name FROM '^seawall_(.+)_[0-9]+$'),
            CASE WHEN NOT pg_is_in_recovery() THEN (pg_current_wal_lsn() - restart_lsn)::int8 END
        FROM pg_replication_slots WHERE NOT active AND database = current_database()
        AND slot_name ~ '^seawall_.+_[0-9]+$' ORDER BY 1";
    let slot = |[name, feed, bytes]: [String; 3]| Slot {
        name,
        feed,
        bytes: bytes.parse().unwrap_or_default(),
    };
    let rows = database.texts(sql, &[]).await?;
    Ok(rows.into_iter().map(slot).collect())
}

/// Removes one of the [`idle_slots`], and its publication if the user owns that. A feed that comes
/// back makes both again, and clears its caches.
pub async fn drop_slot(database: &Database, name: &str) -> Result<()> {
    let slots = idle_slots(database).await?;
    let Some(slot) = slots.iter().find(|slot| slot.name == name) else {
        let names: Vec<_> = slots.iter().map(|slot| slot.name.as_str()).collect();
        return Err(ErrorKind::Setup.because(format_args!(
            "{name:?} is in use, or is no slot of seawall's in this database; the idle ones are [{}]",
            names.join(", ")
        )));
    };
    let sql = "SELECT 1 FROM pg_drop_replication_slot($1::text::name)";
    database.texts::<0>(sql, &[name]).await?;
    let owned = "SELECT format('DROP PUBLICATION %I', pubname) FROM pg_publication
        WHERE pubname = 'seawall_' || $1 AND pg_has_role(pubowner, 'USAGE')";
    for [statement] in database.texts(owned, &[&slot.feed]).await? {
        database.texts::<0>(&statement, &[]).await?;
    }
    Ok(())
}
