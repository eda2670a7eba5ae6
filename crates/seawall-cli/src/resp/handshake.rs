//! The commands that clients, pools and health checks send on their own.

use super::commands::{Name, Outcome, quote, unknown, wrong_arguments};
use super::parser::Words;
use super::reply::Protocol;
use super::session::Session;
use crate::gateway::Gateway;
use crate::server::Refusal;

/// Clients choose their commands by the server's version. This one has RESP3 and `CLIENT SETINFO`.
const REDIS_VERSION: &str = "7.2.0";

/// `redis-benchmark` asks for these.
const CONFIG: [(&str, &str); 2] = [("save", ""), ("appendonly", "no")];

pub fn run(session: &mut Session, gateway: &Gateway, name: &[u8], words: Words<'_>) -> Outcome {
    let arguments: Vec<&[u8]> = words.arguments().collect();
    match (name, &arguments[..]) {
        (b"PING", []) => session.reply().status("PONG"),
        (b"PING" | b"ECHO", [text]) => session.reply().bulk(text),
        (b"AUTH", [token] | [_, token]) => {
            authenticate(session, gateway, token)?;
            session.reply().ok();
        }
        (b"HELLO", arguments) => hello(session, gateway, arguments)?,
        (b"CLIENT", [subcommand, rest @ ..]) => client(session, subcommand, rest)?,
        (b"SELECT", [b"0"]) | (b"READONLY" | b"READWRITE" | b"UNWATCH", []) => session.reply().ok(),
        (b"SELECT", [_]) => return Err("ERR DB index is out of range: seawall has only 0".into()),
        (b"INFO", _) => session.reply().bulk(info()),
        (b"ROLE", []) => {
            let mut reply = session.reply();
            reply.array(3);
            reply.bulk("master");
            reply.integer(0);
            reply.array(0);
        }
        (b"CONFIG", [get, names @ ..]) if get.eq_ignore_ascii_case(b"GET") => {
            let asked = CONFIG
                .iter()
                .filter(|(name, _)| names.contains(&name.as_bytes()));
            let mut reply = session.reply();
            reply.map(asked.clone().count());
            asked
                .flat_map(|&(name, value)| [name, value])
                .for_each(|text| reply.bulk(text));
        }
        (b"COMMAND", []) => session.reply().array(0),
        (b"COMMAND", [docs, ..]) if docs.eq_ignore_ascii_case(b"DOCS") => session.reply().map(0),
        (b"CLUSTER", _) => return Err("ERR This instance has cluster support disabled".into()),
        (b"RESET", []) => {
            (session.protocol, session.name, session.transaction) = Default::default();
            session.token.clear();
            session.authenticated = gateway.admits(&[]);
            session.reply().status("RESET");
        }
        (b"QUIT", _) => {
            session.ended = true;
            session.reply().ok();
        }
        (b"PING" | b"ECHO" | b"AUTH" | b"CLIENT" | b"SELECT", _) => {
            return Err(wrong_arguments(name));
        }
        _ => return Err(unknown(name, words.get(0).unwrap_or_default())),
    }
    Ok(())
}

/// Any user name will do. So will any password where no token is set, so that a client can keep
/// the settings it had for Redis.
fn authenticate(session: &mut Session, gateway: &Gateway, token: &[u8]) -> Outcome {
    if !gateway.admits(token) {
        session.shared.metrics.refused(Refusal::Token);
        return Err("WRONGPASS invalid username-password pair: the password is the token".into());
    }
    session.authenticated = true;
    session.token = token.to_vec();
    Ok(())
}

/// `HELLO [2|3 [AUTH user token] [SETNAME name]]`
fn hello(session: &mut Session, gateway: &Gateway, arguments: &[&[u8]]) -> Outcome {
    let (protocol, mut options) = match arguments {
        [] => (session.protocol, arguments),
        [b"2", options @ ..] => (Protocol::Resp2, options),
        [b"3", options @ ..] => (Protocol::Resp3, options),
        _ => return Err("NOPROTO unsupported protocol version".into()),
    };
    while let [option, rest @ ..] = options {
        options = match (Name::new(option).as_bytes(), rest) {
            (b"AUTH", [_, token, rest @ ..]) => {
                authenticate(session, gateway, token).map(|()| rest)?
            }
            (b"SETNAME", [name, rest @ ..]) => set_name(session, name).map(|()| rest)?,
            _ => return Err("ERR Syntax error in HELLO option".into()),
        };
    }
    if !session.authenticated {
        return Err(
            "NOAUTH HELLO must be called with the client already authenticated, or with \
                    AUTH default TOKEN"
                .into(),
        );
    }
    session.protocol = protocol;
    let numbers = [
        ("proto", if protocol == Protocol::Resp3 { 3 } else { 2 }),
        ("id", session.id),
    ];
    let mut reply = session.reply();
    reply.map(7);
    ["server", "redis", "version", REDIS_VERSION]
        .iter()
        .for_each(|text| reply.bulk(text));
    for (name, number) in numbers {
        reply.bulk(name);
        reply.integer(number);
    }
    ["mode", "standalone", "role", "master", "modules"]
        .iter()
        .for_each(|text| reply.bulk(text));
    reply.array(0);
    Ok(())
}

fn client(session: &mut Session, subcommand: &[u8], arguments: &[&[u8]]) -> Outcome {
    match (Name::new(subcommand).as_bytes(), arguments) {
        (b"SETINFO", [_, _]) | (b"NO-EVICT" | b"NO-TOUCH", [_]) => session.reply().ok(),
        (b"SETNAME", [name]) => {
            set_name(session, name)?;
            session.reply().ok();
        }
        (b"GETNAME", []) => session
            .outbox
            .reply(session.protocol)
            .bulk_or_nil(session.name.as_ref()),
        (b"ID", []) => session.outbox.reply(session.protocol).integer(session.id),
        // Saying OK would leave the client with a cache that nothing invalidates.
        (b"TRACKING", _) => {
            return Err("ERR seawall sends no invalidations: turn client-side caching off".into());
        }
        _ => return Err(format!("ERR unknown subcommand {}", quote(subcommand))),
    }
    Ok(())
}

fn set_name(session: &mut Session, name: &[u8]) -> Outcome {
    if name.len() > 256 {
        return Err("ERR a client's name may be at most 256 bytes".into());
    }
    session.name = Some(name.to_vec());
    Ok(())
}

/// Every section at once: clients look for a field, and ignore the rest.
fn info() -> String {
    format!(
        "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\n\
         server_name:seawall\r\nseawall_version:{}\r\n\r\n# Persistence\r\nloading:0\r\n\r\n\
         # Replication\r\nrole:master\r\nconnected_slaves:0\r\n\r\n# Cluster\r\ncluster_enabled:0\r\n",
        env!("CARGO_PKG_VERSION")
    )
}
