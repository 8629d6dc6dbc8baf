//! One server, from a URL as redis-cli and redis-py read it.

use percent_encoding::percent_decode_str;
use redis::RedisResult;
use tokio::time::timeout;
use url::{Host, Url};

use super::{
    connection::{Connection, cause},
    settings::Redis,
};
use crate::{
    Error, Result,
    broker::{
        CONNECT_DEADLINE, Tls,
        parameters::Parameters,
        tls::{Connector, UrlTls},
    },
    secret::Secret,
};

/// Parameters that tune redis-py, and choose neither a server, a database nor a level of security.
const TUNING: [&str; 18] = [
    "client_name",
    "decode_responses",
    "encoding",
    "encoding_errors",
    "health_check_interval",
    "legacy_responses",
    "lib_name",
    "lib_version",
    "max_connections",
    "protocol",
    "retry_on_error",
    "retry_on_timeout",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_read_size",
    "socket_timeout",
    "timeout",
];
const UNSUPPORTED: [&str; 8] = [
    "host",
    "ssl_ca_data",
    "ssl_exclude_verify_flags",
    "ssl_include_verify_flags",
    "ssl_ocsp_expected_cert",
    "ssl_validate_ocsp",
    "ssl_validate_ocsp_stapled",
    "ssl",
];
const YES_OR_NO: [(&str, bool); 6] =
    [("true", true), ("yes", true), ("1", true), ("false", false), ("no", false), ("0", false)];

/// A host and a port.
pub(super) type Address = (String, u16);

/// One server, with the login and the certificates as they were when it was read from the settings.
#[derive(Clone)]
pub(super) struct Server {
    pub address: Address,
    user: Option<String>,
    password: Option<String>,
    database: u32,
    tls: Option<Connector>,
}

impl Server {
    /// The server of a destination's `url`.
    pub fn of(redis: &Redis) -> Result<Self> {
        Self::read(&redis.url, "the Redis URL", &redis.tls)
    }

    /// Secrets are read anew on each call. `what` names the setting in messages.
    pub fn read(url: &Secret, what: &str, tls: &Tls) -> Result<Self> {
        let url = url.reveal_url(what, &["redis", "rediss", "valkey", "valkeys"])?;
        let is_secure = matches!(url.scheme(), "rediss" | "valkeys");
        let mut parameters = Parameters::of(&url, what)?;
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(parameters.invalid("it needs a host")),
        };
        let port = number(&mut parameters, "port", url.port().map(|port| port.to_string()))?.unwrap_or(6379);
        let path = Some(url.path().trim_matches('/').to_owned()).filter(|path| !path.is_empty());
        let database = number(&mut parameters, "db", path)?.unwrap_or(0);
        let (user, password) = login(&url, &mut parameters)?;
        let url_tls = tls_of(&mut parameters, is_secure)?;
        parameters.finish(&TUNING, &UNSUPPORTED)?;
        Ok(Self { address: (host, port), user, password, database, tls: Connector::new(is_secure, tls, url_tls)? })
    }

    /// Another server, with the same login and certificates.
    pub fn at(&self, address: Address) -> Self {
        Self { address, ..self.clone() }
    }

    pub async fn open(&self) -> Result<Connection> {
        let opening = async {
            let connection = Connection::open(&self.address.0, self.address.1, self.tls.as_ref()).await?;
            self.log_in(&connection).await?;
            if self.database != 0 {
                connection.run::<()>(&["SELECT", &self.database.to_string()]).await?;
            }
            // A server may be silent, or refuse the client's certificate, only once it is spoken to.
            match connection.run::<()>(&["PING"]).await {
                Err(error) if error.code().is_none() => Err(error),
                _ => Ok(connection),
            }
        };
        let opened = timeout(CONNECT_DEADLINE, opening).await.map_err(|_| self.unreachable("no answer in time"))?;
        opened.map_err(|error| self.unreachable(error))
    }

    async fn log_in(&self, connection: &Connection) -> RedisResult<()> {
        match (&self.user, &self.password) {
            (Some(user), Some(password)) => connection.run(&["AUTH", user, password]).await,
            (None, Some(password)) => connection.run(&["AUTH", password]).await,
            // `redis://WORD@HOST` is a password to redis-cli, and a user with no password to redis-py.
            (Some(word), None) => match connection.run(&["AUTH", word]).await {
                Err(error) if error.code().is_some() => connection.run(&["AUTH", word, ""]).await,
                reply => reply,
            },
            (None, None) => Ok(()),
        }
    }

    pub fn unreachable(&self, error: impl std::fmt::Display) -> Error {
        Error::failed(format!("cannot connect to Redis at {self}: {}", cause(error)))
            .with_remedy("check the URL, its login and the server")
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.address.0, self.address.1)
    }
}

/// What may be given both in its own place in the URL and as a parameter. The clients disagree on which one wins.
fn either(parameters: &mut Parameters, name: &str, in_place: Option<String>) -> Result<Option<String>> {
    match (parameters.take(name), in_place) {
        (Some(one), Some(other)) if one != other => {
            Err(parameters.invalid(&format!("`{name}` contradicts the rest of it")).with_remedy("remove one"))
        }
        (one, other) => Ok(one.or(other)),
    }
}

fn number<T: std::str::FromStr>(
    parameters: &mut Parameters,
    name: &str,
    in_place: Option<String>,
) -> Result<Option<T>> {
    let number = either(parameters, name, in_place)?.map(|text| text.parse()).transpose();
    number.map_err(|_| parameters.invalid(&format!("its `{name}` is not a valid number")))
}

fn login(url: &Url, parameters: &mut Parameters) -> Result<(Option<String>, Option<String>)> {
    let mut part = |name: &str, encoded: &str| {
        let text =
            percent_decode_str(encoded).decode_utf8().map_err(|_| parameters.invalid("its login is not UTF-8"))?;
        either(parameters, name, Some(text.into_owned()).filter(|text| !text.is_empty()))
    };
    Ok((part("username", url.username())?, part("password", url.password().unwrap_or_default())?))
}

fn tls_of(parameters: &mut Parameters, is_secure: bool) -> Result<UrlTls> {
    let mut tls = UrlTls::default();
    tls.files.ca_file = parameters.take("ssl_ca_certs").map(Into::into);
    tls.files.cert_file = parameters.take("ssl_certfile").map(Into::into);
    tls.files.key_file = parameters.take("ssl_keyfile").map(Into::into);
    tls.ca_folder = parameters.take("ssl_ca_path");
    tls.key_password = parameters.take("ssl_password");
    tls.ciphers = parameters.take("ssl_ciphers");
    // Python's numbers for TLS 1.2 and 1.3.
    let needs_tls_1_3 = parameters.choice("ssl_min_version", &[("771", false), ("772", true)])?;
    let checks_name = parameters.choice("ssl_check_hostname", &YES_OR_NO)?;
    // The longer words are Celery's. To a client, `optional` is the same as `required`.
    let words = [("required", true), ("optional", true), ("none", false)];
    let longer = [("CERT_REQUIRED", true), ("CERT_OPTIONAL", true), ("CERT_NONE", false)];
    let verifies = parameters.choice("ssl_cert_reqs", &[words, longer].concat())?;
    if !is_secure && [needs_tls_1_3, checks_name, verifies].iter().any(Option::is_some) {
        return Err(parameters.invalid("it has TLS parameters, but is plain text").with_remedy("use rediss://"));
    }
    tls.needs_tls_1_3 = needs_tls_1_3 == Some(true);
    tls.any_name = checks_name == Some(false);
    tls.any_certificate = verifies == Some(false);
    Ok(tls)
}
