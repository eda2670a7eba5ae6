//! The routes for operators: degrade switches, statistics and the gateway's description.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use seawall::{Mode, Source};
use serde::Deserialize;
use serde_json::{Value, json};

use super::invalidate::status;
use super::problem::Problem;
use super::target::{self, Target};
use crate::server::Shared;

/// `GET /admin/CACHE/mode`
pub async fn mode(target: Target) -> Json<Value> {
    Json(json!({ "mode": target.served.cache.mode() }))
}

/// `PUT /admin/CACHE/mode`
pub async fn set_mode(
    State(shared): State<Arc<Shared>>,
    target: Target,
    body: Body,
) -> Result<StatusCode, Problem> {
    #[derive(Deserialize)]
    struct Switch {
        mode: String,
    }
    let switch: Switch = serde_json::from_slice(&target::body(&shared, body).await?)
        .map_err(|_| Problem::invalid(r#"the body is JSON such as {"mode": "cache-only"}"#))?;
    let mode: Mode = switch.mode.parse().map_err(Problem::invalid)?;
    tracing::info!("setting the mode of {} to {mode}", target.served.name);
    Ok(status(target.served.cache.set_mode(mode).await))
}

/// `GET /admin/CACHE/hot-keys`
pub async fn hot_keys(target: Target) -> Json<Value> {
    let cache = &target.served.cache;
    let fleet = cache.fleet_hot_keys().await.ok();
    Json(json!({ "process": cache.stats().hot_keys, "fleet": fleet }))
}

/// `GET /admin/CACHE/record?key=KEY`: what is cached, without loading it. The key is no part of
/// the path because a browser would resolve a key such as `..`.
pub async fn record(target: Target) -> Result<Json<Value>, Problem> {
    let [spelling] = <[String; 1]>::try_from(target.parameter("key")?)
        .map_err(|_| Problem::invalid("name one key, as in ?key=1"))?;
    let key = target.served.key(&spelling).map_err(Problem::invalid)?;
    let record = target.served.cache.peek(&key).await.map(|found| {
        json!({
            "source": if found.source == Source::Local { "local" } else { "redis" },
            "age": found.age.as_secs_f64(),
            "fresh_for": found.fresh_for.as_secs_f64(),
            // As text, so that no reader rounds its integers.
            "value": found.value.as_ref().map(|row| String::from_utf8_lossy(row.json())),
        })
    });
    Ok(Json(json!({ "record": record })))
}

/// `GET /stats`
pub async fn stats(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let servers = shared.metrics.servers.sample().await;
    let gateway = shared.gateway.load();
    let mut stats = json!(gateway.wall.stats());
    stats["uses_redis"] = gateway.config.redis.is_some().into();
    let summary = |feed: seawall_feed::Status| {
        let lag = feed.lag.as_secs_f64();
        json!({ "lag": lag, "stalled": feed.stalled })
    };
    stats["feed"] = feed(&shared).map(summary).into();
    stats["servers"] = json!(servers);
    stats["version"] = env!("CARGO_PKG_VERSION").into();
    stats["demo"] = shared.demo.into();
    Json(stats)
}

/// `GET /metrics`
pub async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
    shared.metrics.servers.sample().await;
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, format)], shared.metrics.text(feed(&shared)))
}

fn feed(shared: &Shared) -> Option<seawall_feed::Status> {
    shared
        .gateway
        .load()
        .feed
        .as_ref()
        .map(|feed| feed.status())
}

/// `GET /healthz`. A stalled feed is stalled for every gateway, so it must take none out of service.
pub async fn health(State(shared): State<Arc<Shared>>) -> String {
    let Some(feed) = feed(&shared) else {
        return "ok\n".into();
    };
    let state = feed.stalled.map_or("following", |_| "stalled");
    format!("ok\nfeed: {state}, lag {:.1}s\n", feed.lag.as_secs_f64())
}

/// `GET /healthz/feed`
pub async fn feed_health(State(shared): State<Arc<Shared>>) -> (StatusCode, String) {
    match feed(&shared).and_then(|feed| feed.stalled) {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("stalled: {why}\n")),
        None => (StatusCode::OK, "ok\n".into()),
    }
}

/// `GET /openapi.json`
pub async fn openapi() -> impl IntoResponse {
    (
        [(CONTENT_TYPE, "application/json")],
        include_str!("openapi.json"),
    )
}
