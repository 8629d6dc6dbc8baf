//! Settings that may hold a credential, and the `${VAR}` and `${file:PATH}` references inside them.

use std::{convert::Infallible, fmt, path::Path, str::FromStr, sync::LazyLock};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde::{Deserialize, Deserializer, de};
use url::Url;

use crate::{Error, Result};

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$\{|\$\{(?:file:([^}]+)|([A-Za-z_][A-Za-z0-9_]*)|([^}]*))\}").expect("the pattern is valid")
});

/// A setting that is never printed, and whose references are read again at each use, so that a rotated
/// credential needs no restart.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// The text with its references filled in.
    ///
    /// # Errors
    /// When a variable is not set or a file cannot be read.
    pub fn reveal(&self) -> Result<String> {
        expand(&self.0, |_, _| false)
    }

    /// The text as a URL. A reference that stands for a user name or a password may hold any character.
    ///
    /// # Errors
    /// When it is no URL, or its scheme is not among `schemes`. `what` names the setting in the message.
    pub fn reveal_url(&self, what: &str, schemes: &[&str]) -> Result<Url> {
        let text = &self.reveal_url_text()?;
        let invalid = |cause: &str| Error::config(format!("{what} is not valid: {cause}"));
        let encode_hint = "percent-encode any `#`, `/` or `?` in its password, or write the password as ${VAR}";
        let expected = format!("it must start with {}://", schemes.join(":// or "));
        if !text.contains("://") {
            return Err(invalid(&expected));
        }
        let url = Url::parse(text).map_err(|error| {
            invalid(&error.to_string()).with_remedy(format!("check its host and port, and {encode_hint}"))
        })?;
        if !schemes.contains(&url.scheme()) {
            return Err(invalid(&expected));
        }
        // A delimiter inside the password turns its first half into the host or port, which messages would show.
        let at_in_query = url.path().is_empty() && url.query().is_some_and(|query| query.contains('@'));
        if url.fragment().is_some() || url.path().contains('@') || at_in_query {
            return Err(invalid("it has a `#` or an `@` in the wrong place").with_remedy(encode_hint));
        }
        Ok(url)
    }

    /// The text of a URL, with each reference that stands for a user name or a password percent-encoded.
    pub(crate) fn reveal_url_text(&self) -> Result<String> {
        let in_credentials = |before: &str, after: &str| {
            before.contains("://") && (after.contains('@') || before.ends_with("password="))
        };
        // `docker --env-file` and the like keep the quotes that a shell would remove.
        Ok(expand(&self.0, in_credentials)?.trim().trim_matches(['"', '\'']).to_owned())
    }
}

/// A URL's host and port, which are safe to show.
#[cfg(feature = "rabbitmq")]
pub(crate) fn address(url: &Url) -> String {
    url[url::Position::BeforeHost..url::Position::AfterPort].to_owned()
}

/// `text` without the login of any URL in it, for messages that quote an argument given in the wrong place.
#[cfg(feature = "cli")]
pub(crate) fn without_logins(text: &str) -> String {
    static LOGIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(://)\S*(@)|([?& ]password=)[^\s&]+").expect("the pattern is valid"));
    LOGIN.replace_all(text, "$1$3…$2").into_owned()
}

/// Reads a text file, with or without a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes =
        std::fs::read(path).map_err(|error| Error::config(format!("cannot read {}: {error}", path.display())))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Error::config(format!("{} is not UTF-8 text", path.display())).with_remedy("save it as UTF-8")),
    }
}

/// Fills in the references of `template`. `needs_encoding` sees the text before and after each one.
fn expand(template: &str, needs_encoding: impl Fn(&str, &str) -> bool) -> Result<String> {
    let mut text = String::new();
    let mut copied = 0;
    for reference in REFERENCE.captures_iter(template) {
        let whole = reference.get_match();
        let value = match (reference.get(1), reference.get(2), reference.get(3)) {
            (Some(path), ..) => read_text(path.as_str().as_ref())?,
            (_, Some(name), _) => std::env::var(name.as_str()).map_err(|_| {
                Error::config(format!("the environment variable {} is not set, or is not UTF-8", name.as_str()))
            })?,
            (.., Some(_)) => {
                let fix = "write ${NAME} or ${file:PATH}, with no default value, or $${ for the characters themselves";
                return Err(Error::config("a reference is not valid").with_remedy(fix));
            }
            _ => "${".to_owned(),
        };
        // Editors end a file with a line break, and an environment file saved on Windows leaves a carriage return.
        let value = value.trim_end_matches(['\r', '\n']);
        text.push_str(&template[copied..whole.start()]);
        copied = whole.end();
        if needs_encoding(&text, &template[copied..]) {
            text.extend(utf8_percent_encode(value, NON_ALPHANUMERIC));
        } else {
            text.push_str(value);
        }
    }
    Ok(text + &template[copied..])
}

/// Deserializes a setting that is no secret, filling in its references once.
pub(crate) fn expanded<'de, D: Deserializer<'de>, T: From<String>>(deserializer: D) -> Result<T, D::Error> {
    Secret::deserialize(deserializer)?.reveal().map(T::from).map_err(de::Error::custom)
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // Kafka properties are often written as bare numbers and booleans.
        match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Array(_) | toml::Value::Table(_) => {
                Err(de::Error::custom("expected one string; a key with dots in it needs quotes"))
            }
            scalar => Ok(Self(scalar.to_string())),
        }
    }
}

impl From<&str> for Secret {
    fn from(template: &str) -> Self {
        Self(template.to_owned())
    }
}

impl FromStr for Secret {
    type Err = Infallible;

    fn from_str(template: &str) -> Result<Self, Infallible> {
        Ok(template.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_from_a_file_may_hold_any_character() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "p@s#s/$\"'?%41\r\n").unwrap();
        let secret = Secret(format!("redis://app:${{file:{}}}@cache:6379", file.path().display()));
        let url = secret.reveal_url("the URL", &["redis"]).unwrap();
        let password = percent_encoding::percent_decode_str(url.password().unwrap()).decode_utf8().unwrap();
        assert_eq!((&*password, url.host_str()), ("p@s#s/$\"'?%41", Some("cache")));
    }

    #[test]
    fn an_unencoded_password_is_refused_without_being_shown() {
        for password in ["hunter#2", "123#hunter", "123/hunter", "123?hunter"] {
            let secret = Secret(format!("redis://app:{password}@cache:6379/0"));
            let message = secret.reveal_url("the URL", &["redis"]).unwrap_err().to_string();
            assert!(message.contains("percent-encode") && !message.contains("hunter"), "{message}");
        }
    }

    #[test]
    fn a_doubled_dollar_is_literal() {
        assert_eq!(Secret::from("a$${HOME}b$c").reveal().unwrap(), "a${HOME}b$c");
    }
}
