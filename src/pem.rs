//! Certificates and keys for OpenSSL, with messages that name the file and never quote it.

use std::path::Path;

use openssl::{error::ErrorStack, pkey::PKey, ssl::SslContextBuilder, x509::X509};

use crate::{Error, Result, secret::read_text};

/// The text of a PEM file.
pub(crate) struct Pem {
    pub text: String,
    /// What messages call it.
    pub name: String,
}

impl Pem {
    pub fn read(path: &Path) -> Result<Self> {
        Ok(Self { text: read_text(path)?, name: path.display().to_string() })
    }

    /// Its certificates, of which there is at least one.
    pub fn certificates(&self) -> Result<Vec<X509>> {
        X509::stack_from_pem(self.text.as_bytes()).ok().filter(|found| !found.is_empty()).ok_or_else(|| {
            Error::config(format!("{} holds no PEM certificate", self.name))
                .with_remedy("it needs the lines from BEGIN CERTIFICATE to END CERTIFICATE")
        })
    }
}

/// Gives a client its own certificate, with any issuers that follow it in the file, and its key.
pub(crate) fn set_identity(
    client: &mut SslContextBuilder,
    certificate: &Pem,
    key: &Pem,
    passphrase: Option<&str>,
) -> Result<()> {
    let mut chain = certificate.certificates()?;
    client.set_certificate(&chain.remove(0)).map_err(unusable)?;
    chain.into_iter().try_for_each(|issuer| client.add_extra_chain_cert(issuer)).map_err(unusable)?;
    // With no passphrase at all, OpenSSL would ask for one on the terminal.
    let private = PKey::private_key_from_pem_passphrase(key.text.as_bytes(), passphrase.unwrap_or_default().as_bytes());
    let private = private.map_err(|_| {
        Error::config(format!("{} holds no PEM private key that can be read", key.name))
            .with_remedy("give its passphrase in the URL, or convert it with `openssl pkey`")
    })?;
    let matched = client.set_private_key(&private).and_then(|()| client.check_private_key());
    matched.map_err(|_| Error::config(format!("the private key in {} is not that of {}", key.name, certificate.name)))
}

/// OpenSSL's own words, without its file names and line numbers.
pub(crate) fn reason(error: &ErrorStack) -> &'static str {
    error.errors().iter().find_map(openssl::error::Error::reason).unwrap_or("no reason given")
}

pub(crate) fn unusable(error: ErrorStack) -> Error {
    Error::config(format!("OpenSSL refuses the TLS settings: {}", reason(&error)))
}
