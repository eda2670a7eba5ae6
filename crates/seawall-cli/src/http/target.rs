//! Reads from a request which cache and keys it is about.

use std::borrow::Cow;
use std::sync::Arc;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use percent_encoding::percent_decode_str;
use seawall_sql::RowKey;
use tokio::time::timeout;

use super::problem::{Kind, Problem};
use crate::gateway::{Gateway, Served};
use crate::limits::{HTTP_BATCH_KEYS, HTTP_BODY_BYTES};
use crate::server::Shared;

/// The cache that a path names in its second segment, and the rest of the URL.
pub struct Target {
    pub served: Arc<Served>,
    uri: Uri,
}

impl FromRequestParts<Arc<Shared>> for Target {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Result<Self, Problem> {
        let served = cache(&shared.gateway.load(), segment(&parts.uri, 2))?.clone();
        Ok(Self {
            served,
            uri: parts.uri.clone(),
        })
    }
}

impl Target {
    /// The key in the path's third segment.
    pub fn key(&self) -> Result<RowKey, Problem> {
        key(&self.served, segment(&self.uri, 3))
    }

    /// The tag in the path's fourth segment, spelled as it is in keys.
    pub fn tag(&self) -> Result<String, Problem> {
        let Served { config, source, .. } = &*self.served;
        let place = config
            .tag_place()
            .ok_or_else(|| Problem::invalid("this cache's config sets no `tag`"))?;
        let text = decode(segment(&self.uri, 4))?;
        source
            .canonical_part(place, &text)
            .map(String::from)
            .map_err(Problem::invalid)
    }

    /// The values of the one parameter that a route takes. Any other is a mistake: ignoring a
    /// misspelt `key` would lose an invalidation.
    pub fn parameter(&self, name: &str) -> Result<Vec<String>, Problem> {
        let pairs = self
            .uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty());
        let value = |pair: &str| match pair.split_once('=') {
            Some((given, value)) if given == name => Ok(decode(&value.replace('+', " "))?.into()),
            _ => Err(Problem::invalid(format_args!(
                "the only parameter here is {name}=..."
            ))),
        };
        pairs.map(value).collect()
    }

    /// The `key` parameters, as they were spelled.
    pub fn keys(&self) -> Result<Vec<String>, Problem> {
        let keys = self.parameter("key")?;
        match keys.len() {
            0 => Err(Problem::invalid("name the keys, as in ?key=1&key=2")),
            1..=HTTP_BATCH_KEYS => Ok(keys),
            _ => Err(Problem::invalid(format_args!(
                "a request may name at most {HTTP_BATCH_KEYS} keys"
            ))),
        }
    }
}

pub fn segment(uri: &Uri, index: usize) -> &str {
    uri.path().split('/').nth(index).unwrap_or_default()
}

/// The two segments of `/v1/CACHE/KEY`, still encoded.
pub fn row_path(path: &str) -> Option<(&str, &str)> {
    let segments = path.strip_prefix("/v1/")?.split_once('/');
    segments.filter(|(_, key)| !key.is_empty() && !key.contains('/'))
}

pub fn cache<'a>(gateway: &'a Gateway, segment: &str) -> Result<&'a Arc<Served>, Problem> {
    gateway
        .cache(&decode(segment)?)
        .map_err(|detail| Problem::new(Kind::UnknownCache, detail))
}

pub fn key(served: &Served, segment: &str) -> Result<RowKey, Problem> {
    served.key(&decode(segment)?).map_err(Problem::invalid)
}

pub fn decode(text: &str) -> Result<Cow<'_, str>, Problem> {
    percent_decode_str(text)
        .decode_utf8()
        .map_err(|_| Problem::invalid("the URL is not UTF-8"))
}

/// A request's body, within the limits of size and time.
pub async fn body(shared: &Shared, body: Body) -> Result<Bytes, Problem> {
    let patience = shared.gateway.load().config.server.client_timeout.0;
    match timeout(patience, to_bytes(body, HTTP_BODY_BYTES)).await {
        Ok(read) => read.map_err(|_| Problem::body_too_large()),
        Err(_) => Err(Problem::new(
            Kind::Slow,
            format_args!("the body took over {patience:?}"),
        )),
    }
}
