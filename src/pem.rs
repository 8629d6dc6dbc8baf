//! Reading PEM files, with messages that name the file. The parsers' own can quote a key.

use std::path::Path;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::{Error, Result, secret::read_text};

/// The text of a file that holds one or more certificates.
pub(crate) fn certificates(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(text),
        _ => Err(Error::config(format!(
            "{} holds no PEM certificate: it needs the lines from BEGIN CERTIFICATE to END CERTIFICATE",
            path.display()
        ))),
    }
}

/// The text of a file that holds a private key.
pub(crate) fn key(path: &Path) -> Result<String> {
    let text = read_text(path)?;
    match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        Ok(_) => Ok(text),
        Err(_) => Err(Error::config(format!(
            "{} holds no unencrypted PEM private key: convert it with `openssl pkey`",
            path.display()
        ))),
    }
}
