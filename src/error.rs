//! The crate's error type. The reason why a delivery failed is such an error too.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// A failure, with its cause and, where one is known, its remedy. It never holds a payload or a credential.
///
/// It prints as one line, and is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Arc<Fields>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Fields {
    kind: ErrorKind,
    cause: String,
    remedy: Option<String>,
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
        Self(Arc::new(Fields { kind, cause: cause.to_string(), remedy: None }))
    }

    pub(crate) fn config(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Config, cause)
    }

    pub(crate) fn failed(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Failed, cause)
    }

    pub(crate) fn with_remedy(mut self, remedy: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.0).remedy = Some(remedy.to_string());
        self
    }

    /// Says what the error is about, before its cause.
    pub(crate) fn about(mut self, subject: impl fmt::Display) -> Self {
        Arc::make_mut(&mut self.0).cause.insert_str(0, &format!("{subject}: "));
        self
    }

    /// Whether trying again can help.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// What went wrong.
    pub fn cause(&self) -> &str {
        &self.0.cause
    }

    /// What to do about it.
    pub fn remedy(&self) -> Option<&str> {
        self.0.remedy.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause)?;
        self.0.remedy.iter().try_for_each(|remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for Error {}
