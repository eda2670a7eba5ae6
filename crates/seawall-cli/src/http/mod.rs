//! HTTP: the routes, and the way a request takes to them.

mod admin;
mod connection;
mod dashboard;
mod guard;
mod invalidate;
mod pieces;
mod problem;
mod read;
mod target;
mod write;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{Method, Request};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;

use crate::server::Shared;
pub use connection::serve;
use problem::{Kind, Problem};

pub type Routes = TowerToHyperService<Router>;

/// Each is described in `openapi.json`, which a test holds to this list.
pub fn routes(shared: &Arc<Shared>, more: Router) -> Routes {
    let router = Router::new()
        .route("/v1/{cache}", get(read::many).delete(invalidate::many))
        .route("/v1/{cache}/{key}", get(read::routed).delete(invalidate::one).patch(write::patch).post(write::increment))
        .route("/v1/{cache}/{key}/hold", post(invalidate::hold).delete(invalidate::one))
        .route("/v1/{cache}/{key}/expire", post(invalidate::expire))
        .route("/admin/{cache}/tags/{tag}", delete(invalidate::tag))
        .route("/admin/{cache}/hot-keys", get(admin::hot_keys))
        .route("/admin/{cache}/record", get(admin::record))
        .route("/admin/{cache}/clear", post(invalidate::clear))
        .route("/admin/{cache}/mode", get(admin::mode).put(admin::set_mode))
        .route("/stats", get(admin::stats))
        .route("/metrics", get(admin::metrics))
        .route("/healthz", get(admin::health))
        .route("/healthz/feed", get(admin::feed_health))
        .route("/openapi.json", get(admin::openapi))
        .fallback(async || Problem::new(Kind::UnknownRoute, "rows are at /v1/CACHE/KEY, with any / in the key as %2F; /openapi.json lists every route"))
        .method_not_allowed_fallback(async || Problem::new(Kind::Method, "the Allow header lists this route's methods"));
    TowerToHyperService::new(router.with_state(shared.clone()).merge(more))
}

/// What a client is told when there is no room for it.
pub fn full() -> Vec<u8> {
    let body = Problem::new(Kind::Overloaded, "the gateway has too many connections").json();
    let head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/problem+json\r\n\
                retry-after: 1\r\nconnection: close";
    format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into()
}

/// The answer, or the guard's refusal.
async fn answer(
    shared: &Shared,
    routes: &Routes,
    request: Request<Incoming>,
) -> Result<Response, Problem> {
    let row = target::row_path(request.uri().path());
    if row.is_none()
        && let Some(file) = dashboard::file(&request)
    {
        return Ok(file);
    }
    let gateway = shared.gateway.load();
    guard::admit(&gateway, &request).map_err(|(refusal, problem)| {
        shared.metrics.refused(refusal);
        problem
    })?;
    // Nearly every request reads one row, and routing it would cost more than the read.
    if request.method() == Method::GET
        && let Some((cache, key)) = row
    {
        return Ok(read::one(&gateway, cache, key, request.headers())
            .await
            .into_response());
    }
    drop(gateway);
    let Ok(response) = Box::pin(routes.call(request.map(Body::new))).await;
    Ok(response)
}
