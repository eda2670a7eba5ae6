//! The crate against real SQLite, MariaDB (or MySQL) and PostgreSQL.

/// Makes `async fn $test(server: Server)` a test on each of the databases named.
macro_rules! on {
    ($test:ident: $($database:ident),+) => {
        mod $test {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $database() {
                super::$test(crate::server::Server::$database().await).await;
            }
        )+}
    };
}

mod collations;
mod connections;
mod counters;
mod declarations;
mod incidents;
mod keys;
mod replicas;
mod server;
mod types;
mod writes;
