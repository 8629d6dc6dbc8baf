//! A throwaway certificate authority, made with `openssl`.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use crate::support::Stack;

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

/// Each of these has `NAME.crt`, `NAME.key`, and `NAME.pem` with both:
///
/// - `ca`, and `other-ca`, which has signed only `stranger`;
/// - `server`, for the name `localhost` alone, so that 127.0.0.1 is a wrong name for the same server;
/// - `node`, for 127.0.0.1, as Sentinels and clusters announce it;
/// - `client` and `stranger`, both for the user `app`.
pub struct Certificates(PathBuf);

impl Certificates {
    pub fn new(stack: &Stack) -> Self {
        let made = Self(stack.folder().join("tls"));
        fs::create_dir(&made.0).unwrap();
        made.issue("ca", "ca", None);
        made.issue("other-ca", "other-ca", None);
        made.issue("server", "server", Some(("ca", "DNS:localhost")));
        made.issue("node", "node", Some(("ca", "IP:127.0.0.1")));
        made.issue("client", "app", Some(("ca", "DNS:app")));
        made.issue("stranger", "app", Some(("other-ca", "DNS:app")));
        made
    }

    /// Makes `NAME.pem` and the rest for `subject`, of X.509 version 1 as a plain `openssl x509 -req` does. With no
    /// authority it is self-signed.
    pub fn issue_version_1(&self, name: &str, subject: &str, authority: Option<&str>) {
        self.openssl(&format!(
            "req -config /dev/null -new {NEW_KEY} -subj /CN={subject} -keyout {name}.key -out {name}.csr"
        ));
        let signer = authority.map_or(format!("-signkey {name}.key"), |ca| format!("-CA {ca}.crt -CAkey {ca}.key"));
        self.openssl(&format!("x509 -req -days 2 -in {name}.csr {signer} -out {name}.crt"));
        self.bundle(name);
    }

    pub fn path(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }

    /// Writes a file in one step, as a secret manager does, and returns its path.
    pub fn put(&self, file: &str, content: impl AsRef<[u8]>) -> String {
        let draft = self.path(&format!("{file}.draft"));
        fs::write(&draft, content).unwrap();
        fs::rename(draft, self.path(file)).unwrap();
        self.path(file)
    }

    pub fn copy(&self, from: &str, to: &str) -> String {
        self.put(to, fs::read(self.path(from)).unwrap())
    }

    /// The `tls` line of a RabbitMQ or Redis destination.
    pub fn setting(&self, authority: &str, client: Option<&str>) -> String {
        let client = client.map(|name| self.path(&format!("{name}.pem")));
        let client = client.map(|path| format!(", cert_file = '{path}', key_file = '{path}'")).unwrap_or_default();
        format!("tls = {{ ca_file = '{}'{client} }}\n", self.path(&format!("{authority}.crt")))
    }

    /// The lines with which a Redis server takes TLS on `port`, from clients with a certificate.
    pub fn redis_lines(&self, name: &str, port: u16) -> String {
        let (own, ca) = (self.path(&format!("{name}.pem")), self.path("ca.crt"));
        format!("tls-port {port}\ntls-cert-file {own}\ntls-key-file {own}\ntls-ca-cert-file {ca}\ntls-replication yes")
    }

    fn issue(&self, name: &str, subject: &str, signed: Option<(&str, &str)>) {
        let mut line = format!(
            "req -config /dev/null -x509 -days 2 {NEW_KEY} -subj /CN={subject} -keyout {name}.key -out {name}.crt "
        );
        line += &match signed {
            Some((ca, names)) => format!("-CA {ca}.crt -CAkey {ca}.key -addext subjectAltName={names}"),
            None => "-addext basicConstraints=critical,CA:TRUE".to_owned(),
        };
        self.openssl(&line);
        self.bundle(name);
    }

    fn openssl(&self, line: &str) {
        let output = Command::new("openssl").args(line.split(' ')).current_dir(&self.0).output().expect("no openssl");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn bundle(&self, name: &str) {
        let [key, certificate] = ["key", "crt"].map(|kind| self.path(&format!("{name}.{kind}")));
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        self.put(&format!("{name}.pem"), [fs::read(key).unwrap(), fs::read(certificate).unwrap()].concat());
    }
}
