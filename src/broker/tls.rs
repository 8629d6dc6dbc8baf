//! TLS for Redis and RabbitMQ. It uses OpenSSL, so that a certificate that works in their own clients works here.

use std::{
    io,
    path::{Path, PathBuf},
    pin::Pin,
};

use openssl::{
    ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode, SslVersion},
    x509::{
        X509, X509VerifyResult,
        store::{X509Lookup, X509StoreBuilder},
        verify::X509VerifyFlags,
    },
};
use serde::{Deserialize, Deserializer};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use crate::{
    Error, Result,
    pem::{Pem, set_identity, unusable},
    secret::expanded,
};

/// PEM files for a TLS connection, read again at each reconnect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tls {
    /// The authorities to trust, in place of the system's own.
    #[serde(default, deserialize_with = "path")]
    pub ca_file: Option<PathBuf>,
    /// The server's own certificate. No other is trusted, and its name, issuer and dates do not matter.
    #[serde(default, deserialize_with = "path")]
    pub server_cert_file: Option<PathBuf>,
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

/// What a URL's parameters say about TLS. Each broker's clients have their own names for these.
#[derive(Default, PartialEq)]
pub(super) struct UrlTls {
    pub files: Tls,
    pub ca_folder: Option<String>,
    pub key_password: Option<String>,
    /// The name that the certificate must have, in place of the host's.
    pub server_name: Option<String>,
    pub ciphers: Option<String>,
    pub needs_tls_1_3: bool,
    pub any_name: bool,
    pub any_certificate: bool,
}

#[derive(Clone)]
pub(super) struct Connector {
    openssl: SslConnector,
    server_name: Option<String>,
    checks_name: bool,
}

impl Connector {
    /// Reads the files. `secure` says whether the URL's scheme asks for TLS; without that there is no connector.
    pub fn new(secure: bool, table: &Tls, mut url: UrlTls) -> Result<Option<Self>> {
        if url.files.key_file.is_none() && table.key_file.is_none() {
            // The usual clients then look for the key in the certificate's file.
            url.files.key_file.clone_from(&url.files.cert_file);
        }
        if !secure {
            if *table != Tls::default() || url != UrlTls::default() {
                return Err(Error::config("TLS settings are given, but the URL is plain text")
                    .with_remedy("use amqps:// or rediss://"));
            }
            return Ok(None);
        }
        let files = Tls {
            ca_file: one_of("ca_file", &table.ca_file, &url.files.ca_file)?,
            cert_file: one_of("cert_file", &table.cert_file, &url.files.cert_file)?,
            key_file: one_of("key_file", &table.key_file, &url.files.key_file)?,
            server_cert_file: table.server_cert_file.clone(),
        };
        let mut openssl = SslConnector::builder(SslMethod::tls_client()).map_err(unusable)?;
        let oldest = if url.needs_tls_1_3 { SslVersion::TLS1_3 } else { SslVersion::TLS1_2 };
        openssl.set_min_proto_version(Some(oldest)).map_err(unusable)?;
        if let Some(ciphers) = &url.ciphers {
            openssl.set_cipher_list(ciphers).map_err(unusable)?;
        }
        trust(&mut openssl, &files, &url)?;
        identify(&mut openssl, &files, &url)?;
        Ok(Some(Self { openssl: openssl.build(), server_name: url.server_name, checks_name: !url.any_name }))
    }

    pub async fn handshake(&self, host: &str, tcp: TcpStream) -> io::Result<SslStream<TcpStream>> {
        let name = self.server_name.as_deref().unwrap_or(host);
        let session = self.openssl.configure()?.verify_hostname(self.checks_name).into_ssl(name)?;
        let mut stream = SslStream::new(session, tcp)?;
        let Err(error) = Pin::new(&mut stream).connect().await else { return Ok(stream) };
        let verdict = stream.ssl().verify_result();
        Err(io::Error::other(if verdict == X509VerifyResult::OK || stream.ssl().verify_mode() == SslVerifyMode::NONE {
            let reason = error.ssl_error().and_then(|stack| stack.errors().first()?.reason());
            format!("the TLS handshake failed: {}", reason.map_or_else(|| error.to_string(), str::to_owned))
        } else if verdict == X509VerifyResult::APPLICATION_VERIFICATION {
            "its certificate is not the one in `tls.server_cert_file`".to_owned()
        } else {
            format!(
                "its certificate is not trusted for `{name}`: {verdict} (`tls.ca_file` trusts an authority, and \
                 `tls.server_cert_file` one certificate of any name)"
            )
        }))
    }
}

fn one_of(name: &str, table: &Option<PathBuf>, url: &Option<PathBuf>) -> Result<Option<PathBuf>> {
    if table.is_some() && url.is_some() && table != url {
        return Err(Error::config(format!("`tls.{name}` and the URL name different files")).with_remedy("remove one"));
    }
    Ok(table.clone().or_else(|| url.clone()))
}

/// Says which servers to believe.
fn trust(openssl: &mut SslConnectorBuilder, files: &Tls, url: &UrlTls) -> Result<()> {
    let has_authorities = files.ca_file.is_some() || url.ca_folder.is_some();
    if let Some(path) = &files.server_cert_file {
        if has_authorities {
            return Err(
                Error::config("`tls.server_cert_file` and an authority exclude each other").with_remedy("remove one")
            );
        }
        let pinned = certificates(path)?;
        openssl.set_verify_callback(SslVerifyMode::PEER, move |_, context| {
            let own = context.chain().and_then(|chain| chain.get(0));
            let is_pinned = own.is_some_and(|own| pinned.iter().any(|certificate| **certificate == *own));
            context.set_error(if is_pinned {
                X509VerifyResult::OK
            } else {
                X509VerifyResult::APPLICATION_VERIFICATION
            });
            is_pinned
        });
    } else if has_authorities {
        // Whoever names an authority wants it checked, whatever a URL shared with other programs says.
        let mut store = X509StoreBuilder::new().map_err(unusable)?;
        // The file may hold an intermediate authority, or the server's own certificate, without the root above it.
        store.set_flags(X509VerifyFlags::PARTIAL_CHAIN).map_err(unusable)?;
        for certificate in files.ca_file.as_deref().map(certificates).transpose()?.unwrap_or_default() {
            store.add_cert(certificate).map_err(unusable)?;
        }
        if let Some(folder) = &url.ca_folder {
            let lookup = store.add_lookup(X509Lookup::hash_dir()).map_err(unusable)?;
            lookup.add_dir(folder, openssl::ssl::SslFiletype::PEM).map_err(unusable)?;
        }
        openssl.set_cert_store(store.build());
    } else if url.any_certificate {
        static WARNED: std::sync::Once = std::sync::Once::new();
        WARNED.call_once(|| {
            tracing::warn!("a broker's URL turns off the check of its certificate, so anybody can pose as it")
        });
        openssl.set_verify(SslVerifyMode::NONE);
    }
    Ok(())
}

/// Gives the client its own certificate, if it has one.
fn identify(openssl: &mut SslConnectorBuilder, files: &Tls, url: &UrlTls) -> Result<()> {
    let (cert_file, key_file) = match (&files.cert_file, &files.key_file) {
        (Some(cert), Some(key)) => (cert, key),
        (None, None) => return Ok(()),
        _ => return Err(Error::config("`tls.cert_file` and `tls.key_file` go together").with_remedy("set both")),
    };
    set_identity(openssl, &Pem::read(cert_file)?, &Pem::read(key_file)?, url.key_password.as_deref())
}

fn certificates(path: &Path) -> Result<Vec<X509>> {
    Pem::read(path)?.certificates()
}
