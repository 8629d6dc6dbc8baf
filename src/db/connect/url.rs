//! The syntax of a database URL. It is not a web URL: it may have several hosts or none, and `+` is not a space.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::invalid_url;
use crate::{Error, Result};

/// PostgreSQL's schemes, and what JDBC, R2DBC, SQLAlchemy, Django and PHP make of them.
static SCHEME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)^(jdbc:|r2dbc:)?(postgres|postgresql|pgsql|postgis)(\+\w+)?://").expect("the pattern is valid")
});
static PARAMETER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\?\w+=").expect("the pattern is valid"));

/// A URL taken apart.
pub(super) struct Url {
    pub is_jdbc: bool,
    /// The user, password, host, port and dbname that come before the `?`.
    pub parts: Vec<(&'static str, String)>,
    /// The parameters after the `?`, in order and as they are spelt.
    pub query: Vec<(String, String)>,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self> {
        let scheme = SCHEME.find(text).ok_or_else(|| invalid_url("it must start with postgres:// or postgresql://"))?;
        let is_jdbc = scheme.as_str().to_lowercase().starts_with("jdbc:");
        let (login, rest) = split_login(&text[scheme.end()..]);
        let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, database) = location.split_once('/').unwrap_or((location, ""));
        // A delimiter inside the password turns its first half into the host or port, which messages would show.
        let stray_at = query.split('&').any(|pair| pair.split('=').next().is_some_and(|name| name.contains('@')));
        if database.contains('@') || stray_at || PARAMETER.is_match(login) {
            return Err(misread("it has an `@` in the wrong place"));
        }

        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (names, ports): (Vec<_>, Vec<_>) = hosts.split(',').map(split_port).collect::<Result<_>>()?;
        let mut parts = Vec::new();
        let (names, ports) = (names.join(","), ports.join(","));
        for (name, value) in
            [("user", user), ("password", password), ("host", &names), ("port", &ports), ("dbname", database)]
        {
            parts.push((name, decode(value)?));
        }
        let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            // JDBC reads `+` as a space. So does whoever joins the words of `options` or of a PEM text with it.
            let plus_is_space = is_jdbc
                || value.contains("-----BEGIN+")
                || (name == "options" && !value.contains("%20") && !value.contains(' '));
            let value = if plus_is_space { decode(&value.replace('+', " "))? } else { decode(value)? };
            Ok((decode(name)?, value))
        });
        Ok(Self { is_jdbc, parts, query: pairs.collect::<Result<_>>()? })
    }
}

/// The login ends at the last `@` before the path or the parameters. It may itself hold an `@`, a `#` or a `?`.
fn split_login(text: &str) -> (&str, &str) {
    let before_path = text.split('/').next().unwrap_or_default();
    let Some(first) = before_path.find('@') else { return ("", text) };
    let query = before_path[first..].find('?').map_or(before_path.len(), |offset| first + offset);
    let last = before_path[..query].rfind('@').unwrap_or(first);
    (&text[..last], &text[last + 1..])
}

/// `host`, `host:port`, `[::1]` or `[::1]:port`.
pub(super) fn split_port(text: &str) -> Result<(&str, &str)> {
    let (host, port) = match text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, rest)) => (address, rest.strip_prefix(':').unwrap_or(rest)),
        None => text.split_once(':').unwrap_or((text, "")),
    };
    if !port.is_empty() && port.parse::<u16>().is_err() {
        return Err(misread("its port is not a number up to 65535"));
    }
    Ok((host, port))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|decoded| !decoded.contains('\0'));
    decoded.map(Into::into).ok_or_else(|| misread("its percent-encoding does not stand for text"))
}

fn misread(cause: &str) -> Error {
    invalid_url(cause)
        .with_remedy("percent-encode any `/`, `?` or `%` in its password, or write the password as ${VAR}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_encoded_pem_text_keeps_its_spaces() {
        let url = Url::parse("postgres://h/d?sslrootcert=-----BEGIN+CERTIFICATE-----%0Aa%2Bb").unwrap();
        assert_eq!(url.query[0].1, "-----BEGIN CERTIFICATE-----\na+b");
    }
}
