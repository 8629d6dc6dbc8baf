//! Running the real binary, or any other program.

use std::{
    ffi::OsStr,
    fs::{self, File},
    process::{Child, ExitStatus, Stdio},
};

use nix::{sys::signal::Signal, unistd::Pid};
use tempfile::TempDir;

use super::eventually;

/// The `outboxd` binary with these arguments. [`super::Database::outboxd`] also gives it a database.
pub fn outboxd(args: &[&str]) -> Command {
    Command::new(env!("CARGO_BIN_EXE_outboxd")).args(args)
}

/// A program to run in an empty folder of its own, with none of the caller's `outboxd` settings.
#[must_use]
pub struct Command {
    command: std::process::Command,
    folder: TempDir,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = std::process::Command::new(program);
        command.current_dir(&folder).stdin(Stdio::null());
        for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if name.starts_with("OUTBOXD_") || name.starts_with("PG") || name == "DATABASE_URL" {
                command.env_remove(name);
            }
        }
        Self { command, folder }
    }

    pub fn args(mut self, args: &[&str]) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Writes a file into the program's working folder.
    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.folder.path().join(name), content).unwrap();
        self
    }

    /// Passes this TOML as `--config`.
    pub fn config(self, toml: impl AsRef<[u8]>) -> Self {
        self.file("outboxd.toml", toml).args(&["--config", "outboxd.toml"])
    }

    pub fn stdin(mut self, content: impl AsRef<[u8]>) -> Self {
        self = self.file("stdin", content);
        self.command.stdin(File::open(self.folder.path().join("stdin")).unwrap());
        self
    }

    /// Starts the program and leaves it running.
    pub fn spawn(mut self) -> Process {
        let capture = |name| File::create(self.folder.path().join(name)).unwrap();
        let title = format!("{:?} {:?}", self.command.get_program(), self.command.get_args().collect::<Vec<_>>());
        let child = self.command.stdout(capture("stdout")).stderr(capture("stderr")).spawn();
        Process {
            child: child.unwrap_or_else(|error| panic!("cannot run {title}: {error}")),
            title,
            folder: self.folder,
        }
    }

    /// Runs the program to its end, whatever its exit status.
    pub async fn output(self) -> Output {
        self.spawn().wait().await
    }

    /// Runs the program, which must exit with 0, and returns its standard output.
    pub async fn succeed(self) -> String {
        let output = self.output().await;
        assert_eq!(output.code, Some(0), "{output:#?}");
        output.stdout
    }

    /// Runs the program, which must exit with 0 and print JSON.
    pub async fn json(self) -> serde_json::Value {
        let text = self.succeed().await;
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error} in {text}"))
    }
}

/// What a program left behind.
#[derive(Debug)]
pub struct Output {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Checks for this exit status and a single line of complaint that holds each of `words`, in any case.
    #[track_caller]
    pub fn assert_fails(&self, code: i32, words: &[&str]) -> &Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_eq!(self.stderr.lines().count(), 1, "expected one line: {self:#?}");
        for word in words {
            assert!(self.stderr.to_lowercase().contains(&word.to_lowercase()), "expected {word:?}: {self:#?}");
        }
        self
    }

    #[track_caller]
    pub fn assert_hides(&self, secret: &str) -> &Self {
        assert!(!self.stdout.contains(secret) && !self.stderr.contains(secret), "{secret:?} leaked: {self:#?}");
        self
    }
}

/// A running program. Dropping it kills it, and prints its log if the test is failing.
#[must_use]
pub struct Process {
    child: Child,
    title: String,
    folder: TempDir,
}

impl Process {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().try_into().unwrap())
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once the process is reaped, its ID may be another's.
        assert!(self.is_running(), "{} has already exited", self.title);
        nix::sys::signal::kill(self.pid(), signal).unwrap();
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        self.captured("stderr")
    }

    /// The warnings and errors so far, but for the notice that a test's broker is not a durable one.
    pub fn complaints(&self) -> Vec<String> {
        let is_complaint =
            |line: &&str| (line.contains("WARN") || line.contains("ERROR")) && !line.contains("may forget");
        self.log().lines().filter(is_complaint).map(str::to_owned).collect()
    }

    /// Standard output so far.
    pub fn stdout(&self) -> String {
        self.captured("stdout")
    }

    /// Waits for a log line that holds `text`, and returns it.
    pub async fn wait_for_log(&self, text: &str) -> String {
        let find = async || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        eventually(&format!("the log says {text:?}"), find).await
    }

    /// Waits for the program to exit.
    pub async fn wait(&mut self) -> Output {
        let what = format!("{} exits", self.title);
        let status: ExitStatus = eventually(&what, async || self.child.try_wait().unwrap()).await;
        Output { code: status.code(), stdout: self.stdout(), stderr: self.log() }
    }

    /// Sends SIGTERM and checks that the program exits with 0.
    pub async fn stop(&mut self) -> Output {
        self.signal(Signal::SIGTERM);
        let output = self.wait().await;
        assert_eq!(output.code, Some(0), "the exit status after SIGTERM");
        output
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(&mut self) -> Output {
        self.signal(Signal::SIGKILL);
        self.wait().await
    }

    fn captured(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- log of {}\n{}", self.title, lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}
