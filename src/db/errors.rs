//! From what the server or the driver says to an error that is safe to show.

use std::{io, time::Duration};

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorResponseBody;
use sqlx::postgres::PgDatabaseError;

use crate::{Error, ErrorKind};

/// The SQLSTATE with which the installed functions turn away a build that they do not belong to.
const OTHER_BUILD: &str = "OX001";
const READ_ONLY: &str = "25006";

/// Why a call, or an attempt to connect, failed.
pub(super) enum Failure {
    Server(ServerError),
    Io(io::Error),
    Other(Error),
}

/// An error from PostgreSQL, without its `DETAIL`, which quotes rows.
#[derive(Clone, Default)]
pub(super) struct ServerError {
    /// The SQLSTATE.
    pub code: String,
    pub message: String,
    hint: Option<String>,
    /// Whether the server closes the connection after it.
    pub is_fatal: bool,
}

impl Failure {
    pub fn code(&self) -> Option<&str> {
        if let Self::Server(error) = self { Some(&error.code) } else { None }
    }

    /// A serialization failure, a deadlock, or a lock not available in time: running the statement again is the cure.
    pub fn is_contention(&self) -> bool {
        matches!(self.code(), Some("40001" | "40P01" | "55P03"))
    }

    /// The server closed an idle connection just as the call was sent, so the call has not run.
    pub fn is_idle_timeout(&self) -> bool {
        self.code() == Some("57P05")
    }

    /// Whether other connections to the same server are likely to fail too.
    pub fn condemns_the_server(&self) -> bool {
        match self {
            Self::Server(error) => error.is_fatal || error.code == READ_ONLY,
            Self::Io(_) | Self::Other(_) => true,
        }
    }
}

impl ServerError {
    pub fn read(body: &ErrorResponseBody) -> io::Result<Self> {
        let (mut error, mut fields) = (Self::default(), body.fields());
        while let Some(field) = fields.next()? {
            let value = String::from_utf8_lossy(field.value_bytes()).into_owned();
            match field.type_() {
                b'C' => error.code = value,
                b'M' => error.message = value,
                b'H' => error.hint = Some(value),
                // Only the second is never translated, and poolers send only the first.
                b'S' | b'V' => error.is_fatal |= matches!(&*value, "FATAL" | "PANIC"),
                _ => {}
            }
        }
        Ok(error)
    }
}

pub(super) fn silent(deadline: Duration) -> Error {
    Error::failed(format!("the database did not answer within {} s", deadline.as_secs()))
}

pub(super) fn unknown_shape() -> Error {
    Error::failed("the database gave an answer of an unknown shape").with_remedy("run `outboxd migrate`")
}

impl From<ServerError> for Error {
    fn from(ServerError { code, message, hint, .. }: ServerError) -> Self {
        let cause = format!("database: {message}");
        match &*code {
            OTHER_BUILD => hint.into_iter().fold(Self::new(ErrorKind::Schema, message), Self::with_remedy),
            "3F000" | "42P01" | "42883" => {
                Self::new(ErrorKind::Schema, cause).with_remedy("install the schema with `outboxd migrate`")
            }
            "28P01" | "28000" => Self::failed(cause).with_remedy("check the user and password in the database URL"),
            "3D000" => Self::failed(cause).with_remedy("check the name in the database URL"),
            "42501" => Self::failed(cause).with_remedy("grant the role what `outboxd doctor` lists"),
            READ_ONLY => Self::failed("the database is read-only").with_remedy("point the database URL at the primary"),
            // The messages of this class quote the value at fault.
            code if code.starts_with("22") => {
                Self::failed(format!("database: a value is not valid for its type (SQLSTATE {code})"))
            }
            _ => Self::failed(cause),
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Server(error) => error.into(),
            Failure::Io(cause) => Self::failed(format!("the connection to the database failed: {cause}")),
            Failure::Other(error) => error,
        }
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::Database(error) => Self::from(ServerError {
                code: error.code().unwrap_or_default().into_owned(),
                message: error.message().to_owned(),
                hint: error.try_downcast_ref().and_then(PgDatabaseError::hint).map(str::to_owned),
                is_fatal: false,
            }),
            sqlx::Error::Io(cause) => Failure::Io(cause).into(),
            sqlx::Error::Tls(cause) => Self::failed(format!("TLS to the database failed: {cause}"))
                .with_remedy("check sslmode and sslrootcert"),
            sqlx::Error::PoolTimedOut => Self::failed("no database connection came free in time")
                .with_remedy("check the server and the size of the pool"),
            other => Self::failed(format!("database: {other}")),
        }
    }
}

impl From<ServerError> for Failure {
    fn from(error: ServerError) -> Self {
        Self::Server(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_that_is_missing_or_another_builds_has_a_kind_of_its_own() {
        let error =
            |code: &str| Error::from(ServerError { code: code.into(), message: "why".into(), ..Default::default() });
        assert_eq!(["3F000", "42P01", "42883", "OX001"].map(|code| error(code).kind()), [ErrorKind::Schema; 4]);
        assert_eq!(error("OX001").to_string(), "why");
        assert_eq!(error("42501").kind(), ErrorKind::Failed);
    }
}
