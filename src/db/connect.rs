//! From a database URL to connection options, and from a driver error to a line that is safe to show.

use sqlx::{
    ConnectOptions,
    postgres::{PgConnectOptions, PgSslMode},
};

use crate::{Error, Result, config::Secret, pem};

/// The URL parameters that sqlx understands. It would log any other, value included, and providers add many.
const PARAMETERS: [&str; 12] = [
    "sslmode",
    "sslrootcert",
    "sslcert",
    "sslkey",
    "host",
    "hostaddr",
    "port",
    "dbname",
    "user",
    "password",
    "application_name",
    "options",
];

/// The values of `sslmode`, from the laxest to the strictest.
const MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];
/// libpq's word, in place of a file, for the authorities that sqlx trusts anyway.
const SYSTEM_ROOTS: &str = "system";

/// Connection options for a URL as providers hand it out. Secrets are read anew on each call.
///
/// # Errors
/// When the URL is not valid.
pub fn connect_options(url: &Secret) -> Result<PgConnectOptions> {
    let mut url = url.reveal_url("the database URL (--database-url or DATABASE_URL)", &["postgres", "postgresql"])?;
    let mut pairs: Vec<_> = url.query_pairs().into_owned().filter_map(in_libpq_words).collect();
    let value = |name: &str, variable: &str| {
        let given = pairs.iter().rev().find(|(key, _)| key == name).map(|(_, value)| value.clone());
        given.or_else(|| std::env::var(variable).ok()).filter(|value| !value.is_empty())
    };
    let root = value("sslrootcert", "PGSSLROOTCERT");
    check_files(root.as_deref(), value("sslcert", "PGSSLCERT").as_deref(), value("sslkey", "PGSSLKEY").as_deref())?;
    // Of several ways to say how strict to be, the strictest counts, and sqlx takes the last.
    pairs.sort_by_key(|(key, mode)| {
        (key == "sslmode").then(|| MODES.iter().position(|known| known == mode).unwrap_or(MODES.len()))
    });
    url.query_pairs_mut().clear().extend_pairs(pairs);

    let mut options = PgConnectOptions::from_url(&url).map_err(|_| {
        Error::config("the database URL is not valid: check its `sslmode`, `port` and percent-encoding")
    })?;
    // Whoever names an authority wants it checked, and sqlx checks nothing in these modes. It also trusts the system's
    // authorities beside the named one, so without the host name any public certificate would pass.
    if root.is_some() && matches!(options.get_ssl_mode(), PgSslMode::Allow | PgSslMode::Prefer | PgSslMode::Require) {
        options = options.ssl_mode(PgSslMode::VerifyFull);
    }
    if root.as_deref() == Some(SYSTEM_ROOTS) {
        options = options.ssl_root_cert_from_pem(Vec::new());
    }
    if options.get_application_name().is_none() {
        options = options.application_name("outboxd");
    }
    // PgBouncer refuses `extra_float_digits`, and statements are not logged because they can hold users' text.
    Ok(options.extra_float_digits(None).disable_statement_logging())
}

/// A URL parameter as sqlx knows it, if at all. Other drivers' ways to ask for TLS must not be dropped.
fn in_libpq_words((key, value): (String, String)) -> Option<(String, String)> {
    let (key, value) = match (&*key, &*value) {
        ("ssl", "true" | "1") | ("sslmode", "no-verify") => ("sslmode", "require"),
        ("sslaccept", "strict") => ("sslmode", "verify-full"),
        ("ssl" | "ssl-mode", mode) if MODES.contains(&mode) => ("sslmode", mode),
        other => other,
    };
    PARAMETERS.contains(&key).then(|| (key.to_owned(), value.to_owned()))
}

/// sqlx reads these files only when it connects, and then does not say which is at fault.
fn check_files(root: Option<&str>, cert: Option<&str>, key: Option<&str>) -> Result<()> {
    if cert.is_some() != key.is_some() {
        let fix = "`sslcert` and `sslkey` go together, and the authority's certificate is `sslrootcert`";
        return Err(Error::config("the database URL is not valid").with_remedy(fix));
    }
    // sqlx also takes a file's text in place of its path.
    let is_path = |value: &&str| !value.contains("-----BEGIN");
    for path in root.filter(|root| *root != SYSTEM_ROOTS).into_iter().chain(cert).filter(is_path) {
        pem::certificates(path.as_ref())?;
    }
    key.filter(is_path).map(|path| pem::key(path.as_ref())).transpose().map(drop)
}

impl From<sqlx::Error> for Error {
    /// Keeps PostgreSQL's message but never its `DETAIL`, which quotes rows.
    fn from(error: sqlx::Error) -> Self {
        let Some(server) = error.as_database_error() else {
            return Self::failed(match error {
                sqlx::Error::Io(cause) => format!("the connection to the database failed: {cause}"),
                sqlx::Error::Tls(cause) => {
                    format!("TLS to the database failed: {cause}; check sslmode and sslrootcert")
                }
                other => format!("database: {other}"),
            });
        };
        let (code, message) = (server.code().unwrap_or_default(), server.message());
        Self::failed(match &*code {
            "3F000" | "42P01" | "42883" => format!("database: {message}; install the schema with `outboxd migrate`"),
            "28P01" | "28000" => format!("database: {message}; check the user and password in the database URL"),
            "3D000" => format!("database: {message}; check the name in the database URL"),
            "42501" => format!("database: {message}; grant the role what `outboxd doctor` lists"),
            "25006" => "the database is read-only; point the database URL at the primary".to_owned(),
            // The messages of this class quote the value at fault.
            code if code.starts_with("22") => format!("database: a value is not valid for its type (SQLSTATE {code})"),
            _ => format!("database: {message}"),
        })
    }
}
