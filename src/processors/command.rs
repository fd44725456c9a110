//! A processor that runs a command for each job.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::process_tree::ProcessTree;
use crate::error::{Error, Result};
use crate::jobs::{JobContext, ProcessError, Processor};

/// `EX_TEMPFAIL` of sysexits.h.
const TRY_AGAIN: i32 = 75;
/// What a shell or a container exits with when its child gets SIGKILL, as for lack of memory.
const CHILD_KILLED: i32 = 137;
const LONGEST_KEY: usize = 16 << 10;
const STDERR_TAIL: usize = 2048;
const READ_SIZE: u64 = 1 << 20;
/// An exit and a cancellation wake no `poll`, so it waits ever longer between these bounds.
const SHORTEST_WAIT: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// Runs a command with the payload on standard input, and takes its standard output as the result.
///
/// | The command | The job |
/// |---|---|
/// | exits with 0 | succeeds |
/// | exits with 75 | waits and runs again, up to the limit on attempts |
/// | exits with anything else | fails, with the tail of standard error |
/// | dies of a signal that we did not send, or exits with 137 | has crashed, and runs again |
/// | cannot be started | waits, as the processor is unavailable |
///
/// It gets `DOCFOLD_JOB_ID`, `DOCFOLD_JOB_ATTEMPT` and `DOCFOLD_JOB_QUEUE`, and `DOCFOLD_JOB_KEY` and
/// `TRACEPARENT` if the job has those, but no other `DOCFOLD_` variable. When the attempt ends,
/// so does every process that it started.
#[derive(Clone, Debug)]
#[must_use]
pub struct CommandProcessor {
    program: PathBuf,
    arguments: Vec<OsString>,
}

impl CommandProcessor {
    /// Runs `program`, with no shell.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), arguments: Vec::new() }
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(Into::into));
        self
    }

    /// Checks that the program is there and may be run, without running it.
    pub fn check(&self) -> Result<()> {
        let runnable =
            |path: &Path| path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
        let search = std::env::var_os("PATH").unwrap_or_default();
        let found = match self.program.components().count() {
            1 => std::env::split_paths(&search).any(|directory| runnable(&directory.join(&self.program))),
            _ => runnable(&self.program),
        };
        if found {
            Ok(())
        } else {
            Err(Error::Invalid(format!(
                "the command {} is missing or not executable",
                self.program.display()
            )))
        }
    }

    fn spawn(&self, context: &JobContext) -> io::Result<(ProcessTree, Pipes)> {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DOCFOLD_"))
        {
            command.env_remove(name);
        }
        command.env("DOCFOLD_JOB_QUEUE", context.queue());
        // No variable can hold a NUL, and one that is too long would keep the command from starting.
        let key = context.key().filter(|key| !key.contains('\0') && key.len() <= LONGEST_KEY);
        command.envs(key.map(|key| ("DOCFOLD_JOB_KEY", key)));
        command.envs(context.traceparent().map(|trace| ("TRACEPARENT", trace)));
        let marks = [
            ("DOCFOLD_JOB_ID", context.id().to_string()),
            ("DOCFOLD_JOB_ATTEMPT", context.attempt().to_string()),
        ];
        let mut tree = ProcessTree::spawn(&mut command, &marks)?;
        let child = &mut tree.child;
        let (stdin, stdout, stderr) =
            (unblock(child.stdin.take())?, unblock(child.stdout.take())?, unblock(child.stderr.take())?);
        Ok((tree, Pipes { stdin, stdout, stderr, output: Vec::new(), errors: Vec::new() }))
    }

    fn run(&self, mut payload: &[u8], context: &JobContext) -> io::Result<Result<Vec<u8>, ProcessError>> {
        let (mut tree, mut pipes) = self.spawn(context)?;
        let mut wait = SHORTEST_WAIT;
        loop {
            // Asked first, so that all that the command wrote is in the pipes for this last round.
            let exited = tree.has_exited()?;
            let moved = pipes.exchange(&mut payload)?;
            if pipes.output.len() > context.max_result_bytes {
                return Ok(Err(context.result_too_large()));
            }
            if exited {
                break;
            }
            if context.is_cancelled() {
                return Ok(Err("it was stopped".into()));
            }
            wait = if moved { SHORTEST_WAIT } else { pipes.wait(wait).min(LONGEST_WAIT) };
        }
        let status = tree.finish()?;
        if pipes.stdout.is_some() || pipes.stderr.is_some() {
            tree.kill_strays();
        }
        let tail = String::from_utf8_lossy(&pipes.errors).trim().to_owned();
        let report = format!("{status}\n{tail}");
        Ok(match status.code() {
            Some(0) => Ok(pipes.output),
            None | Some(CHILD_KILLED) => Err(ProcessError::crashed(report.trim_end())),
            Some(TRY_AGAIN) => Err(ProcessError::transient(report.trim_end())),
            Some(_) if tail.is_empty() => Err(status.into()),
            Some(_) => Err(tail.into()),
        })
    }
}

impl Processor for CommandProcessor {
    fn process(&self, payload: &[u8], context: &JobContext) -> Result<Vec<u8>, ProcessError> {
        self.run(payload, context).map_err(|error| {
            ProcessError::unavailable(format!("cannot run {}: {error}", self.program.display()))
        })?
    }
}

/// Our ends of the command's streams, each until it closes.
struct Pipes {
    stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
    output: Vec<u8>,
    errors: Vec<u8>,
}

fn unblock(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
    pipe.map(Into::into)
        .map(|pipe| Ok(rustix::io::ioctl_fionbio(&pipe, true).map(|()| File::from(pipe))?))
        .transpose()
}

impl Pipes {
    /// Moves what can be moved without blocking, and says whether there was anything.
    fn exchange(&mut self, payload: &mut &[u8]) -> io::Result<bool> {
        let unwritten = payload.len();
        match self.stdin.as_mut().map(|stdin| stdin.write(payload)) {
            Some(Ok(written)) if written < unwritten => *payload = &payload[written..],
            Some(Err(error))
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            // All is written, or the command does not want the rest.
            _ => self.stdin = None,
        }
        let read = read(&mut self.stdout, &mut self.output)? | read(&mut self.stderr, &mut self.errors)?;
        self.errors.drain(..self.errors.len().saturating_sub(STDERR_TAIL));
        Ok(read || payload.len() < unwritten)
    }

    /// Waits until a pipe is ready or `timeout` has passed, and returns the next timeout.
    fn wait(&self, timeout: Duration) -> Duration {
        let pipes =
            [(&self.stdin, PollFlags::OUT), (&self.stdout, PollFlags::IN), (&self.stderr, PollFlags::IN)];
        let mut open: Vec<_> =
            pipes.into_iter().filter_map(|(pipe, flags)| Some(PollFd::new(pipe.as_ref()?, flags))).collect();
        let _ = poll(&mut open, Timespec::try_from(timeout).ok().as_ref());
        timeout * 2
    }
}

/// Reads as much as a pipe can hold, and says whether anything came, its end included.
fn read(pipe: &mut Option<File>, into: &mut Vec<u8>) -> io::Result<bool> {
    let (Some(open), before) = (pipe.as_mut(), into.len()) else { return Ok(false) };
    match open.take(READ_SIZE).read_to_end(into) {
        Ok(read) if (read as u64) < READ_SIZE => *pipe = None,
        Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
        _ => {}
    }
    Ok(pipe.is_none() || into.len() > before)
}
