//! Programs whose end is timed. The tests' way of running one polls for its end, which is too coarse for that.

use std::{fs::File, path::PathBuf, process::Stdio};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use crate::support::{PATIENCE, Stack};

pub const LOGS: &str = "target/bench/logs";

/// A path for a file that goes when the stack does.
pub fn scratch(name: &str) -> PathBuf {
    Stack::shared().folder().join(format!("bench-{name}"))
}

/// Runs a command, which must succeed, and returns what it printed.
pub async fn output(command: &mut Command) -> Result<String> {
    let title = format!("{:?} {:?}", command.as_std().get_program(), command.as_std().get_args().collect::<Vec<_>>());
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await.with_context(|| title.clone())?;
    ensure!(output.status.success(), "{title} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// A running contender that is given its work through a pipe. It is killed when this is dropped, and its standard error
/// goes to a file in [`LOGS`].
pub struct Rival {
    name: String,
    pub pid: u32,
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Rival {
    pub fn spawn(name: &str, command: &mut Command) -> Result<Self> {
        let log = File::create(format!("{LOGS}/{name}.log"))?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).kill_on_drop(true);
        let mut child = command.spawn().with_context(|| format!("cannot start {name}"))?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        Ok(Self { name: name.into(), pid: child.id().context("no process ID")?, child, lines })
    }

    pub async fn tell(&mut self, line: &str) -> Result<()> {
        let stdin = self.child.stdin.as_mut().context("no pipe")?;
        Ok(stdin.write_all(format!("{line}\n").as_bytes()).await?)
    }

    /// Waits for the line with which the benchmark's own programs end each piece of work.
    pub async fn done(&mut self) -> Result<()> {
        let line = timeout(PATIENCE, self.lines.next_line()).await.ok().transpose()?.flatten();
        ensure!(line.as_deref() == Some("done"), "{} did not finish its work", self.name);
        Ok(())
    }
}
