//! Runs the `docfold` binary in a directory of its own.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// The binary under test. `DOCFOLD_TEST_BINARY` names another, such as an optimised or an older one.
pub fn docfold() -> String {
    std::env::var("DOCFOLD_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_docfold").into())
}

pub struct Sandbox(tempfile::TempDir);

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Checks for exit status `code`, and one line on standard error that holds `message`.
    #[track_caller]
    pub fn refused(self, code: i32, message: &str) {
        assert!(
            self.code == Some(code) && self.stderr.lines().count() == 1 && self.stderr.contains(message),
            "{self:?}"
        );
    }
}

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Whether any file under `directory` has the bytes of `text`.
    pub fn has_text(&self, directory: &str, text: &str) -> bool {
        // A file can vanish during the search, which is then repeated.
        super::eventually("the search ends", || {
            match self.shell(&format!("grep -rqaF '{text}' {directory}")).code {
                Some(0) => Some(true),
                Some(1) => Some(false),
                _ => None,
            }
        })
    }

    /// Runs a shell script here, with the binary in `$docfold`.
    pub fn shell(&self, script: &str) -> Finished {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .current_dir(&self.0)
            .env("docfold", docfold())
            .env("TMPDIR", self.0.path());
        Finished::of(&mut shell)
    }

    /// `docfold` with `arguments`, which are split at white space.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(docfold());
        command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .env("TMPDIR", self.0.path())
            .stdin(Stdio::null());
        command
    }

    pub fn run(&self, arguments: &str) -> Finished {
        Finished::of(&mut self.command(arguments))
    }
}

/// A child that is killed when the test ends.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Waits until a failpoint has stopped the process.
    pub fn await_freeze(&self) {
        let stat = format!("/proc/{}/stat", self.0.id());
        super::eventually("it freezes", || {
            std::fs::read_to_string(&stat).unwrap().contains(") T ").then_some(())
        });
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Waits for the end. `None` means that a signal killed it.
    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        super::eventually("the process ends", || self.0.try_wait().unwrap()).code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A server that ends, and takes its directory along, when this is dropped or the test process
/// ends, however that happens.
pub struct Tethered(Child);

impl Tethered {
    /// Runs `command` until it is sent `signal`. Its output goes to the file `output` in `directory`.
    pub fn start(signal: &str, command: &[&str], directory: &std::path::Path) -> Self {
        let log = std::fs::File::options().append(true).create(true).open(directory.join("output")).unwrap();
        // If it has ended by itself, the directory stays, for what the output says.
        let script =
            format!(r#""$@" & read keep; kill -s {signal} $! || keep=yes; wait; [ "$keep" ] || rm -rf "$0""#);
        let mut shell = Command::new("sh");
        shell.args(["-c", &script]).arg(directory).args(command).stdin(Stdio::piped());
        Self(shell.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }

    /// Ends it, and keeps the directory.
    pub fn stop(self) {
        std::io::Write::write_all(&mut self.0.stdin.as_ref().unwrap(), b"keep\n").unwrap();
    }
}

impl Drop for Tethered {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// Whether the process is there and not a zombie.
pub fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}
