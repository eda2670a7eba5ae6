//! Decides whether a request may go any further: its token, its site and its size.

use std::net::IpAddr;

use axum::http::Request;
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use hyper::body::Body;

use super::problem::{Kind, Problem};
use crate::gateway::Gateway;
use crate::limits::HTTP_BODY_BYTES;
use crate::server::Refusal;

pub fn admit(gateway: &Gateway, request: &Request<impl Body>) -> Result<(), (Refusal, Problem)> {
    let (mut host, mut origin, mut site, mut authorization) = (None, None, None, None);
    // One pass is quicker than four look-ups.
    for (name, value) in request.headers() {
        match name {
            name if name == HOST => host = Some(value.as_bytes()),
            name if name == ORIGIN => origin = Some(value.as_bytes()),
            name if name == AUTHORIZATION => authorization = Some(value.as_bytes()),
            name if name.as_str() == "sec-fetch-site" => site = Some(value.as_bytes()),
            _ => {}
        }
    }
    let cross_site = |detail| Err((Refusal::CrossSite, Problem::new(Kind::CrossSite, detail)));

    // Browsers send no Origin for an image or a script, but they do say whose page asked.
    if origin.is_some_and(|origin| !is_own_origin(origin, host))
        || site.is_some_and(|site| site != b"same-origin" && site != b"none")
    {
        return cross_site("pages of other sites may not use the gateway");
    }
    // A site can point its own name at this machine, and so become the same origin. It still
    // has no token; where none is needed, the name gives it away.
    if gateway.config.server.token.is_none() {
        if host.is_some_and(|host| !is_loopback(host)) {
            return cross_site("without a token, Host must be localhost or a loopback address");
        }
    } else if request.uri().path() != "/healthz"
        && !authorization
            .and_then(bearer)
            .is_some_and(|token| gateway.admits(token))
    {
        let detail = "send the gateway's token as Authorization: Bearer TOKEN";
        return Err((Refusal::Token, Problem::new(Kind::Token, detail)));
    }
    if request.body().size_hint().lower() > HTTP_BODY_BYTES as u64 {
        return Err((Refusal::Size, Problem::body_too_large()));
    }
    Ok(())
}

fn bearer(authorization: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = authorization.split_at_checked("Bearer ".len())?;
    scheme
        .eq_ignore_ascii_case(b"Bearer ")
        .then(|| token.trim_ascii())
}

fn is_own_origin(origin: &[u8], host: Option<&[u8]>) -> bool {
    let authority = origin
        .strip_prefix(b"http://")
        .or_else(|| origin.strip_prefix(b"https://"));
    authority
        .zip(host)
        .is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
}

fn is_loopback(host: &[u8]) -> bool {
    let name = match host {
        [b'[', rest @ ..] => rest.split(|&byte| byte == b']').next(),
        _ => host.split(|&byte| byte == b':').next(),
    };
    let name = name
        .and_then(|name| str::from_utf8(name).ok())
        .unwrap_or_default();
    name == "127.0.0.1"
        || name.eq_ignore_ascii_case("localhost")
        || name
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}
