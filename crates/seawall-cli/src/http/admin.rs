//! The routes for operators: degrade switches, statistics and the gateway's description.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use seawall::{Mode, Stats};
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

/// `GET /`
pub async fn index(State(shared): State<Arc<Shared>>) -> Json<Value> {
    let caches: Vec<_> = shared
        .gateway
        .load()
        .config
        .caches
        .keys()
        .map(ToString::to_string)
        .collect();
    let see = ["/openapi.json", "/stats", "/metrics"];
    Json(json!({ "seawall": env!("CARGO_PKG_VERSION"), "caches": caches, "see": see }))
}

/// `GET /stats`
pub async fn stats(State(shared): State<Arc<Shared>>) -> Json<Stats> {
    Json(shared.gateway.load().wall.stats())
}

/// `GET /metrics`
pub async fn metrics(State(shared): State<Arc<Shared>>) -> impl IntoResponse {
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
