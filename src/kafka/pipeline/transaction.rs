//! The open transaction: it publishes staged records, and then commits them all.
//!
//! It has a thread of its own, so the next records are fetched and staged meanwhile. The broker's commit
//! comes first and the local one second, so the cache is never ahead of the changelog. Dropping a
//! transaction rolls its staged state back, and all that was staged after it.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::try_join_all;
use rdkafka::{Message, TopicPartitionList};
use tracing::Span;

use super::continuity::offset_metadata;
use super::group::Assignment;
use super::producer::TransactionalProducer;
use super::publishing::{DeadLetter, Publisher};
use super::staging::{Fate, StagedRecords};
use super::state::PipelineState;
use super::takeover::Tenure;
use crate::documents::StagedBatch;
use crate::kafka::client::Offsets;
use crate::kafka::topics::Positions;
use crate::kafka::topics::record::{self, Incoming, partition_of};
use crate::kafka::{Every, Phase, Shared, Step};
use crate::model::{LoggedChange, Outcome, Output};
use crate::support::failpoint;
use crate::support::log_sampler::LogSampler;
use crate::support::watchdog::WatchedStep;

/// How many staged batches may wait for the transaction, as they do during its commit.
pub(crate) const WAITING_BATCHES: usize = 16;
/// How often an idle transaction's thread shows that it is alive.
const IDLE_WAIT: Duration = Duration::from_millis(100);

/// What the session gives the transaction to do, in order.
pub(crate) enum Work<'a> {
    Publish(StagedRecords<'a>),
    /// The input has come this far without a record.
    Advance(Positions),
    /// Commit at once, and say when that is done.
    Commit(SyncSender<()>),
}

/// One assignment's transactions, one after another. A commit starts the next.
pub(crate) struct Transaction<'a> {
    shared: &'a Shared,
    assignment: &'a Assignment,
    state: &'a PipelineState,
    step: WatchedStep,
    publisher: Publisher<'a>,
    batches: Vec<StagedBatch>,
    /// What those batches have changed in each partition, if there are queues to follow that.
    changes: BTreeMap<i32, Vec<LoggedChange>>,
    /// The weight of the records that have been published since the last commit.
    input_bytes: usize,
    /// Past the records that have been published.
    next: Positions,
    /// What has been committed under this assignment. It starts empty, so the first commit covers every lane.
    committed: Positions,
    number: u64,
    span: Span,
    rejects: LogSampler,
}

impl<'a> Transaction<'a> {
    pub fn new(tenure: Tenure<'a>, starts: Positions, producer: &'a mut TransactionalProducer) -> Self {
        let Tenure { shared, state, assignment, .. } = tenure;
        Self {
            shared,
            assignment,
            state,
            step: shared.documents.watchdog().watch("waiting for staged records"),
            publisher: Publisher::new(&shared.options, producer),
            batches: Vec::new(),
            changes: BTreeMap::new(),
            input_bytes: 0,
            next: starts,
            committed: Positions::new(),
            number: 1,
            span: span(1),
            rejects: LogSampler::default(),
        }
    }

    /// Works until the session hangs up. What is not committed by then is dropped.
    pub fn run(mut self, work: Receiver<Work<'_>>) -> Step<()> {
        let mut commit = Every::new(self.shared.options.commit_interval);
        loop {
            self.step.next("waiting for staged records");
            let timeout = if self.is_empty() { IDLE_WAIT } else { commit.left().min(IDLE_WAIT) };
            match work.recv_timeout(timeout) {
                Ok(next) => self.take(next)?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            self.publisher.producer.serve_reports();
            if !self.is_empty() && commit.left().is_zero() {
                // What has piled up during a slow commit shares the next one. The interval starts at the commit's end,
                // which gives the session time to hand over the rest.
                for waiting in work.try_iter().take(WAITING_BATCHES) {
                    self.take(waiting)?;
                }
                self.commit()?;
                commit = Every::new(self.shared.options.commit_interval);
            }
        }
    }

    fn take(&mut self, work: Work<'_>) -> Step<()> {
        match work {
            Work::Publish(staged) => self.publish(staged)?,
            Work::Advance(positions) => self.next.extend(positions),
            Work::Commit(done) => {
                self.commit()?;
                let _ = done.send(());
            }
        }
        Ok(())
    }

    /// Whether a commit would have nothing to do.
    fn is_empty(&self) -> bool {
        self.next == self.committed
    }

    fn bytes(&self) -> usize {
        self.input_bytes + self.publisher.producer.bytes
    }

    /// Carries out each record's fate, after a commit if the transaction would pass its limit.
    fn publish(&mut self, StagedRecords { records, batch }: StagedRecords<'_>) -> Step<()> {
        let weight: usize = records.iter().map(|(record, _)| record.weight()).sum();
        let limit = self.state.limit.lock().bytes();
        if self.bytes() + weight > limit {
            self.commit()?;
        }
        let _span = self.span.clone().entered();
        self.step.next("publishing outputs");
        self.publisher.producer.await_room();
        let mut outcomes = batch.outcomes().iter();
        for (record, fate) in records {
            match fate {
                Fate::Skip => self.publisher.tally.nulls += 1,
                Fate::Reject(reason) => self.publisher.dead_letter(&record, record.value(), &reason)?,
                Fate::Forward(url) => self.publisher.forward(&record, record.value(), &url)?,
                Fate::Unwrap(records) => self.publisher.unwrap(&record, &records)?,
                Fate::Fold(_) => match outcomes.next() {
                    Some(Outcome::Changed(output)) => self.publish_output(&record, output)?,
                    Some(Outcome::Rejected(reason)) => {
                        self.publisher.dead_letter(&record, record.value(), reason)?
                    }
                    _ => {}
                },
            }
            self.next.insert(record.lane(), record.message.offset() + 1);
        }
        self.input_bytes += weight;
        self.batches.push(batch);
        Ok(())
    }

    fn publish_output(&mut self, record: &Incoming<'_>, output: &Output) -> Step<()> {
        if let Some(change) = self.shared.options.change_jobs.as_ref().and_then(|_| LoggedChange::of(output))
        {
            let partition = partition_of(&change.url, self.shared.changelog.partitions);
            let traceparent = record::trace_of(&record.message).map(|trace| trace.to_string());
            self.changes.entry(partition).or_default().push(LoggedChange { traceparent, ..change });
        }
        self.publisher.publish(record, output)
    }

    /// Commits on the broker, and then commits the staged state.
    fn commit(&mut self) -> Step<()> {
        if self.is_empty() {
            return Ok(());
        }
        let _span = self.span.clone().entered();

        self.step.next("committing a Kafka transaction");
        let (started, bytes, offsets) = (Instant::now(), self.bytes(), self.moved_offsets()?);
        let _settling = self.shared.settling.blocking_write();
        let changelog_ends =
            match self.publisher.producer.commit(offsets, &self.assignment.member, &self.step) {
                Ok(ends) => ends,
                Err(halt) => {
                    self.state.enter(Phase::Stalled("a commit is in doubt".into()));
                    self.state.limit.lock().failed(bytes, started.elapsed());
                    return Err(halt);
                }
            };
        self.state.limit.lock().committed(bytes, started.elapsed());

        self.step.next("storing a transaction's documents");
        self.shared.census.add_committed(self.batches.iter().flat_map(StagedBatch::outputs));
        block_on(try_join_all(self.batches.drain(..).map(StagedBatch::commit)))?;
        failpoint::hit("kafka::stored");
        tracing::debug!(bytes, took = ?started.elapsed(), "committed");
        self.record_commit(&changelog_ends, started.elapsed());
        self.begin_next();
        Ok(())
    }

    /// Publishes a transaction whose state has been committed too.
    fn record_commit(&mut self, changelog_ends: &Offsets, took: Duration) {
        let tally = std::mem::take(&mut self.publisher.tally);
        self.shared.documents.activity().commits.add(took);
        for DeadLetter { source, url, reason } in tally.dead_letters {
            if self.rejects.admits("dead letters") {
                tracing::warn!(source, url, reason, "rejected a record");
            }
            self.shared.documents.activity().reject(source, url, &reason);
        }
        if self.shared.options.change_jobs.is_some() {
            self.shared.tail.append(
                &self.shared.cache.positions().reflected,
                changelog_ends,
                std::mem::take(&mut self.changes),
            );
        }
        let input = self.next.iter().filter(|(lane, _)| !lane.routed);
        self.shared.cache.reach(changelog_ends, input.map(|(lane, offset)| (lane.partition, *offset)));
        self.state.commits.update(|commits| {
            commits.positions.clone_from(&self.next);
            commits.nulls += tally.nulls;
            commits.forwarded += tally.forwarded;
        });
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
        self.input_bytes = 0;
        self.number += 1;
        self.span = span(self.number);
    }
}

fn span(number: u64) -> Span {
    tracing::info_span!(parent: None, "transaction", number)
}
