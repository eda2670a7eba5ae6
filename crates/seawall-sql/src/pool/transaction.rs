//! A transaction: statements that are never sent twice, and a commit that knows when it is in doubt.

use futures_util::future::BoxFuture;
use sqlx::pool::PoolConnection;
use sqlx::{Connection, Executor, SqlSafeStr, SqlStr};
use tokio::sync::RwLockReadGuard;

use super::connections::{Pooled, records};
use crate::driver::{Driver, Param, Records};
use crate::error::{Error, ErrorKind, Result};

/// An open transaction, whichever driver is underneath. Dropping it rolls it back.
pub(crate) trait Transaction: Send {
    /// Runs a statement with parameters.
    fn run<'a>(&'a mut self, sql: SqlStr, params: &'a [Param]) -> BoxFuture<'a, Result<Records>>;
    /// Runs a statement that steers the transaction, such as `SAVEPOINT`.
    fn control(&mut self, sql: &'static str) -> BoxFuture<'_, Result<()>>;
    /// Fails with [`ErrorKind::Unknown`] unless the database is known to have rolled back.
    fn commit(&mut self) -> BoxFuture<'_, Result<()>>;
    /// Unlike dropping it, this keeps the connection.
    fn roll_back(&mut self) -> BoxFuture<'_, ()>;
}

pub(super) struct Open<'p, D: Driver> {
    pooled: &'p Pooled<D>,
    /// `None` once the transaction has ended, or its connection is lost.
    connection: Option<PoolConnection<D>>,
    _in_use: Option<RwLockReadGuard<'p, ()>>,
}

impl<'p, D: Driver> Open<'p, D> {
    /// The connection is tested first, since that is the last moment at which a dead one is harmless.
    pub(super) async fn begin(pooled: &'p Pooled<D>) -> Result<Self> {
        let ((), connection) = pooled
            .run_keeping(|connection| Box::pin(connection.ping()))
            .await?;
        let mut open = Open {
            pooled,
            connection: Some(connection),
            _in_use: pooled.in_use.try_read().ok(),
        };
        open.control(D::DIALECT.writing().begin).await?;
        Ok(open)
    }

    async fn send<T>(
        &mut self,
        statement: impl FnOnce(&mut D::Connection) -> BoxFuture<'_, sqlx::Result<T>>,
    ) -> Result<T> {
        let (pooled, connection) = (self.pooled, self.connection.as_mut());
        let connection =
            connection.ok_or_else(|| ErrorKind::Unreachable.because("the connection was lost"))?;
        let error = match tokio::time::timeout(pooled.patience(), statement(connection)).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error @ sqlx::Error::Database(_))) => return Err(self.refusal(error)),
            Ok(Err(error)) => pooled.failure(error),
            Err(_) => pooled.silence(),
        };
        self.hang_up();
        Err(error)
    }

    fn refusal(&self, error: sqlx::Error) -> Error {
        match error.as_database_error() {
            Some(error) if D::rejects_value(error) => ErrorKind::Rejected.because(error.message()),
            Some(error) if matches!(error.code().as_deref(), Some("40001" | "40P01")) => {
                ErrorKind::Deadlock.because(error.message())
            }
            _ => self.pooled.failure(error),
        }
    }

    /// The server rolls back what a closed connection leaves.
    fn hang_up(&mut self) {
        drop(self.connection.take().map(PoolConnection::detach));
    }
}

impl<D: Driver> Transaction for Open<'_, D> {
    fn run<'a>(&'a mut self, sql: SqlStr, params: &'a [Param]) -> BoxFuture<'a, Result<Records>> {
        let pooled = self.pooled;
        Box::pin(async move {
            let rows = self.send(|connection| pooled.query(connection, sql, params));
            Ok(records::<D>(rows.await?))
        })
    }

    fn control(&mut self, sql: &'static str) -> BoxFuture<'_, Result<()>> {
        let sql = sql.into_sql_str();
        Box::pin(async move {
            let done = self.send(|connection| D::executor(connection).execute(sql));
            done.await.map(drop)
        })
    }

    fn commit(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let committed = self.control("COMMIT").await;
            committed.map_err(|error| match error.kind() {
                ErrorKind::Rejected | ErrorKind::Deadlock => error,
                _ => ErrorKind::Unknown.because(format_args!(
                    "the commit was sent and not confirmed: {error}"
                )),
            })?;
            self.connection = None;
            Ok(())
        })
    }

    fn roll_back(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if self.control("ROLLBACK").await.is_ok() {
                self.connection = None;
            }
        })
    }
}

impl<D: Driver> Drop for Open<'_, D> {
    fn drop(&mut self) {
        self.hang_up();
    }
}
