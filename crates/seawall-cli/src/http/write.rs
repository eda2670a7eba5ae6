//! The routes that write to the database: a row's columns, and counters.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::header::IF_MATCH;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;

use super::problem::{Kind, Problem};
use super::read;
use super::target::{self, Target};
use crate::gateway::Counted;
use crate::server::Shared;

/// `PATCH /v1/CACHE/KEY`
pub async fn patch(
    State(shared): State<Arc<Shared>>,
    target: Target,
    uri: Uri,
    request: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    let (name, key) = (target.served.name.clone(), target.key()?);
    let writer = shared.gateway.load().writer(&name).cloned();
    let writer = writer.ok_or_else(|| {
        Problem::invalid(format_args!(
            "{name} has no `writable` columns in the config"
        ))
    })?;
    refuse_conditions(&uri, &request)?;
    let changes = writer.changes(&target::body(&shared, body).await?);
    let changes = changes.map_err(Problem::invalid)?;
    let absent = Problem::absent(&name, &key);
    // In a task of its own, so that a client that hangs up cannot cut its invalidations short.
    let write = async move {
        let cache = &target.served.cache;
        cache
            .write_through(&key, writer.write(&key, &changes))
            .await
    };
    let written = tokio::spawn(write).await;
    let written = written.map_err(|panic| Problem::new(Kind::Unknown, panic))?;
    let written = written.map_err(|error| Problem::from(&error))?;
    if !written.output {
        return Err(absent);
    }
    Ok(match written.value.ok().and_then(|found| found.value) {
        Some(row) => read::json(row.hash(), row.json().clone().into(), &HeaderMap::new()),
        None => StatusCode::NO_CONTENT.into_response(),
    })
}

/// `POST /v1/COUNTER/KEY`
pub async fn increment(
    State(shared): State<Arc<Shared>>,
    uri: Uri,
    request: HeaderMap,
    body: Body,
) -> Result<Response, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Increment {
        by: i64,
    }
    let name = target::decode(target::segment(&uri, 2))?;
    let gateway = shared.gateway.load_full();
    let counted = gateway.counter(&name);
    let counted = counted.map_err(|why| Problem::new(Kind::UnknownCache, why))?;
    refuse_conditions(&uri, &request)?;
    let increment = match &*target::body(&shared, body).await? {
        [] => Increment { by: 1 },
        body => serde_json::from_slice(body).map_err(|_| {
            Problem::invalid(r#"the body is empty, or JSON with an integer such as {"by": 5}"#)
        })?,
    };
    count(counted, &name, target::segment(&uri, 3), Some(increment.by)).await
}

/// A counter's count, after adding `by` if that is given.
pub async fn count(
    counted: &Counted,
    name: &str,
    key: &str,
    by: Option<i64>,
) -> Result<Response, Problem> {
    let key = counted.column.key(&target::decode(key)?);
    let key = key.map_err(Problem::invalid)?;
    let count = counted.count(&key, by).await;
    let count = count.map_err(|error| Problem::from(&error))?;
    let count = count.ok_or_else(|| Problem::absent(name, &key))?;
    Ok(Json(json!({ "count": count })).into_response())
}

/// To ignore either would write something that the client did not ask for.
fn refuse_conditions(uri: &Uri, request: &HeaderMap) -> Result<(), Problem> {
    match uri.query().is_some() || request.contains_key(IF_MATCH) {
        true => Err(Problem::invalid(
            "a write takes no parameter and no If-Match",
        )),
        false => Ok(()),
    }
}
