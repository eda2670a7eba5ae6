//! One Redis server.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, io};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, FromRedisValue, InfoDict, RedisResult, TlsCertificates,
};
use rustix::process::Signal;

use crate::Proxy;
use crate::port::{self, Port};
use crate::program::Program;
use crate::server::{Launch, Server, new_folder};
use crate::tls::{self, AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE};
use crate::wait::{try_until, until, within_patience};

const PROGRAM: Program = Program {
    variable: "SEAWALL_REDIS_SERVER",
    name: "redis-server",
    apt_package: "redis-server",
    brew_package: "redis",
};

/// Nothing is saved unless asked for, and a replica is served at once.
const BASE_CONFIG: &str = "bind 127.0.0.1\nsave \"\"\nrepl-diskless-sync-delay 0\n";

/// The settings of a Redis server.
#[derive(Clone, Debug, Default)]
pub struct RedisBuilder {
    config: String,
    pub(crate) password: Option<String>,
    tls: bool,
    is_replica: bool,
    is_cluster_node: bool,
}

impl RedisBuilder {
    /// Adds a line of `redis.conf`, such as `maxmemory 2mb` or `rename-command INFO ""`.
    pub fn config(mut self, line: impl AsRef<str>) -> Self {
        self.config.extend([line.as_ref(), "\n"]);
        self
    }

    /// Sets the default user's password, which [`Redis::url`] then carries.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.config(format!("requirepass {password:?}\nmasterauth {password:?}"))
    }

    /// Adds an ACL user, such as `app on >secret ~* +@read`.
    pub fn user(self, name_and_rules: &str) -> Self {
        self.config(format!("user {name_and_rules}"))
    }

    /// Speaks only TLS, with a certificate signed by [`authority_pem`](crate::authority_pem).
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self.config(format!(
            "tls-cert-file {CERTIFICATE_FILE}\ntls-key-file {KEY_FILE}\n\
             tls-ca-cert-file {AUTHORITY_FILE}\n\
             tls-auth-clients no\ntls-replication yes\ntls-cluster yes"
        ))
    }

    /// Replicates the server, or the proxy to one, on `port`. The start waits for the first sync.
    pub fn replica_of(mut self, port: u16) -> Self {
        self.is_replica = true;
        self.config(format!("replicaof 127.0.0.1 {port}"))
    }

    pub(crate) fn cluster_node(mut self, defaults: &str) -> Self {
        self.is_cluster_node = true;
        self.config.insert_str(0, defaults);
        self
    }

    /// The same way in, without the other settings.
    pub(crate) fn access_only(&self) -> Self {
        let settings = if self.tls {
            Self::default().tls()
        } else {
            Self::default()
        };
        match &self.password {
            Some(password) => settings.password(password),
            None => settings,
        }
    }

    /// Starts a server.
    pub async fn start(&self) -> io::Result<Redis> {
        let redis = port::retry_async(|| self.launch("Ready to accept connections", &[])).await?;
        if self.is_replica {
            try_until("the replica is in sync", || redis.is_in_sync()).await?;
        }
        Ok(redis)
    }

    pub(crate) async fn launch(&self, ready: &'static str, flags: &[&str]) -> io::Result<Redis> {
        let (program, port, folder) = (PROGRAM.find([])?, Port::reserve()?, new_folder()?);
        let listen = if self.tls {
            tls::write_files(folder.path())?;
            "port 0\ntls-port"
        } else {
            "port"
        };
        let mut config = format!("{BASE_CONFIG}{listen} {}\n{}", port.number(), self.config);
        let bus = self.is_cluster_node.then(Port::reserve).transpose()?;
        config.extend(
            bus.as_ref()
                .map(|bus| format!("cluster-port {}\n", bus.number())),
        );
        fs::write(folder.path().join("redis.conf"), config)?;
        let args = ["redis.conf"].iter().chain(flags).map(Into::into).collect();
        let launch = Launch {
            program,
            args,
            user: None,
            ready,
            crash: Signal::KILL,
        };
        let server = Server::start(launch, port, folder).await?;
        Ok(Redis {
            server,
            password: self.password.clone(),
            tls: self.tls,
            bus,
            frozen: AtomicBool::new(false),
        })
    }
}

/// A running `redis-server`, or the binary that `SEAWALL_REDIS_SERVER` names.
#[derive(Debug)]
pub struct Redis {
    server: Server,
    /// The port on which Cluster nodes talk to each other.
    pub(crate) bus: Option<Port>,
    frozen: AtomicBool,
    password: Option<String>,
    tls: bool,
}

impl Redis {
    /// Starts a server with no password.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Begins a server's settings.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        port::loopback(self.port()).to_string()
    }

    /// Its URL, for the default user.
    pub fn url(&self) -> String {
        self.url_at(self.port(), "", self.password.as_deref())
    }

    /// Its URL, for an ACL user.
    pub fn url_as(&self, user: &str, password: &str) -> String {
        self.url_at(self.port(), user, Some(password))
    }

    /// Its URL by way of a proxy to it.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        self.url_at(proxy.port(), "", self.password.as_deref())
    }

    fn url_at(&self, port: u16, user: &str, password: Option<&str>) -> String {
        let scheme = if self.tls { "rediss" } else { "redis" };
        let login = password.map_or_else(String::new, |password| {
            format!(
                "{user}:{}@",
                utf8_percent_encode(password, NON_ALPHANUMERIC)
            )
        });
        format!("{scheme}://{login}127.0.0.1:{port}")
    }

    /// The file that holds [`authority_pem`](crate::authority_pem), if started with TLS.
    pub fn authority_file(&self) -> PathBuf {
        self.server.path(AUTHORITY_FILE)
    }

    /// Opens a connection as the default user, with no timeouts.
    pub async fn connection(&self) -> RedisResult<MultiplexedConnection> {
        let client = if self.tls {
            let root_cert = Some(tls::authority_pem().into());
            Client::build_with_tls(
                self.url(),
                TlsCertificates {
                    client_tls: None,
                    root_cert,
                },
            )?
        } else {
            Client::open(self.url())?
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        client
            .get_multiplexed_async_connection_with_config(&config)
            .await
    }

    /// Runs one command on a connection of its own.
    pub async fn try_cmd<T: FromRedisValue>(&self, words: &[&str]) -> io::Result<T> {
        let mut command = redis::Cmd::new();
        command.arg(words);
        let what = format!("{words:?} on port {}", self.port());
        let reply = async { command.query_async(&mut self.connection().await?).await };
        let reply: RedisResult<T> = within_patience(&format!("{what} answers"), reply).await?;
        reply.map_err(|error| io::Error::other(format!("{what} failed: {error}")))
    }

    /// As [`try_cmd`](Self::try_cmd), but panics on an error.
    pub async fn cmd<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_cmd(words)
            .await
            .unwrap_or_else(|error| panic!("{error}"))
    }

    /// One field of `INFO everything`, such as `role`; `None` if it is missing or the server is away.
    pub async fn info(&self, field: &str) -> Option<String> {
        self.try_cmd::<InfoDict>(&["INFO", "everything"])
            .await
            .ok()?
            .get(field)
    }

    pub(crate) async fn is_in_sync(&self) -> bool {
        self.info("master_link_status").await.as_deref() == Some("up")
    }

    /// On a replica: waits until it has every write that `primary` has taken so far.
    pub async fn catch_up(&self, primary: &Self) {
        let goal = primary.offset().await.expect("the primary answers");
        until("the replica has caught up", || async {
            self.offset().await >= Some(goal)
        })
        .await;
    }

    async fn offset(&self) -> Option<u64> {
        self.info("master_repl_offset").await?.parse().ok()
    }

    /// On a replica: takes no more writes from its primary, but stays up and can be promoted.
    pub async fn pause_replication(&self) {
        self.cmd::<()>(&[
            "CONFIG",
            "SET",
            "masteruser",
            "paused",
            "masterauth",
            "paused",
        ])
        .await;
        self.cmd::<()>(&["CLIENT", "KILL", "TYPE", "master"]).await;
    }

    /// On a replica: follows its primary again.
    pub async fn resume_replication(&self) {
        let password = self.password.as_deref().unwrap_or_default();
        self.cmd::<()>(&["CONFIG", "SET", "masteruser", "", "masterauth", password])
            .await;
    }

    /// `kill -9`: whatever was not saved is lost. The port stays reserved.
    pub fn kill(&self) {
        self.server.kill();
    }

    /// Saves a snapshot and then kills, so that [`restart`](Self::restart) brings the data back.
    pub async fn save_and_kill(&self) {
        self.cmd::<()>(&["SAVE"]).await;
        self.kill();
    }

    /// Kills it if it is running, and starts it on the same port from its last snapshot, if any.
    pub async fn restart(&self) -> io::Result<()> {
        self.frozen.store(false, Relaxed);
        self.server.restart().await
    }

    /// As [`restart`](Self::restart), but with no data.
    pub async fn restart_empty(&self) -> io::Result<()> {
        self.kill();
        let _ = fs::remove_file(self.server.path("dump.rdb"));
        let _ = fs::remove_dir_all(self.server.path("appendonlydir"));
        self.restart().await
    }

    /// Stops the process with its sockets open.
    pub fn freeze(&self) {
        self.frozen.store(true, Relaxed);
        self.server.signal(Signal::STOP);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.frozen.store(false, Relaxed);
        self.server.signal(Signal::CONT);
    }

    /// Whether it is neither killed nor frozen.
    pub fn is_running(&self) -> bool {
        self.pid().is_some() && !self.frozen.load(Relaxed)
    }

    /// Its process id, unless it was killed.
    pub fn pid(&self) -> Option<u32> {
        self.server.pid()
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        self.server.log()
    }
}
