//! Finding the primaries, and what each says about itself.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, FromRedisValue, Pipeline,
    ProtocolVersion, Value,
};

use crate::Error;

/// Marks the doctor's own entries in the slow log.
pub(crate) const CLIENT_NAME: &str = "seawall-doctor";

/// A reply, or why the server gave none.
pub(crate) type Told<T> = Result<T, String>;

pub(crate) struct Link {
    pub address: String,
    connection: MultiplexedConnection,
}

impl Link {
    async fn open(server: ConnectionInfo, timeout: Duration) -> Result<Self, Error> {
        let address = server.addr().to_string();
        // Every version and every proxy speaks RESP2.
        let settings = server.redis_settings().clone().set_skip_set_lib_name();
        let server = server.set_redis_settings(settings.set_protocol(ProtocolVersion::RESP2));
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(timeout))
            .set_response_timeout(Some(timeout));
        let connect = async {
            Client::open(server)?
                .get_multiplexed_async_connection_with_config(&config)
                .await
        };
        match connect.await {
            Ok(connection) => Ok(Self {
                address,
                connection,
            }),
            Err(cause) => Err(Error {
                address,
                cause: cause.to_string(),
            }),
        }
    }

    pub fn error(&self, cause: impl Display) -> Error {
        Error {
            address: self.address.clone(),
            cause: cause.to_string(),
        }
    }

    /// One reply per command. A refusal is a reply; only a broken link is an error.
    pub async fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        if pipeline.is_empty() {
            return Ok(Vec::new());
        }
        let replies = self
            .connection
            .send_packed_commands(pipeline, 0, pipeline.len());
        replies.await.map_err(|cause| self.error(cause))
    }

    pub async fn ask<T: FromRedisValue>(&mut self, command: &str) -> Result<Told<T>, Error> {
        let mut words = redis::Cmd::new();
        words.arg(command.split(' ').collect::<Vec<_>>());
        let mut replies = self.send(redis::pipe().add_command(words)).await?;
        Ok(told(command, replies.pop().unwrap_or_default()))
    }
}

pub(crate) fn told<T: FromRedisValue>(command: &str, reply: Value) -> Told<T> {
    match reply {
        Value::ServerError(error) => Err(format!(
            "the server refused {command} ({} {})",
            error.code(),
            error.details().unwrap_or_default().trim().escape_debug()
        )),
        reply => T::from_redis_value(reply)
            .map_err(|_| format!("the reply to {command} is not in the usual form")),
    }
}

/// The fields of `INFO`.
pub(crate) struct Info(BTreeMap<String, String>);

impl Info {
    fn parse(text: String) -> Self {
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Self(fields.map(|(name, is)| (name.into(), is.into())).collect())
    }

    pub fn text(&self, name: &str) -> Told<&str> {
        let field = self.0.get(name).map(String::as_str);
        field.ok_or_else(|| format!("INFO has no {name}"))
    }

    pub fn is(&self, name: &str, text: &str) -> bool {
        self.text(name) == Ok(text)
    }

    pub fn number(&self, name: &str) -> Told<f64> {
        let number = self.text(name)?.parse();
        number.map_err(|_| format!("INFO's {name} is not a number"))
    }

    /// One figure of a field such as `db0:keys=5,expires=2`; zero if there is no such field.
    pub fn part(&self, name: &str, part: &str) -> f64 {
        let mut parts = self.text(name).unwrap_or_default().split(',');
        parts
            .find_map(|text| text.strip_prefix(part)?.strip_prefix('=')?.parse().ok())
            .unwrap_or(0.0)
    }

    /// Fails if `INFO` leaves command statistics out, where no field would look like no call.
    pub fn with_command_statistics(&self) -> Told<&Self> {
        let present = self.0.keys().any(|name| name.starts_with("cmdstat_"));
        present
            .then_some(self)
            .ok_or_else(|| "INFO has no command statistics".into())
    }

    pub fn calls(&self, command: &str) -> f64 {
        self.part(&format!("cmdstat_{command}"), "calls")
    }

    /// Each database that has keys, with one figure of it.
    pub fn databases(&self, part: &str) -> impl Iterator<Item = (i64, u64)> {
        self.0.keys().filter_map(move |name| {
            let number = name.strip_prefix("db")?.parse().ok()?;
            Some((number, self.part(name, part) as u64))
        })
    }
}

pub(crate) struct SlowCommand {
    pub at: i64,
    pub took: Duration,
    /// In upper case.
    pub name: String,
    pub first_argument: Vec<u8>,
    pub client: String,
}

impl SlowCommand {
    fn parse(fields: Vec<Value>) -> Option<Self> {
        fn field<T: FromRedisValue>(fields: &[Value], place: usize) -> Option<T> {
            T::from_redis_value_ref(fields.get(place)?).ok()
        }
        let mut words = field::<Vec<Vec<u8>>>(&fields, 3)?.into_iter();
        let name = words.next()?.to_ascii_uppercase();
        Some(Self {
            at: field(&fields, 1)?,
            took: Duration::from_micros(field(&fields, 2)?),
            name: name.escape_ascii().to_string(),
            first_argument: words.next().unwrap_or_default(),
            client: field(&fields, 5).unwrap_or_default(),
        })
    }
}

pub(crate) struct Node {
    pub link: Link,
    pub info: Told<Info>,
    /// Each database to scan, with its number of keys.
    pub databases: Vec<(i64, u64)>,
    /// The database that the connection is in.
    pub selected: i64,
    pub slow_log: Told<Vec<SlowCommand>>,
    /// The rows of `LATENCY LATEST`.
    pub latency: Told<Vec<Vec<Value>>>,
    settings: BTreeMap<&'static str, Told<String>>,
}

impl Node {
    async fn open(server: ConnectionInfo, timeout: Duration) -> Result<Self, Error> {
        let selected = server.redis_settings().db();
        let mut link = Link::open(server, timeout).await?;
        // Each is a courtesy that an old or restricted server may decline.
        let name = format!("CLIENT SETNAME {CLIENT_NAME}");
        for command in [&name, "CLIENT NO-TOUCH ON", "READONLY"] {
            _ = link.ask::<()>(command).await?;
        }
        let info = link.ask("INFO all").await?.map(Info::parse);
        let is_sentinel = |info: &Info| info.text("sentinel_masters").is_ok();
        if info.as_ref().is_ok_and(is_sentinel) {
            return Err(link.error("it is a Sentinel; give the address of the primary"));
        }
        let mut databases: Vec<_> = info.iter().flat_map(|it| it.databases("keys")).collect();
        databases.retain(|&(database, _)| selected == 0 || database == selected);
        if databases.is_empty() {
            databases.push((selected, link.ask("DBSIZE").await?.unwrap_or(0)));
        }
        let mut settings = BTreeMap::new();
        for name in [
            "appendfsync",
            "latency-monitor-threshold",
            "lfu-log-factor",
            "save",
            "slowlog-log-slower-than",
        ] {
            let pair = link.ask(&format!("CONFIG GET {name}")).await?;
            settings.insert(name, pair.map(|(_, value): (String, String)| value));
        }
        let slow_log = link.ask::<Vec<Vec<Value>>>("SLOWLOG GET 128").await?;
        Ok(Self {
            slow_log: slow_log.map(|log| log.into_iter().filter_map(SlowCommand::parse).collect()),
            latency: link.ask("LATENCY LATEST").await?,
            link,
            info,
            databases,
            selected,
            settings,
        })
    }

    pub fn info(&self) -> Told<&Info> {
        self.info.as_ref().map_err(String::clone)
    }

    pub fn setting(&self, name: &str) -> Told<&str> {
        self.settings[name].as_deref().map_err(String::clone)
    }

    pub fn keys(&self) -> u64 {
        self.databases.iter().map(|(_, keys)| keys).sum()
    }

    /// The keys that have expired since the server started, if it says.
    pub async fn expired_keys(&mut self) -> Result<Told<f64>, Error> {
        let info = self.link.ask("INFO stats").await?.map(Info::parse);
        Ok(info.and_then(|info| info.number("expired_keys")))
    }
}

/// The nodes to examine, of which there is at least one, and why any others are left out.
pub(crate) async fn discover(
    server: ConnectionInfo,
    timeout: Duration,
) -> Result<(Vec<Node>, Vec<Error>), Error> {
    let mut first = Node::open(server.clone(), timeout).await?;
    let enabled = first.info().and_then(|info| info.number("cluster_enabled"));
    if enabled == Ok(0.0) {
        return Ok((vec![first], Vec::new()));
    }
    let ranges = match first.link.ask::<Vec<Vec<Value>>>("CLUSTER SLOTS").await? {
        Ok(ranges) => ranges,
        Err(why) => {
            let rest = format!("the rest of its Cluster is unknown, as {why}");
            let unreached = enabled.is_ok().then(|| first.link.error(rest));
            return Ok((vec![first], unreached.into_iter().collect()));
        }
    };
    let (mut nodes, mut unreached) = (Vec::new(), Vec::new());
    let primaries: BTreeSet<_> = ranges.iter().filter_map(|range| primary(range)).collect();
    for (its_host, its_port) in primaries {
        let mut address = server.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut address
        {
            *port = its_port;
            // A node that does not know its own host is at the one that we dialled.
            if !its_host.is_empty() {
                *host = its_host;
            }
        }
        match Node::open(server.clone().set_addr(address), timeout).await {
            Ok(node) => nodes.push(node),
            Err(error) => unreached.push(error),
        }
    }
    if nodes.is_empty() {
        nodes.push(first);
    }
    Ok((nodes, unreached))
}

/// The host and port of a slot range's primary.
fn primary(range: &[Value]) -> Option<(String, u16)> {
    let [host, port, ..] = range.get(2)?.as_sequence()? else {
        return None;
    };
    let host = String::from_redis_value_ref(host).unwrap_or_default();
    Some((host, u16::from_redis_value_ref(port).ok()?))
}
