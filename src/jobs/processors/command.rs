//! A processor that runs a command for each job or batch.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use super::pipes::Pipes;
use super::process_tree::ProcessTree;
use super::terms::Terms;
use super::wire;
use crate::jobs::{Batch, BatchProcessor, JobContext, JobOutcome, ProcessError, Processor};
use crate::model::Id;
use crate::support::error::{Error, Result};

/// `EX_TEMPFAIL` of sysexits.h.
const TRY_AGAIN: i32 = 75;
/// What a shell exits with when the program that it is to run is not executable, or is missing.
const NOT_EXECUTABLE: i32 = 126;
const NOT_FOUND: i32 = 127;
/// What a shell or a container exits with when its child gets SIGKILL, as for lack of memory.
const CHILD_KILLED: i32 = 137;
const LONGEST_KEY: usize = 16 << 10;

/// Runs a command with the payload on standard input, and takes its standard output as the result.
///
/// | The command | The job |
/// |---|---|
/// | exits with 0 | succeeds |
/// | exits with 75 | waits and runs again, up to the limit on attempts |
/// | exits with 126 or 127 | fails if other jobs succeed, and otherwise waits |
/// | exits with anything else | fails, with the tail of standard error |
/// | dies of a signal that we did not send, or exits with 137 | has crashed, and runs again |
/// | cannot be started | waits, as the processor is unavailable |
///
/// It gets `DOCFOLD_JOB_ID`, `DOCFOLD_JOB_ATTEMPT` and `DOCFOLD_JOB_QUEUE`, and `DOCFOLD_JOB_KEY` and
/// `TRACEPARENT` if the job has those, but no other `DOCFOLD_` variable. When the attempt ends,
/// so does every process that it started.
///
/// As a [`BatchProcessor`], it reads a batch and writes its answer as JSON, which `docs/batches.md` describes.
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

    fn command(&self, queue: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"DOCFOLD_"))
        {
            command.env_remove(name);
        }
        command.env("DOCFOLD_JOB_QUEUE", queue);
        command
    }

    fn spawn_for_job(&self, context: &JobContext) -> io::Result<ProcessTree> {
        let mut command = self.command(context.queue());
        // No variable can hold a NUL, and one that is too long would keep the command from starting.
        let key = context.key().filter(|key| !key.contains('\0') && key.len() <= LONGEST_KEY);
        command.envs(key.map(|key| ("DOCFOLD_JOB_KEY", key)));
        command.envs(context.traceparent().map(|trace| ("TRACEPARENT", trace)));
        let marks = [
            ("DOCFOLD_JOB_ID", context.id().to_string()),
            ("DOCFOLD_JOB_ATTEMPT", context.attempt().to_string()),
        ];
        ProcessTree::spawn(&mut command, &marks)
    }

    pub(super) fn spawn_for_batches(&self, first: &Batch) -> io::Result<ProcessTree> {
        ProcessTree::spawn(
            &mut self.command(first.queue()),
            &[("DOCFOLD_PROCESS_ID", Id::new_v4().to_string())],
        )
    }

    pub(super) fn cannot_run(&self, error: io::Error) -> ProcessError {
        ProcessError::unavailable(format!("cannot run {}: {error}", self.program.display()))
    }
}

fn run(mut tree: ProcessTree, mut input: &[u8], terms: &Terms) -> io::Result<JobOutcome> {
    let mut pipes = Pipes::of(&mut tree.child)?;
    loop {
        // Asked first, so that all that the command wrote is in the pipes for this last round.
        let has_exited = tree.has_exited()?;
        pipes.exchange(&mut input)?;
        let bytes = pipes.output.len();
        match if has_exited { terms.check_size(bytes) } else { terms.check(bytes) } {
            Err(error) => return Ok(Err(error)),
            Ok(()) if has_exited => break,
            Ok(()) => pipes.wait(),
        }
    }
    let status = tree.finish()?;
    if pipes.are_open() {
        tree.kill_strays();
    }
    let tail = pipes.take_errors();
    Ok(match passing_failure(status, &format!("{status}\n{tail}")) {
        Some(error) => Err(error),
        None if status.success() => Ok(pipes.output),
        None if tail.is_empty() => Err(status.into()),
        None => Err(tail.into()),
    })
}

/// The error that `status` stands for, if it is one after which a job may run again.
pub(super) fn passing_failure(status: ExitStatus, report: &str) -> Option<ProcessError> {
    match status.code() {
        None | Some(CHILD_KILLED) => Some(ProcessError::crashed(report.trim_end())),
        Some(TRY_AGAIN) => Some(ProcessError::transient(report.trim_end())),
        Some(NOT_EXECUTABLE | NOT_FOUND) => Some(ProcessError::refused(report.trim_end())),
        Some(_) => None,
    }
}

impl Processor for CommandProcessor {
    fn process(&self, payload: &[u8], context: &JobContext) -> JobOutcome {
        let ran = self.spawn_for_job(context).and_then(|tree| run(tree, payload, &Terms::of_job(context)));
        ran.map_err(|error| self.cannot_run(error))?
    }
}

impl BatchProcessor for CommandProcessor {
    fn process_batch(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError> {
        let (line, terms) = (wire::encode(batch), Terms::of_batch(batch));
        let ran = self.spawn_for_batches(batch).and_then(|tree| run(tree, &line, &terms));
        wire::decode(&ran.map_err(|error| self.cannot_run(error))??, batch.jobs().len())
    }
}
