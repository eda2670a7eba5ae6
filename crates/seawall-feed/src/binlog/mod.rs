//! MySQL's and MariaDB's binlog: the server's settings, and the connection that it is read over.

mod events;
mod values;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStreamRequest, ClientIdentity, Conn, DriverError, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use seawall_sql::Database;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use url::Url;

use crate::error::{Error, ErrorKind, Result};
use crate::log::{Log, Offset, Place, Reader};
use crate::plan::Finding;
use crate::reading::SILENCE;
use crate::routes::Routes;
use events::Events;

/// A heartbeat each second, and MariaDB's events as they are.
const SESSION: &str = "SET @master_heartbeat_period = 1000000000, @mariadb_slave_capability = 4";

pub(crate) struct Binlog {
    database: Database,
    options: OptsBuilder,
    /// Whether to do without TLS if the server has none.
    tls_is_optional: bool,
    /// The statement that gives the head.
    status: &'static str,
}

/// One file of one server's binlog. After a reset, a name is used again at a later time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct File {
    server: String,
    name: String,
    began: Option<u32>,
}

impl File {
    fn place(&self, at: u64) -> Place {
        Place {
            log: serde_json::json!(self).to_string(),
            offset: (number_of(&self.name), at),
        }
    }
}

fn number_of(file: &str) -> u64 {
    let number = file.rsplit('.').next().and_then(|it| it.parse().ok());
    number.unwrap_or_default()
}

impl From<mysql_async::Error> for Error {
    fn from(error: mysql_async::Error) -> Error {
        match error {
            // The file is purged, or has no event at that offset.
            mysql_async::Error::Server(it) if it.code == 1236 => {
                ErrorKind::Lost.because(it.message)
            }
            mysql_async::Error::Server(it) => ErrorKind::Server.because(it.message),
            error => ErrorKind::Server.because(error),
        }
    }
}

impl Binlog {
    /// `url` is that of `database`, and means here what it means there.
    pub async fn new(database: &Database, url: &str) -> Result<Binlog> {
        let url = Url::parse(url).map_err(|error| ErrorKind::Setup.because(error))?;
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let parameter = |wanted: &str| {
            let named = url
                .query_pairs()
                .filter(|it| it.0.replace('-', "") == wanted);
            named.last().map(|(_, value)| value.into_owned())
        };
        let file = |name| parameter(name).map(|path| PathBuf::from(path).into());
        let mode = parameter("sslmode").map_or("preferred".into(), |it| it.to_lowercase());
        let identity = file("sslcert").zip(file("sslkey"));
        let tls = SslOpts::default()
            .with_danger_accept_invalid_certs(!mode.starts_with("verify"))
            .with_danger_skip_domain_validation(mode != "verify_identity")
            .with_danger_tls_hostname_override(parameter("tlssniservername"))
            .with_root_certs(file("sslca").into_iter().collect())
            .with_client_identity(identity.map(|(chain, key)| ClientIdentity::new(chain, key)));
        let host = url.host_str().unwrap_or("localhost");
        let socket = parameter("socket");
        let options = OptsBuilder::default()
            .ip_or_hostname(host.trim_matches(['[', ']']))
            .tcp_port(url.port().unwrap_or(3306))
            .user(
                Some(decoded(url.username()))
                    .filter(|it| !it.is_empty())
                    .or(Some("root".into())),
            )
            .pass(url.password().map(decoded))
            .ssl_opts((mode != "disabled" && socket.is_none()).then_some(tls))
            .socket(socket)
            .prefer_socket(false)
            // An update's event holds its row twice, and so may be past the server's own limit.
            .max_allowed_packet(Some(1 << 30));
        // Fails only if the program has chosen a provider of its own, which then serves.
        #[allow(deprecated, reason = "the other provider needs a long C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let renamed = database.texts::<1>("SELECT 0 /*!80200 + 1 */", &[]).await? == [["1"]];
        Ok(Binlog {
            database: database.clone(),
            options,
            tls_is_optional: mode == "preferred",
            status: match renamed {
                true => "SHOW BINARY LOG STATUS",
                false => "SHOW MASTER STATUS",
            },
        })
    }

    /// The file, the offset, and the lists of the only schemas that are logged and of those that are not.
    async fn status(&self) -> Result<[String; 4]> {
        let status = self.database.texts(self.status, &[]).await?.pop();
        status.ok_or_else(|| ErrorKind::Setup.because("the server keeps no binlog"))
    }

    async fn connect(&self) -> Result<Conn> {
        Ok(match Conn::new(self.options.clone()).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if self.tls_is_optional =>
            {
                Conn::new(self.options.clone().ssl_opts(None)).await?
            }
            connection => connection?,
        })
    }

    async fn start(&self, routes: &Arc<Routes>, from: Option<&Place>) -> Result<Events> {
        let mut connection = self.connect().await?;
        let server = "SELECT CONCAT(@@server_id /*M! , '/', @@hostname */ \
            /*!80000 , '/', @@server_uuid */)";
        let server = connection.query_first(server).await?.unwrap_or_default();
        let (file, at) = match from {
            Some(place) => match serde_json::from_str::<File>(&place.log) {
                Ok(file) if file.server == server => (file, place.offset.1),
                _ => return Err(ErrorKind::Lost.because("it is in another server's log")),
            },
            None => {
                let ([name, at, ..], began) = (self.status().await?, None);
                let file = File {
                    server,
                    name,
                    began,
                };
                (file, at.parse().unwrap_or_default())
            }
        };
        connection.query_drop(SESSION).await?;
        // The server drops a replica when another with its id connects.
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 31..))
            .with_filename(file.name.as_bytes())
            .with_pos(at);
        let stream = connection.get_binlog_stream(request).await?;
        Events::begin(stream, routes.clone(), file, at).await
    }

    async fn check_settings(&self, routes: &Routes) -> Result<Vec<Finding>> {
        let sql = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format', \
            'binlog_row_image', 'log_bin_compress', 'binlog_transaction_compression', \
            'read_only', 'log_slave_updates', 'log_replica_updates')";
        let settings: Vec<[String; 2]> = self.database.texts(sql, &[]).await?;
        let is = |name: &str, value: &str| settings.iter().any(|it| it == &[name, value]);
        let mut needs = Vec::new();
        needs.extend((!is("log_bin", "ON")).then(|| "start it with --log-bin".to_owned()));
        needs.extend((!is("binlog_format", "ROW")).then(|| "set binlog_format = ROW".to_owned()));
        let logs_replicated = is("log_slave_updates", "ON") || is("log_replica_updates", "ON");
        if is("read_only", "ON") && !logs_replicated {
            needs.push(
                "give the primary's URL, since a replica does not log what it applies".into(),
            );
        }
        if is("log_bin", "ON") {
            let [_, _, only, ignored] = self.status().await?;
            let lists = |list: &str, schema| list.split(',').any(|it| it == schema);
            for schema in routes.tables.iter().map(|it| &it.table.schema) {
                if lists(&ignored, schema) || !(only.is_empty() || lists(&only, schema)) {
                    needs.push(format!(
                        "let binlog_do_db and binlog_ignore_db log {schema}"
                    ));
                }
            }
        }
        needs.dedup();
        if !needs.is_empty() {
            let needs = needs.join(", and ");
            return Err(ErrorKind::Setup.because(format_args!("to follow this server, {needs}")));
        }

        let mut findings = Vec::new();
        for watched in routes.tables.iter() {
            if let Some(column) = watched.columns().find(|it| !it.identifies)
                && !is("binlog_row_image", "FULL")
            {
                findings.push(Finding::problem(format!(
                    "the binlog may lack the old value of {}.{}, and each such change clears the \
                     caches that depend on it; set binlog_row_image = FULL",
                    watched.table.name, column.name
                )));
            }
        }
        findings.extend(is("log_bin_compress", "ON").then(|| {
            Finding::problem("each compressed event clears its caches; set log_bin_compress = OFF")
        }));
        findings.extend(is("binlog_transaction_compression", "ON").then(|| {
            Finding::note(
                "binlog_transaction_compression has each transaction read into memory whole",
            )
        }));
        Ok(findings)
    }
}

impl Log for Binlog {
    fn inspect<'a>(&'a self, routes: &'a Arc<Routes>) -> BoxFuture<'a, Result<Vec<Finding>>> {
        Box::pin(async move {
            let tried = async {
                let findings = self.check_settings(routes).await?;
                self.open(routes, None).await.map(|_| findings)
            };
            tried.await.map_err(|error: Error| match error.to_string() {
                why if why.contains("denied") => ErrorKind::Setup.because(format_args!(
                    "the user needs GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.*: {why}"
                )),
                _ => error,
            })
        })
    }

    fn open<'a>(
        &'a self,
        routes: &'a Arc<Routes>,
        from: Option<&'a Place>,
    ) -> BoxFuture<'a, Result<(Box<dyn Reader>, Place)>> {
        Box::pin(async move {
            let events = timeout(SILENCE, self.start(routes, from)).await;
            let events = events.map_err(|_| ErrorKind::Server.because("it does not answer"))??;
            let place = events.place();
            Ok((Box::new(events) as _, place))
        })
    }

    fn head(&self) -> BoxFuture<'_, Result<Offset>> {
        Box::pin(async move {
            let [file, at, ..] = self.status().await?;
            Ok((number_of(&file), at.parse().unwrap_or(u64::MAX)))
        })
    }
}
