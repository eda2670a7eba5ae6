//! One MariaDB or MySQL server.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Signal, geteuid};
use tokio::process::Command;

use crate::port::{self, Port};
use crate::program::{Program, beside, run};
use crate::server::{Launch, Server, new_folder};
use crate::tls::{self, AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE};
use crate::{Proxy, template};

const PROGRAM: Program = Program {
    variable: "SEAWALL_MYSQL_SERVER",
    name: "mariadbd",
    apt_package: "mariadb-server",
    brew_package: "mariadb",
};

/// Small files and no syncing. `loose` lets each server skip what only the other knows.
const STORAGE: &[&str] = &[
    "--innodb-buffer-pool-size=32M",
    "--innodb-log-file-size=8M",
    "--loose-innodb-redo-log-capacity=8M",
    "--innodb-flush-log-at-trx-commit=2",
    "--innodb-flush-method=nosync",
    "--innodb-doublewrite=0",
    "--loose-debug-no-sync",
];

const SERVING: &[&str] = &[
    "--bind-address=127.0.0.1",
    "--skip-name-resolve",
    "--loose-mysqlx=OFF",
    "--character-set-server=utf8mb4",
    "--log-bin=binlog",
    "--relay-log=relay",
    "--sync-binlog=0",
    "--binlog-format=ROW",
    "--binlog-row-image=FULL",
    "--binlog-row-metadata=FULL",
];

/// Kept out of the binlog, since a replica runs it for itself.
const SET_UP: &str = "SET sql_log_bin = 0;
    CREATE DATABASE shop;
    CREATE USER app@'127.0.0.1' IDENTIFIED BY 'rig-secret';
    GRANT ALL ON *.* TO app@'127.0.0.1' WITH GRANT OPTION;";

/// The settings of a MariaDB or MySQL server.
#[derive(Clone, Debug, Default)]
pub struct MySqlBuilder {
    args: Vec<String>,
    tls: bool,
}

impl MySqlBuilder {
    /// Adds a server option, such as `--binlog-row-image=MINIMAL`. It overrides the rig's own.
    pub fn arg(mut self, arg: impl Into<String>) -> Self {
        self.args.push(arg.into());
        self
    }

    /// Requires TLS, with a certificate signed by [`authority_pem`](crate::authority_pem).
    pub fn tls(mut self) -> Self {
        self.tls = true;
        self
    }

    /// Starts a server.
    pub async fn start(&self) -> io::Result<MySql> {
        let mysql = port::retry_async(|| self.launch()).await?;
        run(&mut mysql.client(), SET_UP).await?;
        Ok(mysql)
    }

    async fn launch(&self) -> io::Result<MySql> {
        let program = PROGRAM.find(["/usr/sbin".into()])?;
        let is_mariadb = run(Command::new(&program).arg("--version"), "")
            .await?
            .contains("MariaDB");
        let (port, folder) = (Port::reserve()?, new_folder()?);
        let option =
            |name: &str, file: &str| format!("--{name}={}", folder.path().join(file).display());

        // Servers that share a `tmpdir` delete each other's temporary tables as they start.
        let mut args = vec![
            "--no-defaults".to_owned(),
            option("datadir", "data"),
            option("tmpdir", ""),
        ];
        args.extend(STORAGE.iter().map(|&arg| arg.to_owned()));
        args.extend(geteuid().is_root().then(|| "--user=root".to_owned()));
        let data = folder.path().join("data");
        template::create(&program, &data, initialise(&program, is_mariadb, &args)).await?;
        // MySQL's identity, which a replica must not share.
        let _ = std::fs::remove_file(data.join("auto.cnf"));

        args.extend(SERVING.iter().map(|&arg| arg.to_owned()));
        args.extend([option("socket", "socket"), option("pid-file", "pid")]);
        args.extend(["port", "server-id"].map(|name| format!("--{name}={}", port.number())));
        if self.tls {
            tls::write_files(folder.path())?;
            args.extend([
                option("ssl-ca", AUTHORITY_FILE),
                option("ssl-cert", CERTIFICATE_FILE),
                option("ssl-key", KEY_FILE),
                "--require-secure-transport=ON".to_owned(),
            ]);
        }
        let args = args.iter().chain(&self.args).map(OsString::from).collect();
        let ready = "ready for connections";
        let launch = Launch {
            program,
            args,
            user: None,
            ready,
            crash: Signal::KILL,
        };
        let server = Server::start(launch, port, folder).await?;
        Ok(MySql {
            server,
            is_mariadb,
            settings: self.clone(),
        })
    }
}

async fn initialise(program: &Path, is_mariadb: bool, args: &[String]) -> io::Result<String> {
    let (tool, flags): (_, &[&str]) = if is_mariadb {
        let flags = &[
            "--auth-root-authentication-method=normal",
            "--skip-test-db",
            "--skip-name-resolve",
        ];
        (beside(program, "mariadb-install-db"), flags)
    } else {
        (
            program.to_owned(),
            &["--initialize-insecure", "--skip-log-bin"],
        )
    };
    run(Command::new(tool).args(args).args(flags), "").await
}

/// A running MariaDB, or the server that `SEAWALL_MYSQL_SERVER` names.
///
/// It has an empty database `shop`, a user `app` (password `rig-secret`) who may do anything, and
/// a binlog of full rows.
#[derive(Debug)]
pub struct MySql {
    server: Server,
    is_mariadb: bool,
    settings: MySqlBuilder,
}

impl MySql {
    /// Starts a server.
    pub async fn start() -> io::Result<Self> {
        Self::builder().start().await
    }

    /// Begins a server's settings.
    pub fn builder() -> MySqlBuilder {
        MySqlBuilder::default()
    }

    /// Whether this is MariaDB rather than MySQL.
    pub fn is_mariadb(&self) -> bool {
        self.is_mariadb
    }

    /// Its port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The URL of `shop`, for `app`.
    pub fn url(&self) -> String {
        url_at(self.port())
    }

    /// Its URL by way of a proxy to it.
    pub fn url_via(&self, proxy: &Proxy) -> String {
        url_at(proxy.port())
    }

    /// The file that holds [`authority_pem`](crate::authority_pem), if started with TLS.
    pub fn authority_file(&self) -> PathBuf {
        self.server.path(AUTHORITY_FILE)
    }

    /// Runs statements in `shop` as root. Returns their rows, a line each with tabs between columns.
    pub async fn try_sql(&self, statements: &str) -> io::Result<String> {
        run(self.client().arg("shop"), statements).await
    }

    /// As [`try_sql`](Self::try_sql), but panics on an error.
    pub async fn sql(&self, statements: &str) -> String {
        self.try_sql(statements)
            .await
            .unwrap_or_else(|error| panic!("{error}"))
    }

    fn client(&self) -> Command {
        let name = if self.is_mariadb { "mariadb" } else { "mysql" };
        let mut client = Command::new(beside(self.server.program(), name));
        client
            .args([
                "--no-defaults",
                "--user=root",
                "--batch",
                "--skip-column-names",
            ])
            .args([
                "--default-character-set=utf8mb4",
                "--protocol=socket",
                "--socket",
            ])
            .arg(self.server.path("socket"));
        client
    }

    /// Starts a replica with the same settings. It catches up from the start of the binlog.
    pub async fn start_replica(&self) -> io::Result<Self> {
        let replica = self.settings.start().await?;
        let (change, source) = if self.is_mariadb {
            ("MASTER", "MASTER")
        } else {
            ("REPLICATION SOURCE", "SOURCE")
        };
        // MySQL always has a certificate, and checks a password only over TLS.
        let (port, tls) = (self.port(), u8::from(self.settings.tls || !self.is_mariadb));
        let follow = format!(
            "CHANGE {change} TO {source}_HOST = '127.0.0.1', {source}_PORT = {port},
                {source}_USER = 'app', {source}_PASSWORD = 'rig-secret',
                {source}_SSL = {tls}, {source}_CONNECT_RETRY = 1;
             START REPLICA;"
        );
        replica.try_sql(&follow).await?;
        Ok(replica)
    }

    /// On a replica: stops applying changes, which go on arriving.
    pub async fn pause_apply(&self) {
        self.sql("STOP REPLICA SQL_THREAD").await;
    }

    /// On a replica: applies changes again.
    pub async fn resume_apply(&self) {
        self.sql("START REPLICA SQL_THREAD").await;
    }

    /// `kill -9`. Committed data survives, and the port stays reserved.
    pub fn kill(&self) {
        self.server.kill();
    }

    /// Kills it if it is running, and starts it on the same port with its data.
    pub async fn restart(&self) -> io::Result<()> {
        self.server.restart().await
    }

    /// What it has logged since it last started.
    pub fn log(&self) -> String {
        self.server.log()
    }
}

fn url_at(port: u16) -> String {
    format!("mysql://app:rig-secret@127.0.0.1:{port}/shop")
}
