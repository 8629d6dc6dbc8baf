//! The files in which libpq's users keep services, passwords and certificates.

use std::{
    env,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use crate::{Error, Result, secret::read_text};

/// A file under the user's home, if it is there.
pub(super) fn in_home(name: &str) -> Option<PathBuf> {
    env::home_dir().map(|home| home.join(name)).filter(|path| path.exists())
}

/// The parameters in the section `[name]` of the user's service file, or else of the system's.
pub(super) fn service(name: &str) -> Result<Vec<(String, String)>> {
    let own = env::var_os("PGSERVICEFILE").map(PathBuf::from).or_else(|| in_home(".pg_service.conf"));
    let folder = env::var_os("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
    let system = Some(Path::new(&folder).join("pg_service.conf")).filter(|path| path.exists());
    for path in own.into_iter().chain(system) {
        let text = read_text(&path)?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        if lines.any(|line| line == format!("[{name}]")) {
            let pairs = lines.take_while(|line| !line.starts_with('[')).map(|line| {
                let malformed = || Error::config(format!("{} has a line that is not NAME=VALUE", path.display()));
                line.split_once('=')
                    .map(|(name, value)| (name.trim().into(), value.trim().into()))
                    .ok_or_else(malformed)
            });
            return pairs.collect();
        }
    }
    Err(Error::config(format!("no service file defines the database service `{name}`"))
        .with_remedy("check `service`, PGSERVICE and PGSERVICEFILE"))
}

/// The password on the first line of a password file that matches a host, port, database and user.
pub(super) fn password(file: &Path, wanted: [&str; 4]) -> Result<Option<String>> {
    if file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
        return Err(Error::failed(format!("others can read the password file {}", file.display()))
            .with_remedy("run `chmod 600` on it"));
    }
    let text = read_text(file)?;
    Ok(text.lines().filter(|line| !line.starts_with('#')).map(fields).find_map(|fields| {
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(wanted.len()).filter(|_| matches)
    }))
}

/// Colons part the fields, and a backslash makes the next character plain.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.extend(characters.next()),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
