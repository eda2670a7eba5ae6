//! Errors as RFC 9457 problem details.

use std::fmt::Display;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use seawall::ErrorKind;
use serde::Serialize;

use crate::gateway::{Setback, explain};
use crate::limits::HTTP_BODY_BYTES;

/// The `kind` member: finer than the status, so that a missing row and a mistyped URL differ.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Absent,
    UnknownCache,
    UnknownRoute,
    Invalid,
    Token,
    CrossSite,
    Method,
    Slow,
    TooLarge,
    Overloaded,
    Origin,
    Timeout,
    Rejected,
    Unknown,
}

impl Kind {
    fn status(self) -> StatusCode {
        match self {
            Self::Absent | Self::UnknownCache | Self::UnknownRoute => StatusCode::NOT_FOUND,
            Self::Invalid => StatusCode::BAD_REQUEST,
            Self::Token => StatusCode::UNAUTHORIZED,
            Self::CrossSite => StatusCode::FORBIDDEN,
            Self::Method => StatusCode::METHOD_NOT_ALLOWED,
            Self::Slow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Overloaded => StatusCode::SERVICE_UNAVAILABLE,
            Self::Origin => StatusCode::BAD_GATEWAY,
            Self::Timeout | Self::Unknown => StatusCode::GATEWAY_TIMEOUT,
            Self::Rejected => StatusCode::UNPROCESSABLE_ENTITY,
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Problem {
    kind: Kind,
    detail: String,
}

impl Problem {
    pub fn new(kind: Kind, detail: impl Display) -> Self {
        Self {
            kind,
            detail: detail.to_string(),
        }
    }

    pub fn invalid(detail: impl Display) -> Self {
        Self::new(Kind::Invalid, detail)
    }

    pub fn absent(name: &str, key: impl Display) -> Self {
        Self::new(Kind::Absent, format_args!("{name} has no key {key}"))
    }

    pub fn body_too_large() -> Self {
        Self::new(
            Kind::TooLarge,
            format_args!("a body may be at most {HTTP_BODY_BYTES} bytes"),
        )
    }

    pub fn json(&self) -> String {
        self.json_with(())
    }

    /// With the fields of `members` beside the standard ones.
    pub fn json_with(&self, members: impl Serialize) -> String {
        #[derive(Serialize)]
        struct Body<'a, T> {
            r#type: &'a str,
            title: Option<&'a str>,
            status: u16,
            #[serde(flatten)]
            problem: &'a Problem,
            #[serde(flatten)]
            members: T,
        }
        let status = self.kind.status();
        let (title, status) = (status.canonical_reason(), status.as_u16());
        serde_json::to_string(&Body {
            r#type: "about:blank",
            title,
            status,
            problem: self,
            members,
        })
        .expect("the members have text for names")
    }

    /// This problem's status and headers, around `body`.
    pub fn respond(&self, body: axum::body::Body) -> Response {
        let content_type = [(
            CONTENT_TYPE,
            HeaderValue::from_static("application/problem+json"),
        )];
        let advice = match self.kind {
            Kind::Overloaded => Some([(RETRY_AFTER, "1")]),
            Kind::Token => Some([(WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (self.kind.status(), content_type, advice, body).into_response()
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        self.respond(self.json().into())
    }
}

impl From<&seawall::Error> for Problem {
    fn from(error: &seawall::Error) -> Self {
        let kind = match (Setback::of(error), error.kind()) {
            (Some(Setback::Rejected), _) => Kind::Rejected,
            (Some(Setback::Unknown), _) => Kind::Unknown,
            (_, ErrorKind::Origin) => Kind::Origin,
            (_, ErrorKind::Timeout) => Kind::Timeout,
            (_, ErrorKind::Invalid) => Kind::Invalid,
            _ => Kind::Overloaded,
        };
        Self::new(kind, explain(error))
    }
}
