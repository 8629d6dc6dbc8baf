//! The parameters of a Redis or RabbitMQ URL. Each is taken by name, and any that is left over is refused.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use url::Url;

use super::locked;
use crate::{Error, Result};

pub(super) struct Parameters<'a> {
    /// Names the URL in messages.
    what: &'a str,
    values: BTreeMap<String, String>,
}

impl<'a> Parameters<'a> {
    pub fn of(url: &Url, what: &'a str) -> Result<Self> {
        let mut parameters = Self { what, values: BTreeMap::new() };
        // As in the usual clients, an empty value is no value.
        for (name, value) in url.query_pairs().into_owned().filter(|(_, value)| !value.is_empty()) {
            if name.contains('\0') || value.contains('\0') {
                return Err(parameters.invalid("a parameter holds a NUL"));
            }
            if parameters.values.insert(name, value.clone()).is_some_and(|earlier| earlier != value) {
                return Err(parameters.invalid("it gives one parameter two values"));
            }
        }
        Ok(parameters)
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.values.remove(name)
    }

    /// The meaning of a parameter that has one of a few values, in any case.
    pub fn choice<T: Copy>(&mut self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let Some(value) = self.take(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(&value));
        chosen.map(|&(_, meaning)| Some(meaning)).ok_or_else(|| {
            let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
            self.invalid(&format!("`{name}` must be one of {}", words.join(", ")))
        })
    }

    /// Refuses what has not been taken. `tuning` are the parameters that only tune another client, which an
    /// application's own URL often has, and `unsupported` those that are known but cannot be kept to.
    pub fn finish(mut self, tuning: &[&str], unsupported: &[&str]) -> Result<()> {
        let unused: Vec<_> = tuning.iter().copied().filter(|name| self.take(name).is_some()).collect();
        if let Some(name) = unsupported.iter().find(|name| self.values.contains_key(**name)) {
            return Err(self.invalid(&format!("outboxd does not support `{name}`")).with_remedy("remove it"));
        }
        if self.values.is_empty() {
            // A URL is read again for every connection.
            static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
            let parameters = unused.join(", ");
            if !unused.is_empty() && locked(&SAID).insert(parameters.clone()) {
                tracing::info!(parameters, "{} has parameters that tune only other clients", self.what);
            }
            return Ok(());
        }
        // It is not named, because it may be the second half of a password with an unencoded `&`.
        Err(self.invalid("it has an unknown parameter").with_remedy("docs/configuration.md lists those that are known"))
    }

    pub fn invalid(&self, cause: &str) -> Error {
        Error::config(format!("{} is not valid: {cause}", self.what))
    }
}
