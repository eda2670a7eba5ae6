//! MariaDB and PostgreSQL, put through the same steps.

macro_rules! database_tests {
    ($module:ident, $server:ty) => {
        mod $module {
            use seawall_rig::until;

            #[tokio::test]
            async fn committed_rows_survive_a_crash() {
                let db = <$server>::start().await.unwrap();
                db.sql("CREATE TABLE t (id INT, name TEXT); INSERT INTO t VALUES (1, '海');")
                    .await;
                db.kill();
                assert!(db.try_sql("SELECT 1").await.is_err());
                db.restart().await.unwrap();
                assert_eq!(db.sql("SELECT * FROM t").await, "1\t海");
            }

            #[tokio::test]
            async fn a_replica_over_tls_lags_while_paused() {
                let primary = <$server>::builder().tls().start().await.unwrap();
                primary
                    .sql("CREATE TABLE t (n INT); INSERT INTO t VALUES (1);")
                    .await;
                let replica = &primary.start_replica().await.unwrap();
                let shows = |n| async move {
                    replica
                        .try_sql("SELECT n FROM t")
                        .await
                        .is_ok_and(|row| row == n)
                };
                until("the replica has the row", || shows("1")).await;
                replica.pause_apply().await;
                primary.sql("UPDATE t SET n = 2").await;
                assert!(shows("1").await);
                replica.resume_apply().await;
                until("the replica has the update", || shows("2")).await;
            }
        }
    };
}

database_tests!(mysql, seawall_rig::MySql);
database_tests!(postgres, seawall_rig::Postgres);
