//! A shop in a temporary folder, and the `seawall` binary run in it.

use std::path::PathBuf;
use std::process::Stdio;

use seawall_rig::{Redis, until};
use serde_json::Value;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, SqliteConnection};
use tempfile::{NamedTempFile, TempDir};
use tokio::process::{Child, Command};

use crate::wire::{self, Response, Wire};

/// The start of a config for [`Shop`]. Text that follows it joins `[cache.product]`, whose
/// deadline is one that a loaded machine does not trip.
pub const PRODUCT: &str = "[origin]\nurl = \"sqlite://shop.db\"\n\
    [cache.product]\ntable = \"products\"\nkey = \"id\"\ncolumns = [\"id\", \"name\", \"price\"]\n\
    deadline = \"1m\"\n";

pub const TAG: &str = "[cache.tag]\ntable = \"tags\"\nkey = \"name\"\ncolumns = [\"name\"]\n";

/// Every row of this cache is 100 KB.
pub const BIG: &str = "[cache.big]\nkey = \"id\"\n\
    query = \"SELECT id, hex(zeroblob(50000)) AS text FROM products WHERE id IN (:keys)\"\n";

pub fn redis_section(redis: &Redis) -> String {
    redis_section_at(&redis.url())
}

/// With a timeout that a loaded machine does not trip.
pub fn redis_section_at(url: &str) -> String {
    format!("[redis]\nurl = \"{url}\"\ntimeout = \"20s\"\n")
}

/// Product `id` as it starts out.
pub fn product(id: u32) -> String {
    priced(id, id * 100)
}

pub fn priced(id: u32, price: u32) -> String {
    format!(r#"{{"id":{id},"name":"product {id}","price":{price}}}"#)
}

/// A folder with `shop.db`: products 1 to 3,000, and a few tags.
pub struct Shop(TempDir);

impl Shop {
    pub async fn new() -> Self {
        let shop = Self(TempDir::new().unwrap());
        shop.sql(
            "PRAGMA journal_mode = WAL;
             CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price INTEGER);
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000)
             INSERT INTO products SELECT i, 'product ' || i, i * 100 FROM n;
             CREATE TABLE tags (name TEXT PRIMARY KEY);
             INSERT INTO tags VALUES ('a/b c+d'), ('茶'), ('hold');",
        )
        .await;
        shop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), text).unwrap();
    }

    pub async fn sql(&self, statements: &str) {
        let file = SqliteConnectOptions::new()
            .filename(self.path("shop.db"))
            .create_if_missing(true);
        let mut connection = SqliteConnection::connect_with(&file).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statements))
            .execute(&mut connection)
            .await
            .unwrap();
        connection.close().await.unwrap();
    }

    pub async fn set_price(&self, id: u32, price: u32) {
        self.sql(&format!(
            "UPDATE products SET price = {price} WHERE id = {id}"
        ))
        .await;
    }

    /// Writes `seawall.toml`, with free ports. Text before the first section joins `[server]`.
    pub fn configure(&self, config: &str) {
        let server = "[server]\nhttp = \"127.0.0.1:0\"\nresp = \"127.0.0.1:0\"\n";
        self.write("seawall.toml", format!("{server}{config}"));
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_seawall"));
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path());
        command
    }

    pub async fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments)).await
    }

    pub async fn serve(&self, config: &str) -> Gateway {
        self.configure(config);
        Gateway::start(&mut self.command("serve")).await
    }
}

/// What a finished program left.
#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub async fn of(command: &mut Command) -> Self {
        let output = wire::patiently(command.kill_on_drop(true).output()).await;
        let output =
            output.unwrap_or_else(|error| panic!("{command:?}: {error}; see scripts/test"));
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self {
            status: output.status.code(),
            stdout,
            stderr,
        }
    }

    /// Asserts the exit status, and that each of `phrases` was said on either stream.
    #[track_caller]
    pub fn expect(&self, status: i32, phrases: &[&str]) -> &Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        for phrase in phrases {
            assert!(
                self.stdout.contains(phrase) || self.stderr.contains(phrase),
                "{phrase:?}: {self:#?}"
            );
        }
        self
    }
}

/// A running `seawall`, which is killed when this is dropped.
pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let writer = || log.as_file().try_clone().unwrap();
        command
            .stdin(Stdio::null())
            .stdout(writer())
            .stderr(writer())
            .kill_on_drop(true);
        Self {
            child: command.spawn().unwrap(),
            log,
        }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// Waits until `phrase` is logged, and gives the word that follows it.
    pub async fn logged(&self, phrase: &str) -> String {
        until(&format!("{phrase:?} is logged"), || async {
            let log = self.log();
            assert!(
                !log.contains("\nseawall: ") && !log.starts_with("seawall: "),
                "{log}"
            );
            log.contains(phrase) && log.ends_with('\n')
        })
        .await;
        let log = self.log();
        log.split_once(phrase)
            .unwrap()
            .1
            .split([' ', '\n'])
            .next()
            .unwrap()
            .into()
    }

    pub async fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.child.id().unwrap());
        Outcome::of(Command::new("sh").args(["-c", &script]))
            .await
            .expect(0, &[]);
    }

    pub async fn exit_status(&mut self) -> Option<i32> {
        wire::patiently(self.child.wait()).await.unwrap().code()
    }

    /// The most memory that it has ever used.
    #[cfg(target_os = "linux")]
    pub fn peak_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id().unwrap()));
        let kilobytes = status
            .unwrap()
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .map(str::parse::<usize>);
        kilobytes.unwrap().unwrap() * 1024
    }
}

pub struct Gateway {
    pub process: Process,
    pub http: String,
    pub resp: String,
}

impl Gateway {
    pub async fn start(command: &mut Command) -> Self {
        let process = Process::start(command);
        let (http, resp) = (
            process.logged("listening http=").await,
            process.logged(" resp=").await,
        );
        Self {
            process,
            http,
            resp,
        }
    }

    /// Sends `METHOD PATH`, then any header lines, then a blank line and any body.
    pub async fn send(&self, request: &str) -> Response {
        wire::http(&self.http, request).await
    }

    pub async fn get(&self, path: &str) -> Response {
        self.send(&format!("GET {path}")).await
    }

    pub async fn connect(&self) -> Wire {
        Wire::connect(&self.resp).await
    }

    /// The statistics of the cache `product`.
    pub async fn stats(&self) -> Value {
        let stats = self.get("/stats").await.json();
        stats["caches"]
            .as_array()
            .unwrap()
            .iter()
            .find(|cache| cache["name"] == "product")
            .unwrap()
            .clone()
    }

    pub async fn until_it_serves(&self, path: &str, body: &str) {
        until(&format!("{path} is {body}"), || async {
            self.get(path).await.body == body
        })
        .await;
    }
}
