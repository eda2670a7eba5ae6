//! The one error type.

use std::{borrow::Cow, fmt, sync::Arc};

/// Any error that a loader or a codec may return.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The result of a seawall call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call has no answer. A missing row is `None`, never an error, and a refusal is an error,
/// never `None`.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: Cow<'static, str>,
    // Shared because one failed load answers every reader that waits on it.
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// What a caller can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The load was refused to protect the origin. Try again later.
    Overloaded,
    /// The loader failed or panicked. Its error is the [`source`](std::error::Error::source).
    Origin,
    /// No answer came within the deadline.
    Timeout,
    /// The [`Seawall`](crate::Seawall) was closed.
    Closed,
    /// A key, a setting or a URL is not acceptable. Trying again will not help.
    Invalid,
    /// An increment may or may not have been applied: sending it again could count it twice. No read
    /// fails in this way.
    Unknown,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            kind,
            message: message.into(),
            source: None,
        }
    }

    pub(crate) fn invalid(message: impl Into<Cow<'static, str>>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    pub(crate) fn overloaded(message: &'static str) -> Self {
        Self::new(ErrorKind::Overloaded, message)
    }

    pub(crate) fn origin(cause: impl Into<BoxError>) -> Self {
        let source = Some(Arc::from(cause.into()));
        Self {
            source,
            ..Self::new(ErrorKind::Origin, "the origin failed")
        }
    }

    pub(crate) fn unknown(cause: impl Into<BoxError>) -> Self {
        Self {
            kind: ErrorKind::Unknown,
            message: "the write may or may not have been applied".into(),
            ..Self::origin(cause)
        }
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the cache is closed")
    }

    /// The category of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
