//! Why there is no connection, in words that are safe to log.

use redis::{ErrorKind, RedisError};
use std::{
    fmt,
    mem::{Discriminant, discriminant},
};

#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// It may pass.
    Unreachable(String),
    /// The server answered, and turned the settings down.
    Rejected(String),
}

impl Failure {
    /// Says which server it was.
    pub fn at(mut self, server: impl fmt::Display) -> Self {
        let (Self::Unreachable(text) | Self::Rejected(text)) = &mut self;
        *text = format!("{server}: {text}");
        self
    }
}

impl From<RedisError> for Failure {
    fn from(error: RedisError) -> Self {
        let text = error.to_string();
        // The server goes on to repeat the command's arguments, and HELLO's include the password.
        if let Some((_, rest)) = text.split_once("unknown command") {
            let command = rest.split(',').next().unwrap_or_default().trim();
            return Self::Rejected(format!(
                "it lacks the command {command}, which seawall needs"
            ));
        }
        let rejected = matches!(error.code(), Some("WRONGPASS" | "NOAUTH" | "NOPERM" | "NOPROTO"))
            || matches!(
                error.kind(),
                ErrorKind::AuthenticationFailed | ErrorKind::InvalidClientConfig | ErrorKind::RESP3NotSupported
            )
            // These come with no code or kind of their own.
            || ["certificate", "DB index", "SELECT is not allowed", "'select' command"]
                .iter()
                .any(|sign| text.contains(sign));
        if rejected {
            Self::Rejected(text)
        } else {
            Self::Unreachable(text)
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Unreachable(text) | Self::Rejected(text)) = self;
        f.write_str(text)
    }
}

/// Keeps a retry loop from logging every attempt, without hiding an outage that turns into a refusal.
#[derive(Default)]
pub(super) struct Complaint(Option<Discriminant<Failure>>);

impl Complaint {
    /// Notes `failure`, and says whether it is worth a log line.
    pub fn is_news(&mut self, failure: &Failure) -> bool {
        let kind = discriminant(failure);
        self.0.replace(kind) != Some(kind)
    }

    /// Notes a success, and says whether it follows a failure.
    pub fn withdraw(&mut self) -> bool {
        self.0.take().is_some()
    }
}
