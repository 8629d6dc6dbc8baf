//! The crate's error type. The reason why a delivery failed is such an error too.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// A failure, with its cause and, where one is known, its remedy. It never holds a payload or a credential.
///
/// It prints as one line, and is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    cause: Arc<str>,
    remedy: Option<Arc<str>>,
}

/// Whether trying again can help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration or the arguments are wrong, so trying again cannot help.
    Config,
    /// The installed schema is not the one that this release works with.
    Schema,
    /// The operation failed, and may succeed once the cause is gone.
    Failed,
}

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(kind: ErrorKind, cause: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string().into(), remedy: None }
    }

    pub(crate) fn config(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, cause)
    }

    pub(crate) fn failed(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, cause)
    }

    pub(crate) fn with_remedy(self, remedy: impl fmt::Display) -> Self {
        Self { remedy: Some(remedy.to_string().into()), ..self }
    }

    /// Says what the error is about, before its cause.
    pub(crate) fn about(self, subject: impl fmt::Display) -> Self {
        Self { cause: format!("{subject}: {}", self.cause).into(), ..self }
    }

    /// Whether trying again can help.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What went wrong.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for Error {}
