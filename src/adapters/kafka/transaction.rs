//! The open transaction: it stages and publishes each polled record, and then commits them all.
//!
//! The broker's commit comes first and the local one second, so the cache is never ahead of the
//! changelog. Dropping a transaction rolls its staged state back.

use std::collections::HashSet;
use std::time::Instant;

use futures::executor::block_on;
use futures::future::try_join_all;
use rdkafka::{Message, TopicPartitionList};
use tracing::Span;

use super::continuity::CHANGELOG_MARK;
use super::group::{Assignment, Lane, Positions};
use super::producer::TransactionalProducer;
use super::publishing::Publisher;
use super::record::{Incoming, partition_of};
use super::sizing::TransactionLimit;
use super::status::{Phase, Shared};
use super::{Halt, Step};
use crate::documents::{ACTOR_BYTES, StagedBatch, Stager};
use crate::error::Error;
use crate::failpoint;
use crate::model::Document;
use crate::watchdog::WatchedStep;

/// What becomes of a polled record.
enum Fate {
    /// Its value is null.
    Skip,
    Reject(String),
    /// Another instance owns this Url, which is in this partition.
    Forward(String, i32),
    Fold(Document),
}

/// One assignment's transactions, one after another. A commit starts the next.
pub(super) struct Transaction<'a> {
    shared: &'a Shared,
    assignment: &'a Assignment,
    limit: &'a mut TransactionLimit,
    step: &'a WatchedStep,
    stager: Stager,
    publisher: Publisher<'a>,
    batches: Vec<StagedBatch>,
    /// The weight of the records that have been folded since the last commit.
    input_bytes: usize,
    /// Past the records that have been folded.
    pub next: Positions,
    /// What has been committed under this assignment. It starts empty, so the first commit covers every lane.
    committed: Positions,
    number: u64,
    span: Span,
}

impl<'a> Transaction<'a> {
    pub fn new(
        shared: &'a Shared,
        assignment: &'a Assignment,
        producer: &'a mut TransactionalProducer,
        limit: &'a mut TransactionLimit,
        step: &'a WatchedStep,
    ) -> Self {
        Self {
            shared,
            assignment,
            limit,
            step,
            stager: shared.documents.stager(),
            publisher: Publisher::new(&shared.options, producer),
            batches: Vec::new(),
            input_bytes: 0,
            next: Positions::new(),
            committed: Positions::new(),
            number: 1,
            span: span(1),
        }
    }

    /// Whether a commit would have nothing to do.
    pub fn is_empty(&self) -> bool {
        self.next == self.committed
    }

    /// The size at which it commits early.
    pub fn limit(&self) -> usize {
        self.limit.bytes()
    }

    fn bytes(&self) -> usize {
        self.input_bytes + self.publisher.bytes
    }

    /// Takes in the delivery reports that are ready, which frees their records.
    pub fn serve_reports(&self) {
        self.publisher.producer.serve_reports();
    }

    /// Adds `records`, and commits on the way whenever the transaction would pass its limit.
    pub fn add(&mut self, records: &[Incoming<'_>]) -> Step<()> {
        let mut fates: Vec<Fate> = records.iter().map(|record| self.fate_of(record)).collect();
        let mut done = 0;
        while done < records.len() {
            let (records, fates) = (&records[done..], &mut fates[done..]);
            if self.bytes() + records.iter().map(weight).sum::<usize>() > self.limit() {
                self.commit()?;
            }
            let _span = self.span.clone().entered();
            self.step.next("folding the input");
            let batch = self.stage_what_fits(records, fates)?;
            failpoint::hit("kafka::staged");
            done += self.publish(records, fates, &batch)?;
            self.batches.push(batch);
        }
        Ok(())
    }

    fn fate_of(&self, record: &Incoming<'_>) -> Fate {
        let document = match record.decode(&self.shared.options.decoder) {
            None => return Fate::Skip,
            Some(Err(reason)) => return Fate::Reject(reason.to_string()),
            Some(Ok(document)) => document,
        };
        let partition = partition_of(document.url(), self.shared.changelog.partitions);
        if self.assignment.owned.contains(&partition) {
            Fate::Fold(document)
        } else {
            Fate::Forward(document.url().to_owned(), partition)
        }
    }

    /// Stages as many of the updates to fold as one batch holds.
    ///
    /// An output's size is known only once it is staged. An update whose output the broker would
    /// refuse is rejected, and the batch is staged again without it.
    fn stage_what_fits(&mut self, records: &[Incoming<'_>], fates: &mut [Fate]) -> Step<StagedBatch> {
        loop {
            let (mut indexes, mut updates) = (Vec::new(), Vec::new());
            for (index, fate) in fates.iter().enumerate() {
                if let Fate::Fold(update) = fate {
                    indexes.push(index);
                    updates.push(update.clone());
                }
            }
            let batch = block_on(self.stager.stage_some(&updates))?;
            let mut urls_with_a_misfit = HashSet::new();
            for (index, outcome) in indexes.into_iter().zip(batch.outcomes()) {
                let Some(output) = outcome.output() else { continue };
                let Some(reason) = self.publisher.misfit(&records[index], &output.document) else { continue };
                // Only a Url's first misfit is certain, because its later outputs were built on that one.
                if urls_with_a_misfit.insert(output.document.url()) {
                    fates[index] = Fate::Reject(reason);
                }
            }
            if urls_with_a_misfit.is_empty() {
                return Ok(batch);
            }
        }
    }

    /// Carries out each record's fate, up to the first update that `batch` does not hold. Returns how
    /// many records that was.
    fn publish(&mut self, records: &[Incoming<'_>], fates: &[Fate], batch: &StagedBatch) -> Step<usize> {
        let mut outcomes = batch.outcomes().iter();
        for (count, (record, fate)) in records.iter().zip(fates).enumerate() {
            match fate {
                Fate::Skip => self.publisher.tally.nulls += 1,
                Fate::Reject(reason) => self.publisher.dead_letter(record, reason)?,
                Fate::Forward(url, partition) => self.publisher.forward(record, url, *partition)?,
                Fate::Fold(_) => {
                    let Some(outcome) = outcomes.next() else { return Ok(count) };
                    if let Some(output) = outcome.output() {
                        self.publisher.publish(record, output)?;
                    }
                }
            }
            self.input_bytes += weight(record);
            let lane = Lane { routed: record.routed, partition: record.message.partition() };
            self.next.insert(lane, record.message.offset() + 1);
        }
        Ok(records.len())
    }

    /// Queues the change jobs, commits on the broker, and then commits the staged state.
    pub fn commit(&mut self) -> Step<()> {
        if self.is_empty() {
            return Ok(());
        }
        let _span = self.span.clone().entered();
        self.queue_change_jobs()?;

        self.step.next("committing a Kafka transaction");
        let (started, bytes, offsets) = (Instant::now(), self.bytes(), self.moved_offsets()?);
        let _settling = self.shared.settling.blocking_write();
        let changelog_ends = match self.publisher.producer.commit(offsets, &self.assignment.member, self.step)
        {
            Ok(ends) => ends,
            Err(halt) => {
                self.shared.enter(Phase::Stalled("a commit is in doubt".into()));
                self.limit.failed(bytes, started.elapsed());
                return Err(halt);
            }
        };
        self.limit.committed(bytes, started.elapsed());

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
        block_on(jobs.queue(self.batches.iter().flat_map(StagedBatch::outputs))).map_err(job_failure)
    }

    /// The offsets to commit, each marked with the changelog.
    fn moved_offsets(&self) -> Step<TopicPartitionList> {
        let mut moved = self.next.clone();
        moved.retain(|lane, next| self.committed.get(lane) != Some(next));
        let offsets = self.shared.options.offset_list(moved)?;
        let mark = format!("{CHANGELOG_MARK}{}", self.shared.changelog.name);
        for mut element in offsets.elements() {
            element.set_metadata(&mark);
        }
        Ok(offsets)
    }

    fn begin_next(&mut self) {
        self.committed.clone_from(&self.next);
        self.input_bytes = 0;
        self.publisher.bytes = 0;
        self.number += 1;
        self.span = span(self.number);
    }
}

fn span(number: u64) -> Span {
    tracing::info_span!(parent: None, "transaction", number)
}

/// No less than the memory that the record holds, or the permits that its update takes.
pub(super) fn weight(record: &Incoming<'_>) -> usize {
    record.message.payload_len() + record.envelope_bytes + ACTOR_BYTES
}

/// A job storage that has failed for good is for its owner to notice. Any other may come back.
pub(super) fn job_failure(error: Error) -> Halt {
    Halt::Retry(format!("cannot queue jobs: {error}"))
}
