//! What the connection parameters mean.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv6Addr},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{files, invalid_url, login::Requirements, parameters::Parameters, tls::Tls};
use crate::{Error, Result, secret::Secret};

const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Where the builds of libpq look for a local server.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Everything that it takes to connect.
pub(in crate::db) struct Settings {
    pub(super) hosts: Vec<Host>,
    /// All the hosts are tried for the first kind, and only then for the next.
    pub(super) server_kinds: &'static [ServerKind],
    pub(super) connect_timeout: Duration,
    pub(super) tls: Tls,
    pub(super) requirements: Requirements,
    pub(super) user: String,
    pub password: Option<String>,
    password_file: Option<PathBuf>,
    pub database: String,
    pub application_name: String,
    /// The other parameters of the start-up message.
    session: BTreeMap<String, String>,
}

pub(super) struct Host {
    /// A name, an IP address, or the folder of a Unix socket.
    pub name: String,
    /// Where to connect to, in place of looking up the name.
    pub address: Option<IpAddr>,
    pub port: u16,
}

/// What `target_session_attrs` can ask for.
#[derive(Clone, Copy)]
pub(super) enum ServerKind {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

impl Settings {
    /// Reads the URL, and the secrets and certificates that it refers to.
    pub fn read(url: &Secret) -> Result<Self> {
        use ServerKind::{Any, Primary, ReadOnly, ReadWrite, Standby};
        let parameters = Parameters::gather(&url.reveal_url_text()?)?;
        refuse_unsupported(&parameters)?;
        let text = |name| parameters.get(name).map(str::to_owned);
        let kinds: [(_, &[_]); 7] = [
            ("any", &[Any]),
            ("read-write", &[ReadWrite]),
            ("read-only", &[ReadOnly]),
            ("primary", &[Primary]),
            ("standby", &[Standby]),
            ("prefer-standby", &[Standby, Any]),
            ("prefer-primary", &[Primary, Any]),
        ];
        let user = text("user").or_else(|| whoami::username().ok()).ok_or_else(|| invalid_url("it names no user"))?;
        let session = [("client_encoding", "UTF8"), ("DateStyle", "ISO, MDY"), ("TimeZone", "UTC")];
        let session = session.into_iter().chain(parameters.get("options").map(|options| ("options", options)));
        Ok(Self {
            hosts: hosts(&parameters)?,
            server_kinds: parameters.choice("target_session_attrs", &kinds)?.unwrap_or(&[Any]),
            connect_timeout: connect_timeout(&parameters)?,
            tls: Tls::new(&parameters)?,
            requirements: Requirements::new(&parameters)?,
            password: text("password"),
            password_file: text("passfile").map(PathBuf::from).or_else(|| files::in_home(".pgpass")),
            database: text("dbname").unwrap_or_else(|| user.clone()),
            application_name: text("application_name").unwrap_or_else(|| "outboxd".to_owned()),
            session: session.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            user,
        })
    }

    /// Like [`read`](Self::read), for a URL that was valid before. A file that is missing now may be in the middle
    /// of a rotation, so that is no mistake in the configuration.
    pub fn read_again(url: &Secret) -> Result<Self> {
        Self::read(url)
            .map_err(|error| error.remedy().into_iter().fold(Error::failed(error.cause()), Error::with_remedy))
    }

    /// Applies a parameter that a sqlx pool has put in its start-up message.
    pub fn set_startup_parameter(&mut self, name: &str, value: &str) {
        match name {
            "user" => self.user = value.to_owned(),
            "database" => self.database = value.to_owned(),
            "application_name" => self.application_name = value.to_owned(),
            "options" => self.session.entry(name.to_owned()).or_default().extend([" ", value]),
            _ => drop(self.session.insert(name.to_owned(), value.to_owned())),
        }
    }

    pub(super) fn startup_parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let named = [("user", &self.user), ("database", &self.database), ("application_name", &self.application_name)];
        let session = self.session.iter().map(|(name, value)| (name.as_str(), value));
        named.into_iter().chain(session).map(|(name, value)| (name, value.as_str()))
    }

    pub(super) fn password_for(&self, host: &Host) -> Result<String> {
        let name = if SOCKET_FOLDERS.contains(&&*host.name) { "localhost" } else { &host.name };
        let password = match (&self.password, &self.password_file) {
            (None, Some(file)) => files::password(file, [name, &host.port.to_string(), &self.database, &self.user])?,
            (password, _) => password.clone(),
        };
        password.ok_or_else(|| {
            Error::failed("the server asks for a password").with_remedy("put one in the database URL or in PGPASSWORD")
        })
    }
}

fn refuse_unsupported(parameters: &Parameters) -> Result<()> {
    if parameters.choice("gssencmode", &[("disable", false), ("allow", false), ("prefer", false), ("require", true)])?
        == Some(true)
    {
        return Err(invalid_url("`gssencmode=require` is not supported").with_remedy("use TLS, with sslmode"));
    }
    if parameters.get("requirepeer").is_some() {
        return Err(invalid_url("`requirepeer` is not supported")
            .with_remedy("keep the socket in a folder that only the server can write to, and remove it"));
    }
    Ok(())
}

fn hosts(parameters: &Parameters) -> Result<Vec<Host>> {
    let list = |name| parameters.get(name).map(|list| list.split(',').map(str::trim).collect()).unwrap_or_default();
    let (names, addresses, ports): (Vec<_>, Vec<_>, Vec<_>) = (list("host"), list("hostaddr"), list("port"));
    let count = names.len().max(addresses.len()).max(1);
    if [names.len(), addresses.len()].iter().any(|given| ![0, count].contains(given))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(invalid_url("its lists of `host`, `hostaddr` and `port` differ in length"));
    }
    let mut hosts = Vec::new();
    for index in 0..count {
        let [name, address, port] = [names.get(index), addresses.get(index), ports.get(index).or(ports.first())]
            .map(|value| value.copied().filter(|value| !value.is_empty()));
        let port =
            port.map_or(Ok(DEFAULT_PORT), str::parse).map_err(|_| invalid_url("`port` is not a number up to 65535"))?;
        hosts.push(Host {
            name: name.or(address).unwrap_or_else(|| default_host(port)).to_owned(),
            address: address.map(str::parse).transpose().map_err(|_| invalid_url("`hostaddr` is not an IP address"))?,
            port,
        });
    }
    if parameters.choice("load_balance_hosts", &[("disable", false), ("random", true)])? == Some(true) {
        hosts.sort_by_cached_key(|_| uuid::Uuid::new_v4());
    }
    Ok(hosts)
}

fn default_host(port: u16) -> &'static str {
    SOCKET_FOLDERS.into_iter().find(|folder| socket_in(folder, port).exists()).unwrap_or("localhost")
}

fn socket_in(folder: &str, port: u16) -> PathBuf {
    Path::new(folder).join(format!(".s.PGSQL.{port}"))
}

/// To libpq, zero means for ever. Nothing here waits for ever.
fn connect_timeout(parameters: &Parameters) -> Result<Duration> {
    let seconds = parameters.get("connect_timeout").map(str::parse::<i32>).transpose();
    let seconds = seconds.map_err(|_| invalid_url("`connect_timeout` is not a number of seconds"))?;
    let seconds = seconds.and_then(|seconds| u64::try_from(seconds).ok()).filter(|seconds| *seconds > 0);
    Ok(seconds.map_or(DEFAULT_CONNECT_TIMEOUT, Duration::from_secs))
}

impl Host {
    /// A name that starts with `@` is that of a socket with no file.
    pub fn socket_path(&self) -> Option<PathBuf> {
        match self.name.split_at_checked(1).filter(|_| self.address.is_none())? {
            ("/", _) => Some(socket_in(&self.name, self.port)),
            ("@", name) => Some(socket_in(&format!("\0{name}"), self.port)),
            _ => None,
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, port, .. } = self;
        if name.parse::<Ipv6Addr>().is_ok() { write!(f, "[{name}]:{port}") } else { write!(f, "{name}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str) -> Settings {
        Settings::read(&url.into()).unwrap_or_else(|error| panic!("{url}: {error}"))
    }

    #[test]
    fn hosts_and_ports() {
        for (url, hosts) in [
            ("postgres://u@a:1,b,[::1]:3/d", "a:1 b:5432 [::1]:3"),
            ("postgres://u@/d?host=a,b&port=7", "a:7 b:7"),
            ("postgres://u@ignored:1/d?host=/run/pg", "/run/pg:1"),
            ("postgres://u@%2Frun%2Fpg:2/d", "/run/pg:2"),
            ("postgres://u@/d?host=/cloudsql/project:region:name&port=5", "/cloudsql/project:region:name:5"),
            ("postgres://u@/d?host=::1&port=5", "[::1]:5"),
            ("postgresql+psycopg://u@/d?host=a:1&host=b:2", "a:1 b:2"),
        ] {
            assert_eq!(read(url).hosts.iter().map(Host::to_string).collect::<Vec<_>>().join(" "), hosts, "{url}");
        }
    }

    #[test]
    fn passwords() {
        for (url, password) in [
            ("postgres://u@h/d?password=a+b", "a+b"),
            ("postgres://u@h/d?password=a%2Bb%20c@d", "a+b c@d"),
            ("postgres://u:a+b#c?d@h/d", "a+b#c?d"),
            ("postgres://u:a@b:c@h?application_name=x@y", "a@b:c"),
            ("jdbc:postgresql://h/d?user=u&password=a+b%2B", "a b+"),
        ] {
            let settings = read(url);
            assert_eq!((settings.password.as_deref(), &*settings.hosts[0].name), (Some(password), "h"), "{url}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused_by_name_and_shows_no_password() {
        for (url, cause) in [
            ("postgres://u:12/hunter@h/d", "percent-encode"),
            ("postgres://u:hunter/2@h/d", "percent-encode"),
            ("postgres://h:1?password=a@hunter", "percent-encode"),
            ("postgres://u:hunter@h/d?sslmod=require", "`sslmode`"),
            ("postgres://u:hunter@h/d?sslidentity=a.p12", "sslidentity"),
            ("postgresql+pg8000://u:hunter@/d?unix_sock=/run/pg/.s.PGSQL.5432", "unix_sock"),
            ("postgres://u:hunter@h/d?gssencmode=require", "gssencmode"),
            ("postgres://u:hunter@h/d?requirepeer=postgres", "requirepeer"),
            ("postgres://u:hunter@h/d?target_session_attrs=writable", "read-write"),
            ("postgres://u:hunter@h/d?require_auth=md5,!password", "require_auth"),
            ("postgres://u:hunter@h/d?channel_binding=yes", "channel_binding"),
            ("postgres://u:hunter@a,b/d?port=1,2,3", "length"),
        ] {
            let message = Settings::read(&url.into()).err().expect(url).to_string();
            assert!(message.contains(cause) && !message.contains("hunter"), "{url}: {message}");
        }
    }
}
