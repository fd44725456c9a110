//! A processor that keeps its command running, and gives it one batch after another.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::command::CommandProcessor;
use super::http::USUAL_SILENCE;
use super::kept_process::{KeptProcess, Reply};
use super::terms::Terms;
use super::wire;
use crate::jobs::batch::StartUp;
use crate::jobs::{Batch, BatchProcessor, JobOutcome, ProcessError};
use crate::support::error::Result;
use crate::support::log_sampler::LogSampler;

const FIRST_BACKOFF: Duration = Duration::from_millis(25);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long the processes have to end by themselves, once their input has ended.
const TIME_TO_END: Duration = Duration::from_secs(2);

/// Starts a command once for each thread, when it is first needed. It reads a batch from each line of its input,
/// and writes each answer as a line. `docs/batches.md` has the format.
///
/// | The worker | The call |
/// |---|---|
/// | answers with an array of another length or shape | fails |
/// | ends after it has begun to read the batch | has crashed, unless it exits with 75, 126 or 127 |
/// | stays [silent](Self::silence) | is a transient failure |
/// | cannot be started, or ends before it reads a batch | finds the processor unavailable |
///
/// In each case its processes are killed, and the next call starts it again.
#[must_use]
pub struct WorkerProcessor {
    command: CommandProcessor,
    silence: Duration,
    idle: Mutex<Vec<KeptProcess>>,
    /// How many have been lost since the last answer.
    losses: AtomicU32,
    log: LogSampler,
}

impl WorkerProcessor {
    /// Keeps `command` running.
    pub fn new(command: CommandProcessor) -> Self {
        Self {
            command,
            silence: USUAL_SILENCE,
            idle: Mutex::default(),
            losses: AtomicU32::new(0),
            log: LogSampler::default(),
        }
    }

    /// How long a worker may take to start, and to answer a batch that has no timeout. The default is 10 minutes.
    pub fn silence(mut self, silence: Duration) -> Self {
        self.silence = silence;
        self
    }

    /// Checks that the program is there and may be run, without running it.
    pub fn check(&self) -> Result<()> {
        self.command.check()
    }

    fn start(&self, batch: &Batch, terms: &Terms) -> Result<KeptProcess, ProcessError> {
        *batch.start_up.lock() = StartUp::UnderWay;
        if let Some(doublings) = self.losses.load(Relaxed).checked_sub(1) {
            let due = Instant::now() + (FIRST_BACKOFF * (1 << doublings.min(16))).min(LONGEST_BACKOFF);
            while Instant::now() < due {
                terms.check(0)?;
                std::thread::sleep(FIRST_BACKOFF);
            }
        }
        let started = self.command.spawn_for_batches(batch).and_then(KeptProcess::new);
        started.map_err(|error| self.command.cannot_run(error))
    }

    fn ask(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError> {
        let (line, terms) = (wire::encode(batch), Terms::of_batch(batch));
        loop {
            let kept = self.idle.lock().pop();
            let is_new = kept.is_none();
            let mut process = kept.map_or_else(|| self.start(batch, &terms), Ok)?;
            let reply = process.ask(&line, &terms, self.silence, &self.log, || {
                if is_new {
                    *batch.start_up.lock() = StartUp::Ended(Instant::now());
                }
            });
            match reply.map_err(|error| self.command.cannot_run(error))? {
                Reply::Answer(answer) => {
                    let outcomes = wire::decode(&answer, batch.jobs().len())?;
                    self.idle.lock().push(process);
                    return Ok(outcomes);
                }
                Reply::Failed(error) => return Err(error),
                Reply::NotRead(reason) if is_new => return Err(ProcessError::unavailable(reason)),
                // Whatever is wrong with it, this batch is not to blame.
                Reply::NotRead(reason) if self.log.admits("lines about workers") => {
                    tracing::warn!(?reason, "replacing a worker");
                }
                Reply::NotRead(_) => {}
            }
        }
    }
}

impl BatchProcessor for WorkerProcessor {
    fn process_batch(&self, batch: &Batch) -> Result<Vec<JobOutcome>, ProcessError> {
        let answer = self.ask(batch);
        if answer.is_ok() {
            self.losses.store(0, Relaxed);
        } else if !batch.is_cancelled() {
            self.losses.fetch_add(1, Relaxed);
        }
        answer
    }

    fn stop(&self) {
        let deadline = Instant::now() + TIME_TO_END;
        let idle = std::mem::take(&mut *self.idle.lock());
        std::thread::scope(|scope| {
            for process in idle {
                scope.spawn(move || process.end_by(deadline, &self.log));
            }
        });
    }
}
