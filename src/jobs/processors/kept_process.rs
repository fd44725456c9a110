//! One running worker, and the exchange of a line with it.
//!
//! What is left in the pipe shows whether the worker has begun to read. That tells its start-up from its work,
//! and a worker that is broken from one that a job has killed, with no word that it would have to say.

use std::fs::File;
use std::io;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;

use super::command::passing_failure;
use super::pipes::Pipes;
use super::process_tree::ProcessTree;
use super::terms::Terms;
use crate::jobs::ProcessError;
use crate::support::error::clipped_reason;
use crate::support::log_sampler::LogSampler;

/// Dropping it kills all of its processes.
pub(super) struct KeptProcess {
    tree: ProcessTree,
    pipes: Pipes,
    /// It keeps the worker's input open between batches.
    input: File,
    /// This much of the output is known to have no line's end.
    searched: usize,
}

pub(super) enum Reply {
    Answer(Vec<u8>),
    Failed(ProcessError),
    /// The worker is of no more use, and has seen nothing of the batch.
    NotRead(String),
}

impl KeptProcess {
    pub fn new(mut tree: ProcessTree) -> io::Result<Self> {
        let mut pipes = Pipes::of(&mut tree.child)?;
        let input = pipes.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self { tree, pipes, input, searched: 0 })
    }

    /// Sends `line`, and waits for the answer. It calls `on_reading` when the worker begins to read.
    pub fn ask(
        &mut self,
        line: &[u8],
        terms: &Terms,
        silence: Duration,
        log: &LogSampler,
        on_reading: impl Fn(),
    ) -> io::Result<Reply> {
        if !self.exchange(&mut &[][..], log)?.is_empty() {
            return Ok(Reply::NotRead("the worker gave an answer when it had no batch".into()));
        }
        self.pipes.stdin = Some(self.input.try_clone()?);
        let (mut unwritten, mut has_read, mut since) = (line, false, Instant::now());
        loop {
            // Asked first, so that all that the worker wrote is in the pipes for this last round.
            let has_exited = self.tree.has_exited()?;
            let mut answers = self.exchange(&mut unwritten, log)?;
            let written = (line.len() - unwritten.len()) as u64;
            if !has_read && rustix::io::ioctl_fionread(&self.input)? < written {
                (has_read, since) = (true, Instant::now());
                on_reading();
            }

            let error = if let Some(answer) = answers.pop() {
                if has_read && unwritten.is_empty() && answers.is_empty() {
                    // These lines are about other jobs than the next ones, which may be purged before those fail.
                    self.pipes.take_errors();
                    return Ok(Reply::Answer(answer));
                }
                "the worker gave an answer out of turn".into()
            } else if has_exited {
                self.cause_of_end()?
            } else if let Err(error) = terms.check(self.pipes.output.len()) {
                return Ok(Reply::Failed(error));
            } else if since.elapsed() > silence && !(has_read && terms.has_timeout) {
                ProcessError::transient(format!(
                    "the worker gave no answer for {silence:?} (processor-silence)"
                ))
            } else {
                self.pipes.wait();
                continue;
            };
            return Ok(if has_read { Reply::Failed(error) } else { Reply::NotRead(error.message().into()) });
        }
    }

    /// Ends the worker's input, and gives it until `deadline` to end.
    pub fn end_by(self, deadline: Instant, log: &LogSampler) {
        let Self { tree, mut pipes, input, .. } = self;
        drop(input);
        while Instant::now() < deadline
            && tree.has_exited().is_ok_and(|has_exited| !has_exited)
            && pipes.exchange(&mut &[][..]).is_ok()
        {
            log_errors(log, &mut pipes);
            log_lines(log, "stdout", &std::mem::take(&mut pipes.output));
            pipes.wait();
        }
    }

    /// Returns the whole lines of output that are JSON arrays, and logs all others.
    fn exchange(&mut self, input: &mut &[u8], log: &LogSampler) -> io::Result<Vec<Vec<u8>>> {
        self.pipes.exchange(input)?;
        log_errors(log, &mut self.pipes);
        let output = &mut self.pipes.output;
        let last_end = output[self.searched..].iter().rposition(|byte| *byte == b'\n');
        let whole = last_end.map_or(0, |end| self.searched + end + 1);
        let mut answers = Vec::new();
        for line in output[..whole].split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii) {
            if line.starts_with(b"[") && serde_json::from_slice::<IgnoredAny>(line).is_ok() {
                answers.push(line.to_vec());
            } else {
                log_lines(log, "stdout", line);
            }
        }
        output.drain(..whole);
        self.searched = output.len();
        Ok(answers)
    }

    fn cause_of_end(&mut self) -> io::Result<ProcessError> {
        let status = self.tree.finish()?;
        self.tree.kill_strays();
        let report = format!("the worker ended with {status}\n{}", self.pipes.take_errors());
        Ok(passing_failure(status, &report).unwrap_or_else(|| ProcessError::crashed(report.trim_end())))
    }
}

/// A line that has no end yet waits for it.
fn log_errors(log: &LogSampler, pipes: &mut Pipes) {
    let whole = pipes.new_errors.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    log_lines(log, "stderr", pipes.new_errors.drain(..whole).as_slice());
}

fn log_lines(log: &LogSampler, stream: &str, text: &[u8]) {
    let lines = text.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    for line in lines.take_while(|_| log.admits("lines of workers")) {
        tracing::info!(stream, line = ?clipped_reason(&String::from_utf8_lossy(line)), "a worker has printed");
    }
}
