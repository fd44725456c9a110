//! The open transaction: it publishes staged records, and then commits them all.
//!
//! It has a thread of its own, so the next records are fetched and staged meanwhile. The broker's commit
//! comes first and the local one second, so the cache is never ahead of the changelog. Dropping a
//! transaction rolls its staged state back, and all that was staged after it.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::try_join_all;
use parking_lot::Mutex;
use rdkafka::{Message, TopicPartitionList};
use tracing::Span;

use super::continuity::offset_metadata;
use super::group::{Assignment, Positions};
use super::producer::TransactionalProducer;
use super::publishing::Publisher;
use super::sizing::TransactionLimit;
use super::staging::{Fate, StagedRecords};
use super::status::{Every, Phase, Shared};
use super::{Halt, Step};
use crate::documents::StagedBatch;
use crate::error::Error;
use crate::failpoint;
use crate::model::TraceParent;
use crate::watchdog::WatchedStep;

/// How often an idle transaction's thread shows that it is alive.
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// What the session gives the transaction to do, in order.
pub(super) enum Work<'a> {
    Publish(StagedRecords<'a>),
    /// The input has come this far without a record.
    Advance(Positions),
    /// Commit at once, and say when that is done.
    Commit(SyncSender<()>),
}

/// One assignment's transactions, one after another. A commit starts the next.
pub(super) struct Transaction<'a> {
    shared: &'a Shared,
    assignment: &'a Assignment,
    limit: &'a Mutex<TransactionLimit>,
    step: WatchedStep,
    publisher: Publisher<'a>,
    batches: Vec<StagedBatch>,
    /// By Url, the trace context of the last record that has changed it and had one. It is for its job.
    traces: HashMap<String, TraceParent>,
    /// Whether those batches may start generations.
    overrules: bool,
    /// The weight of the records that have been published since the last commit.
    input_bytes: usize,
    /// Past the records that have been published.
    next: Positions,
    /// What has been committed under this assignment. It starts empty, so the first commit covers every lane.
    committed: Positions,
    number: u64,
    span: Span,
}

impl<'a> Transaction<'a> {
    pub fn new(
        shared: &'a Shared,
        assignment: &'a Assignment,
        starts: Positions,
        producer: &'a mut TransactionalProducer,
        limit: &'a Mutex<TransactionLimit>,
    ) -> Self {
        Self {
            shared,
            assignment,
            limit,
            step: shared.documents.watchdog().watch("waiting for staged records"),
            publisher: Publisher::new(&shared.options, producer),
            batches: Vec::new(),
            traces: HashMap::new(),
            overrules: false,
            input_bytes: 0,
            next: starts,
            committed: Positions::new(),
            number: 1,
            span: span(1),
        }
    }

    /// Works until the session hangs up. What is not committed by then is dropped.
    pub fn run(mut self, work: Receiver<Work<'_>>) -> Step<()> {
        let mut commit = Every::new(self.shared.options.commit_interval);
        loop {
            self.step.next("waiting for staged records");
            let timeout = if self.is_empty() { IDLE_WAIT } else { commit.left().min(IDLE_WAIT) };
            match work.recv_timeout(timeout) {
                Ok(Work::Publish(staged)) => self.publish(staged)?,
                Ok(Work::Advance(positions)) => self.next.extend(positions),
                Ok(Work::Commit(done)) => {
                    self.commit()?;
                    let _ = done.send(());
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            self.publisher.producer.serve_reports();
            if !self.is_empty() && commit.tick() {
                self.commit()?;
            }
        }
    }

    /// Whether a commit would have nothing to do.
    fn is_empty(&self) -> bool {
        self.next == self.committed
    }

    fn bytes(&self) -> usize {
        self.input_bytes + self.publisher.bytes
    }

    /// Carries out each record's fate, after a commit if the transaction would pass its limit.
    ///
    /// Records that start a generation share no transaction with updates. A replay can put the two topics
    /// in another order, and the jobs of an aborted try would then outrank those of the real outcome.
    fn publish(&mut self, StagedRecords { records, batch, overrules }: StagedRecords<'_>) -> Step<()> {
        let weight: usize = records.iter().map(|(record, _)| record.weight()).sum();
        let limit = self.limit.lock().bytes();
        if self.bytes() + weight > limit || overrules != self.overrules {
            self.commit()?;
        }
        self.overrules = overrules;
        let _span = self.span.clone().entered();
        self.step.next("publishing outputs");
        let mut outcomes = batch.outcomes().iter();
        for (record, fate) in records {
            match fate {
                Fate::Skip => self.publisher.tally.nulls += 1,
                Fate::Reject(reason) => self.publisher.dead_letter(&record, &reason)?,
                Fate::Forward(url, partition) => self.publisher.forward(&record, &url, partition)?,
                Fate::Fold(_) => {
                    if let Some(output) = outcomes.next().and_then(|outcome| outcome.output()) {
                        self.publisher.publish(&record, output)?;
                        if let Some(trace) =
                            self.shared.options.change_jobs.as_ref().and_then(|_| record.trace())
                        {
                            self.traces.insert(output.document.url().to_owned(), trace);
                        }
                    }
                }
            }
            self.next.insert(record.lane(), record.message.offset() + 1);
        }
        self.input_bytes += weight;
        self.batches.push(batch);
        Ok(())
    }

    /// Queues the change jobs, commits on the broker, and then commits the staged state.
    fn commit(&mut self) -> Step<()> {
        if self.is_empty() {
            return Ok(());
        }
        let _span = self.span.clone().entered();
        self.queue_change_jobs()?;

        self.step.next("committing a Kafka transaction");
        let (started, bytes, offsets) = (Instant::now(), self.bytes(), self.moved_offsets()?);
        let _settling = self.shared.settling.blocking_write();
        let changelog_ends =
            match self.publisher.producer.commit(offsets, &self.assignment.member, &self.step) {
                Ok(ends) => ends,
                Err(halt) => {
                    self.shared.enter(Phase::Stalled("a commit is in doubt".into()));
                    self.limit.lock().failed(bytes, started.elapsed());
                    return Err(halt);
                }
            };
        self.limit.lock().committed(bytes, started.elapsed());

        self.step.next("storing a transaction's documents");
        block_on(try_join_all(self.batches.drain(..).map(StagedBatch::commit)))?;
        failpoint::hit("kafka::stored");
        tracing::debug!(bytes, took = ?started.elapsed(), "committed");
        let tally = std::mem::take(&mut self.publisher.tally);
        self.shared.committed(&self.next, changelog_ends, tally, started.elapsed());
        self.begin_next();
        Ok(())
    }

    fn queue_change_jobs(&self) -> Step<()> {
        let Some(jobs) = &self.shared.options.change_jobs else { return Ok(()) };
        self.step.next("queueing change jobs");
        let outputs: Vec<_> = self.batches.iter().flat_map(StagedBatch::outputs).collect();
        let traces = &self.traces;
        block_on(jobs.queue(&outputs, &|url| traces.get(url).copied())).map_err(job_failure)
    }

    /// The offsets to commit, each marked with the changelog and this instance.
    fn moved_offsets(&self) -> Step<TopicPartitionList> {
        let mut moved = self.next.clone();
        moved.retain(|lane, next| self.committed.get(lane) != Some(next));
        let offsets = self.shared.options.offset_list(moved)?;
        let mark = offset_metadata(&self.shared.changelog.name, &self.shared.instance);
        for mut element in offsets.elements() {
            element.set_metadata(&mark);
        }
        Ok(offsets)
    }

    fn begin_next(&mut self) {
        self.committed.clone_from(&self.next);
        self.traces.clear();
        self.input_bytes = 0;
        self.publisher.bytes = 0;
        self.number += 1;
        self.span = span(self.number);
    }
}

fn span(number: u64) -> Span {
    tracing::info_span!(parent: None, "transaction", number)
}

/// A job storage that has failed for good is for its owner to notice. Any other may come back.
pub(super) fn job_failure(error: Error) -> Halt {
    Halt::Retry(format!("cannot queue jobs: {error}"))
}
