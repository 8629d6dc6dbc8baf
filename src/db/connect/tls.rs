//! TLS to PostgreSQL. It uses OpenSSL, as libpq does, so the same certificates are valid.

use std::{io, net::IpAddr, path::Path, pin::Pin};

use openssl::{
    error::ErrorStack,
    hash::MessageDigest,
    nid::Nid,
    ssl::{Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslMode, SslVerifyMode, SslVersion},
    x509::{
        X509, X509Ref, X509VerifyResult,
        store::X509Lookup,
        verify::{X509CheckFlags, X509VerifyFlags},
    },
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_openssl::SslStream;

use super::{
    files, invalid_url,
    parameters::{Parameters, SSL_MODES},
};
use crate::{
    Error, Result,
    pem::{Pem, reason, set_identity, unusable},
    secret::read_text,
};

/// libpq's word, in place of a file, for the authorities that the system trusts.
const SYSTEM_ROOTS: &str = "system";
/// OpenSSL's codes for a certificate that is for another host name, or another IP address.
const NAME_MISMATCH: [i32; 2] = [62, 64];

pub(super) struct Tls {
    mode: Mode,
    name_check: NameCheck,
    /// The certificates of `sslrootcert`.
    roots: Vec<X509>,
    context: SslContext,
    sends_name: bool,
    /// Whether the handshake starts at once, without asking the server first.
    is_direct: bool,
}

/// `sslmode`, in the order of [`SSL_MODES`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// Whether the server's certificate must carry the host's name.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NameCheck {
    Never,
    /// A certificate that is itself in `sslrootcert` identifies the server, whatever its name.
    UnlessPinned,
    Always,
}

impl Tls {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        use Mode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};
        let modes: Vec<_> =
            SSL_MODES.into_iter().zip([Disable, Allow, Prefer, Require, VerifyCa, VerifyFull]).collect();
        let asked = parameters.choice("sslmode", &modes)?.unwrap_or(Prefer);
        let is_direct = parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        let named_root = parameters.get("sslrootcert");
        let root = file(parameters, "sslrootcert", "root.crt", asked >= Require).filter(|root| root != SYSTEM_ROOTS);
        let names_revocations = parameters.get("sslcrl").or(parameters.get("sslcrldir")).is_some();

        // Whoever names an authority or a revocation list wants it checked.
        let verifies = asked >= VerifyCa || root.is_some() || named_root.is_some() || names_revocations;
        let (mode, name_check) = match asked {
            Disable => (Disable, NameCheck::Never),
            _ if !verifies => (if is_direct { Require } else { asked }, NameCheck::Never),
            // Anybody can get a certificate from a public authority, so only its name makes it worth anything.
            _ if asked == VerifyFull || root.is_none() => (VerifyFull, NameCheck::Always),
            _ if asked == VerifyCa || named_root.is_none() => (VerifyCa, NameCheck::Never),
            _ => (VerifyCa, NameCheck::UnlessPinned),
        };

        let roots = root.as_deref().map(|root| read_pem(root)?.certificates()).transpose()?.unwrap_or_default();
        let mut context = context(parameters)?;
        if mode >= VerifyCa {
            trust(&mut context, &roots).map_err(unusable)?;
            check_revocations(&mut context, parameters, !roots.is_empty())?;
        }
        identify(&mut context, parameters)?;
        let sends_name = parameters.choice("sslsni", &[("0", false), ("1", true)])?.unwrap_or(true);
        Ok(Self { mode, name_check, roots, context: context.build(), sends_name, is_direct })
    }

    /// Whether to ask for TLS, on each attempt in turn.
    pub fn attempts(&self) -> &'static [bool] {
        match self.mode {
            Mode::Disable => &[false],
            Mode::Allow => &[false, true],
            Mode::Prefer => &[true, false],
            _ => &[true],
        }
    }

    pub fn is_optional(&self) -> bool {
        self.mode < Mode::Require
    }

    /// Whether the server agrees to TLS. Only one byte is read, so nothing unencrypted can pass for encrypted.
    pub async fn ask_server(&self, socket: &mut TcpStream) -> io::Result<bool> {
        if self.is_direct {
            return Ok(true);
        }
        let mut request = bytes::BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        match socket.read_u8().await? {
            b'S' => Ok(true),
            b'N' => Ok(false),
            b'E' => Err(io::Error::other("the server cannot take a connection now")),
            _ => Err(io::Error::other("the server is not PostgreSQL")),
        }
    }

    /// The encrypted stream, and the hash of the server's certificate for channel binding.
    pub async fn handshake(&self, socket: TcpStream, host: &str) -> Result<(SslStream<TcpStream>, Option<Vec<u8>>)> {
        let failed = |cause: &dyn std::fmt::Display| Error::failed(format!("TLS failed: {cause}"));
        let stream = self.session(host).and_then(|session| SslStream::new(session, socket));
        let mut stream = stream.map_err(|error| failed(&reason(&error)))?;
        let Err(error) = Pin::new(&mut stream).connect().await else {
            let hash = stream.ssl().peer_certificate().and_then(|certificate| binding_hash(&certificate));
            return Ok((stream, hash));
        };
        let verdict = stream.ssl().verify_result();
        Err(if verdict == X509VerifyResult::OK || self.mode < Mode::VerifyCa {
            let cause = error.ssl_error().map_or_else(|| error.to_string(), |stack| reason(stack).to_owned());
            failed(&cause).with_remedy("check the URL's TLS parameters and the server's log")
        } else if NAME_MISMATCH.contains(&verdict.as_raw()) {
            failed(&format!("the server's certificate is not valid for name {host}"))
                .with_remedy("connect by a name that it carries, or use sslmode=verify-ca with its own sslrootcert")
        } else {
            failed(&format!("the server's certificate is not trusted: {}", verdict.error_string()))
                .with_remedy("check sslrootcert, sslcrl and the certificate")
        })
    }

    fn session(&self, host: &str) -> Result<Ssl, ErrorStack> {
        let mut session = Ssl::new(&self.context)?;
        let address = host.parse::<IpAddr>().ok();
        if self.sends_name && address.is_none() {
            session.set_hostname(host)?;
        }
        if self.name_check == NameCheck::Never {
            return Ok(session);
        }
        session.param_mut().set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS);
        match address {
            Some(address) => session.param_mut().set_ip(address)?,
            None => session.param_mut().set_host(host)?,
        }
        let pinned = if self.name_check == NameCheck::UnlessPinned { self.roots.clone() } else { Vec::new() };
        let host = host.to_owned();
        session.set_verify_callback(SslVerifyMode::PEER, move |is_valid, check| {
            let is_excused = |certificate: &X509Ref| {
                pinned.iter().any(|root| root == certificate)
                    || (address.is_some() && names_address(certificate, &host))
            };
            is_valid
                || (NAME_MISMATCH.contains(&check.error().as_raw()) && check.current_cert().is_some_and(is_excused))
        });
        Ok(session)
    }
}

/// The file that a parameter names, or else libpq's default for it, where that is wanted and there.
fn file(parameters: &Parameters, name: &str, default: &str, wants_default: bool) -> Option<String> {
    let default = || files::in_home(&format!(".postgresql/{default}"))?.into_os_string().into_string().ok();
    parameters.get(name).map(str::to_owned).or_else(|| wants_default.then(default)?)
}

fn context(parameters: &Parameters) -> Result<SslContextBuilder> {
    let versions = [
        ("TLSv1", SslVersion::TLS1),
        ("TLSv1.1", SslVersion::TLS1_1),
        ("TLSv1.2", SslVersion::TLS1_2),
        ("TLSv1.3", SslVersion::TLS1_3),
    ];
    let oldest = parameters.choice("ssl_min_protocol_version", &versions)?.unwrap_or(SslVersion::TLS1_2);
    let newest = parameters.choice("ssl_max_protocol_version", &versions)?;
    let build = || -> Result<_, ErrorStack> {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        context.set_min_proto_version(Some(oldest))?;
        context.set_max_proto_version(newest)?;
        context.set_alpn_protos(b"\x0apostgresql")?;
        // A write that has to wait is taken up again from wherever its buffer then is.
        context.set_mode(SslMode::ACCEPT_MOVING_WRITE_BUFFER | SslMode::ENABLE_PARTIAL_WRITE);
        context.set_read_ahead(true);
        Ok(context)
    };
    build().map_err(unusable)
}

/// Trusts these authorities and no others. With none, it trusts the system's.
fn trust(context: &mut SslContextBuilder, roots: &[X509]) -> Result<(), ErrorStack> {
    context.set_verify(SslVerifyMode::PEER);
    if roots.is_empty() {
        return context.set_default_verify_paths();
    }
    // An intermediate authority may be named without the one above it.
    context.verify_param_mut().set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    roots.iter().try_for_each(|root| context.cert_store_mut().add_cert(root.clone()))
}

fn check_revocations(context: &mut SslContextBuilder, parameters: &Parameters, has_own_roots: bool) -> Result<()> {
    let folder = parameters.get("sslcrldir");
    let list = file(parameters, "sslcrl", "root.crl", has_own_roots && folder.is_none());
    let store = context.cert_store_mut();
    if let Some(list) = &list {
        read_text(list.as_ref())?;
        let loaded =
            store.add_lookup(X509Lookup::file()).and_then(|lookup| lookup.load_crl_file(list, SslFiletype::PEM));
        loaded.map_err(|_| Error::config(format!("{list} holds no PEM revocation list")))?;
    }
    if let Some(folder) = folder {
        let added =
            store.add_lookup(X509Lookup::hash_dir()).and_then(|lookup| lookup.add_dir(folder, SslFiletype::PEM));
        added.map_err(unusable)?;
    }
    if list.is_some() || folder.is_some() {
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL).map_err(unusable)?;
        // A chain that stopped at an intermediate authority would lack the key that signs the root's list.
        context.verify_param_mut().clear_flags(X509VerifyFlags::PARTIAL_CHAIN).map_err(unusable)?;
    }
    Ok(())
}

/// Sets the client's own certificate, if it has one.
fn identify(context: &mut SslContextBuilder, parameters: &Parameters) -> Result<()> {
    if parameters.choice("sslcertmode", &[("disable", false), ("allow", true)])? == Some(false) {
        return Ok(());
    }
    let certificate = file(parameters, "sslcert", "postgresql.crt", true);
    let key = file(parameters, "sslkey", "postgresql.key", certificate.is_some());
    let (certificate, key) = match (certificate, key) {
        (None, None) => return Ok(()),
        (Some(certificate), Some(key)) => (certificate, key),
        _ => {
            return Err(invalid_url("`sslcert` and `sslkey` go together")
                .with_remedy("the authority's certificate is `sslrootcert`"));
        }
    };
    set_identity(context, &read_pem(&certificate)?, &read_pem(&key)?, parameters.get("sslpassword"))
}

/// A file's text may be given in place of its path.
fn read_pem(source: &str) -> Result<Pem> {
    if source.contains("-----BEGIN") {
        return Ok(Pem { text: source.to_owned(), name: "a TLS parameter of the database".to_owned() });
    }
    Pem::read(Path::new(source))
}

/// libpq also accepts an IP address that is written as a name, in a certificate that lists no address.
fn names_address(certificate: &X509Ref, address: &str) -> bool {
    let alternatives = certificate.subject_alt_names();
    let alternatives = || alternatives.iter().flatten();
    let mut common_names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
    alternatives().any(|name| name.dnsname() == Some(address))
        || (alternatives().all(|name| name.ipaddress().is_none())
            && common_names.any(|name| name.data().as_slice() == address.as_bytes()))
}

/// `tls-server-end-point` of RFC 5929: the hash that the certificate is signed with, but at least SHA-256.
fn binding_hash(certificate: &X509Ref) -> Option<Vec<u8>> {
    let digest = match certificate.signature_algorithm().object().nid().signature_algorithms()?.digest {
        Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
        other => MessageDigest::from_nid(other)?,
    };
    certificate.digest(digest).ok().map(|hash| hash.to_vec())
}
