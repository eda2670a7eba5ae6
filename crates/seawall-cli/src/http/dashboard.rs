//! The dashboard's files. They hold no data, so they are served without the token.

use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{Method, Request};
use axum::response::{IntoResponse, Response};

/// Nothing from elsewhere, nothing inline, no frame around it, and no text turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => {
        &[
            ("/", include_str!("dashboard/index.html")),
            $((concat!("/dashboard/", $name), include_str!(concat!("dashboard/", $name)))),*
        ]
    };
}

#[rustfmt::skip]
const FILES: &[(&str, &str)] = files![
    "icon.svg", "style.css",
    "api.js", "chart.js", "charts.js", "demo.js", "dom.js", "format.js", "lookup.js", "main.js",
    "notices.js", "rates.js", "tables.js"
];

/// The file that `request` asks for, if it asks for one.
pub fn file<B>(request: &Request<B>) -> Option<Response> {
    let (path, text) = FILES
        .iter()
        .find(|(path, _)| *path == request.uri().path())
        .filter(|_| matches!(*request.method(), Method::GET | Method::HEAD))?;
    let content_type = match path.rsplit_once('.') {
        Some((_, "js")) => "text/javascript; charset=utf-8",
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (CONTENT_TYPE, content_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Some((headers, *text).into_response())
}
