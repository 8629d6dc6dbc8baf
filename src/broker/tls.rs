//! Certificates for the clients that use rustls.

use std::path::PathBuf;

use serde::{Deserialize, Deserializer};

use crate::{Error, Result, pem, secret::expanded};

/// PEM files for a TLS connection, read again at each reconnect.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tls {
    /// The authority that signed the server's certificate, where the system's own do not include it.
    #[serde(default, deserialize_with = "path")]
    pub ca_file: Option<PathBuf>,
    /// The client's certificate.
    #[serde(default, deserialize_with = "path")]
    pub cert_file: Option<PathBuf>,
    /// The client's private key.
    #[serde(default, deserialize_with = "path")]
    pub key_file: Option<PathBuf>,
}

fn path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    expanded(deserializer).map(Some)
}

/// The contents of a destination's PEM files.
pub(super) struct Pem {
    pub ca: Option<String>,
    /// The certificate and its key.
    pub client: Option<(String, String)>,
}

impl Pem {
    /// Reads the files. `secure` says whether the URL asks for TLS.
    pub fn read(tls: &Tls, secure: bool) -> Result<Self> {
        // rustls panics when a program links two providers and has chosen neither. One chosen earlier stays.
        #[allow(deprecated, reason = "ring is the provider that sqlx and lapin are built with here")]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let ca = tls.ca_file.as_deref().map(pem::certificates).transpose()?;
        let client = match (&tls.cert_file, &tls.key_file) {
            (Some(cert), Some(key)) => Some((pem::certificates(cert)?, pem::key(key)?)),
            (None, None) => None,
            _ => return Err(Error::config("`tls.cert_file` and `tls.key_file` go together: set both")),
        };
        if !secure && (ca.is_some() || client.is_some()) {
            return Err(Error::config("`tls` is set but the URL is plain text: use amqps:// or rediss://"));
        }
        Ok(Self { ca, client })
    }
}
