//! libpq's connection parameters, gathered from the URL, a service file and the environment, in that order of rank.

use std::collections::BTreeMap;

use super::{
    files, invalid_url,
    url::{Url, split_port},
};
use crate::Result;

/// Each parameter that is acted on, with the variable that fills it in.
const KNOWN: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("service", "PGSERVICE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("require_auth", "PGREQUIREAUTH"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("requirepeer", "PGREQUIREPEER"),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslpassword", ""),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslsni", "PGSSLSNI"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
];

/// The values of `sslmode`, from the laxest to the strictest.
pub(super) const SSL_MODES: [&str; 6] = ["disable", "allow", "prefer", "require", "verify-ca", "verify-full"];

/// An unknown parameter that starts like this chooses a server or a level of security, so it cannot be passed over.
const NEVER_IGNORED: &[&str] = &[
    "ssl",
    "tls",
    "gss",
    "oauth",
    "scram",
    "auth",
    "require",
    "target",
    "replication",
    "socketfactory",
    "cloudsql",
    "unix",
    "hostname",
    "servicefile",
];
/// These start like that, but only tune what is not used here.
const HARMLESS: [&str; 5] = ["sslcompression", "sslresponsetimeout", "sslkeylogfile", "gsslib", "gssdelegation"];

/// Parameters by libpq's names. None is empty.
#[derive(Default)]
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    pub fn gather(url: &str) -> Result<Self> {
        let mut parameters = Self::of_url(Url::parse(url)?)?;
        let service = parameters.0.get("service").cloned().or_else(|| variable("PGSERVICE"));
        for (name, value) in service.map(|service| files::service(&service)).transpose()?.unwrap_or_default() {
            if let Some((name, value)) = in_libpq_words(&name, &value)? {
                parameters.fill_in(name, Some(value));
            }
        }
        KNOWN.iter().for_each(|(name, from)| parameters.fill_in(name, variable(from)));
        // The older way to say PGSSLMODE=require.
        parameters.fill_in("sslmode", variable("PGREQUIRESSL").filter(|on| on == "1").map(|_| "require".to_owned()));
        Ok(parameters)
    }

    fn of_url(Url { is_jdbc, parts, query }: Url) -> Result<Self> {
        let mut given: BTreeMap<_, _> = parts.into_iter().collect();
        let (mut modes, mut hosts) = (Vec::new(), Vec::new());
        let has_mode = query.iter().any(|(name, _)| squeezed(name) == "sslmode");
        let is_unchecked = query.iter().any(|(_, value)| value.ends_with(".NonValidatingFactory"));
        for (name, value) in &query {
            match in_libpq_words(name, value)? {
                // To JDBC, `ssl=true` alone asks for every check.
                Some(("sslmode", mode)) if is_jdbc && mode == "require" && !has_mode && !is_unchecked => {
                    modes.push("verify-full".to_owned());
                }
                Some(("sslmode", mode)) => modes.push(mode),
                Some(("host", host)) => hosts.push(host),
                Some((name, value)) => drop(given.insert(name, value)),
                None => {}
            }
        }
        // Of several ways to say how strict to be, the strictest counts. An unknown one wins, and is reported later.
        let strictness =
            |mode: &String| SSL_MODES.iter().position(|known| known.eq_ignore_ascii_case(mode)).unwrap_or(usize::MAX);
        given.extend(
            modes.into_iter().filter(|mode| !mode.is_empty()).max_by_key(strictness).map(|mode| ("sslmode", mode)),
        );
        // SQLAlchemy writes several hosts as `host=a:5432&host=b:5432`.
        let with_ports = hosts.iter().map(|host| split_port(host).ok().filter(|(_, port)| !port.is_empty()));
        match with_ports.collect::<Option<(Vec<_>, Vec<_>)>>() {
            Some((names, ports)) if !names.is_empty() => {
                given.extend([("host", names.join(",")), ("port", ports.join(","))])
            }
            _ => given.extend(hosts.last().map(|host| ("host", host.clone()))),
        }
        given.retain(|_, value| !value.is_empty());
        Ok(Self(given))
    }

    fn fill_in(&mut self, name: &'static str, value: Option<String>) {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            self.0.entry(name).or_insert(value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(KNOWN.iter().any(|(known, _)| *known == name));
        self.0.get(name).map(String::as_str)
    }

    /// What the parameter's value stands for, among `choices`.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
        found.map(|(_, meaning)| Some(*meaning)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            invalid_url(format!("`{name}` can only be one of {}", words.join(", ")))
        })
    }
}

fn variable(name: &str) -> Option<String> {
    Some(name)
        .filter(|name| !name.is_empty())
        .and_then(|name| std::env::var(name).ok())
        .filter(|value| !value.is_empty())
}

/// Drivers spell one name as `sslmode`, `sslMode` and `ssl-mode`.
fn squeezed(name: &str) -> String {
    name.replace(['_', '-'], "").to_lowercase()
}

/// A parameter as libpq would have it. `None` for another driver's tuning, of which providers' URLs have plenty.
fn in_libpq_words(written: &str, value: &str) -> Result<Option<(&'static str, String)>> {
    let name = squeezed(written);
    let (name, value) = match (&*name, &*value.to_lowercase()) {
        ("ssl" | "requiressl", "true" | "1" | "") | ("sslmode", "no-verify") => ("sslmode", "require"),
        ("ssl", "false" | "0") => ("sslmode", "disable"),
        ("ssl", _) => ("sslmode", value),
        ("sslaccept", "strict") | ("sslfactory", "org.postgresql.ssl.defaultjavasslfactory") => {
            ("sslmode", "verify-full")
        }
        ("sslaccept", "accept_invalid_certs")
        | ("sslfactory", "org.postgresql.ssl.nonvalidatingfactory" | "org.postgresql.ssl.libpqfactory")
        | ("requiressl" | "replication", "false" | "0" | "off") => return Ok(None),
        ("sslca", _) => ("sslrootcert", value),
        ("targetservertype", "master") => ("target_session_attrs", "primary"),
        ("targetservertype", "secondary" | "slave") => ("target_session_attrs", "standby"),
        ("targetservertype", "prefersecondary" | "preferslave") => ("target_session_attrs", "prefer-standby"),
        ("targetservertype", "preferprimary") => ("target_session_attrs", "prefer-primary"),
        ("targetservertype", _) => ("target_session_attrs", value),
        ("loadbalancehosts", "true") => ("load_balance_hosts", "random"),
        ("loadbalancehosts", "false") => ("load_balance_hosts", "disable"),
        ("database" | "db", _) => ("dbname", value),
        ("username", _) => ("user", value),
        ("socket" | "socketdir", _) => ("host", value),
        _ => match KNOWN.iter().find(|(known, _)| squeezed(known) == name) {
            Some((known, _)) => (*known, value),
            None => return pass_over(written, &name).map(|()| None),
        },
    };
    Ok(Some((name, value.to_owned())))
}

fn pass_over(written: &str, name: &str) -> Result<()> {
    if HARMLESS.contains(&name) {
        return Ok(());
    }
    let is_typo_of = |known: &str| strsim::damerau_levenshtein(name, &squeezed(known)) <= 1;
    if let Some((known, _)) = KNOWN.iter().find(|(known, _)| is_typo_of(known)) {
        return Err(
            invalid_url(format!("`{written}` is not a parameter")).with_remedy(format!("did you mean `{known}`?"))
        );
    }
    if NEVER_IGNORED.iter().any(|start| name.starts_with(start)) {
        let fix = "say it with libpq's parameters, such as host, sslmode and sslrootcert, or remove it";
        return Err(invalid_url(format!("`{written}` is not supported")).with_remedy(fix));
    }
    Ok(())
}
