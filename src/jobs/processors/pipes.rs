//! Our ends of a command's streams, which are read and written without blocking.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

const STDERR_TAIL: usize = 2048;
const READ_SIZE: u64 = 1 << 20;
/// An exit and a cancellation wake no `poll`, so it waits ever longer between these bounds.
const SHORTEST_WAIT: Duration = Duration::from_micros(100);
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// Each stream is there until it closes.
pub(super) struct Pipes {
    pub stdin: Option<File>,
    stdout: Option<File>,
    stderr: Option<File>,
    pub output: Vec<u8>,
    /// The end of what standard error has given since this was last emptied.
    pub new_errors: Vec<u8>,
    errors: Vec<u8>,
    /// How long to wait before the next exchange. It is zero while bytes are moving.
    pause: Duration,
}

fn unblock(pipe: Option<impl Into<OwnedFd>>) -> io::Result<Option<File>> {
    let Some(pipe) = pipe.map(Into::<OwnedFd>::into) else { return Ok(None) };
    rustix::io::ioctl_fionbio(&pipe, true)?;
    Ok(Some(File::from(pipe)))
}

impl Pipes {
    pub fn of(child: &mut Child) -> io::Result<Self> {
        Ok(Self {
            stdin: unblock(child.stdin.take())?,
            stdout: unblock(child.stdout.take())?,
            stderr: unblock(child.stderr.take())?,
            output: Vec::new(),
            new_errors: Vec::new(),
            errors: Vec::new(),
            pause: Duration::ZERO,
        })
    }

    /// Moves what can be moved without blocking. `stdin` is closed once all of `input` is written.
    pub fn exchange(&mut self, input: &mut &[u8]) -> io::Result<()> {
        let unwritten = input.len();
        match self.stdin.as_mut().map(|stdin| stdin.write(input)) {
            Some(Ok(written)) => *input = &input[written..],
            Some(Err(error))
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
            // The command does not want the rest.
            _ => self.stdin = None,
        }
        self.stdin.take_if(|_| input.is_empty());

        self.new_errors.drain(..self.new_errors.len().saturating_sub(STDERR_TAIL));
        let known = self.new_errors.len();
        let read = read(&mut self.stdout, &mut self.output)? | read(&mut self.stderr, &mut self.new_errors)?;
        self.errors.extend_from_slice(&self.new_errors[known..]);
        self.errors.drain(..self.errors.len().saturating_sub(STDERR_TAIL));
        let has_moved = read || input.len() < unwritten;
        self.pause =
            if has_moved { Duration::ZERO } else { (self.pause * 2).clamp(SHORTEST_WAIT, LONGEST_WAIT) };
        Ok(())
    }

    /// Waits until a pipe is ready, or a moment has passed.
    pub fn wait(&self) {
        if self.pause.is_zero() {
            return;
        }
        let pipes =
            [(&self.stdin, PollFlags::OUT), (&self.stdout, PollFlags::IN), (&self.stderr, PollFlags::IN)];
        let mut open: Vec<_> =
            pipes.into_iter().filter_map(|(pipe, flags)| Some(PollFd::new(pipe.as_ref()?, flags))).collect();
        let _ = poll(&mut open, Timespec::try_from(self.pause).ok().as_ref());
    }

    /// Whether some process can still write to them.
    pub fn are_open(&self) -> bool {
        self.stdout.is_some() || self.stderr.is_some()
    }

    /// The end of what has come on standard error since the last call.
    pub fn take_errors(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.errors)).trim().to_owned()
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
