//! Writing results to standard output.

use std::io::Write;

use comfy_table::{Table, presets};
use serde::Serialize;

use crate::{Error, Result};

/// Prints a line. A reader that has gone, as `head` does, ends the process quietly.
pub(super) fn line(text: impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        written => written.map_err(|error| Error::failed(format!("cannot write the output: {error}"))),
    }
}

pub(super) fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value).map_err(|error| Error::failed(error.to_string()))?)
}

/// Prints rows in columns. Without a heading, it is a list of names and values.
pub(super) fn table(heading: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if !heading.is_empty() {
        table.set_header(heading);
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| inert(cell)).collect::<Vec<_>>()));
    line(table.trim_fmt())
}

/// Users' text with its control characters spelled out, so that it cannot drive the terminal.
pub(super) fn inert(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// A cell that may have no value.
pub(super) fn or_dash(text: Option<&String>) -> String {
    text.map_or("-", String::as_str).to_owned()
}
