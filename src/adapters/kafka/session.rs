//! The work on one assignment: restore its state, then consume, fold and commit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use futures::future::try_join_all;
use rdkafka::Message;

use super::continuity::{self, CHANGELOG_MARK, GroupOffsets};
use super::group::{Assignment, Group, Lane, Positions};
use super::ownership::Pulse;
use super::producer::TransactionalProducer;
use super::record::Incoming;
use super::replay::Replay;
use super::sizing::TransactionLimit;
use super::status::{Every, Phase, Shared};
use super::transaction::{Folder, Transaction};
use super::{Halt, Step};
use crate::adapters::jobs::BACKLOG_POLL;
use crate::documents::{ACTOR_BYTES, StagedBatch};
use crate::error::Error;
use crate::failpoint;
use crate::watchdog::WatchedStep;

const BATCH_BYTES: usize = 4 << 20;
pub(super) const POLL: Duration = Duration::from_millis(100);
const IDLE_COMMIT_INTERVAL: Duration = Duration::from_secs(2);
/// Polling the group while the backlog is full means fetching again, so it is put off this long.
const UNPOLLED_WAIT: Duration = Duration::from_millis(500);
/// How long nothing may arrive while the broker has input for us.
const FETCH_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Session<'a> {
    shared: &'a Shared,
    group: &'a Group,
    assignment: Arc<Assignment>,
    producer: &'a mut TransactionalProducer,
    limit: &'a mut TransactionLimit,
    step: &'a WatchedStep,
    transaction: Transaction,
    /// Past the records that have been folded.
    next: Positions,
    /// What this session has committed. It starts empty, so its first commit covers every lane.
    committed: Positions,
    /// How many more records the backlog of jobs is sure to have room for.
    credit: u64,
    /// Since when the input has been longer than what we have read, with nothing arriving.
    starved_since: Option<Instant>,
}

impl<'a> Session<'a> {
    pub fn new(
        shared: &'a Shared,
        group: &'a Group,
        assignment: Arc<Assignment>,
        producer: &'a mut TransactionalProducer,
        limit: &'a mut TransactionLimit,
        step: &'a WatchedStep,
    ) -> Self {
        Self {
            shared,
            group,
            assignment,
            producer,
            limit,
            step,
            transaction: Transaction::default(),
            next: Positions::new(),
            committed: Positions::new(),
            credit: 0,
            starved_since: None,
        }
    }

    pub fn run(mut self) -> Step<()> {
        self.restore()?;
        self.resume()?;
        let mut commit = Every::new(self.shared.options.commit_interval);
        let mut idle_commit = Every::new(IDLE_COMMIT_INTERVAL);
        while !self.shared.stop.is_cancelled() {
            if self.credit == 0 {
                self.commit()?;
                self.await_room()?;
            }
            self.step.next("reading the input");
            self.shared.status.lock().pulse.beat(Instant::now());
            let timeout = if self.next == self.committed { POLL } else { commit.left().min(POLL) };
            let records = self.poll(timeout)?;
            if !records.is_empty() {
                self.starved_since = None;
                self.fold(&records)?;
            } else if idle_commit.tick() {
                // Left uncommitted, a trailing marker that expires would look like lost input.
                self.next.extend(self.group.polled()?);
                self.verify_fetching()?;
            }
            drop(records);
            self.producer.serve_reports();
            if self.next != self.committed && commit.tick() {
                self.commit()?;
            }
        }
        self.commit()
    }

    /// State is only ever merged, so what the cache holds from an earlier ownership does no harm.
    fn restore(&self) -> Step<()> {
        let Shared { options, probe, documents, status, stop, .. } = self.shared;
        self.step.next("checking the group's offsets");
        let offsets = GroupOffsets::read(options, probe)?;
        offsets.verify_changelog()?;
        let input_read = status.lock().input_read.clone();
        offsets.report_forgotten_input(&input_read)?;

        let reflected = status.lock().reflected.clone();
        let start = |partition: &i32| (*partition, reflected.get(partition).copied().unwrap_or(0));
        let from = self.assignment.owned.iter().map(start).collect();
        let replay = Replay { options, probe, documents, partitions: Some(self.shared.changelog.partitions) };
        replay.run(from, |reached, left| {
            self.step.next("restoring state");
            let mut status = status.lock();
            status.reflected.extend(reached);
            status.phase = Phase::Restoring(left);
            drop(status);
            self.group.poll(&self.assignment, Duration::ZERO)?;
            if stop.is_cancelled() { Err(Halt::Interrupted) } else { Ok(()) }
        })
    }

    /// Starts fetching where the group left off. The instance is ready once a commit has shown that
    /// it can make progress, and has marked every offset with the changelog.
    fn resume(&mut self) -> Step<()> {
        let Shared { options, probe, status, .. } = self.shared;
        self.step.next("getting the committed offsets");
        let committed = self.group.committed(&self.assignment)?;
        self.next = continuity::starts(options, probe, &self.assignment.lanes, &committed)?;
        self.group.resume(&self.next)?;
        self.commit()?;
        let mut status = status.lock();
        status.phase = Phase::Running;
        status.owned = self.assignment.owned.clone();
        status.committed = self.next.clone();
        status.owners = None;
        status.pulse = Pulse::default();
        status.pulse.beat(Instant::now());
        tracing::info!("folding {} into {}", options.input, options.output);
        Ok(())
    }

    /// Slows the input to the pace of the jobs that it makes.
    fn await_room(&mut self) -> Step<()> {
        let Some(jobs) = &self.shared.options.change_jobs else {
            self.credit = u64::MAX;
            return Ok(());
        };
        let (started, mut suspended) = (Instant::now(), false);
        loop {
            self.step.next("asking for room in the backlog");
            self.credit = block_on(jobs.scheduler.room()).map_err(job_failure)?;
            if self.credit > 0 {
                return if suspended { self.group.resume(&self.next) } else { Ok(()) };
            }
            if self.shared.stop.is_cancelled() {
                return Err(Halt::Interrupted);
            }
            if suspended {
                self.group.poll(&self.assignment, BACKLOG_POLL)?;
            } else if started.elapsed() > UNPOLLED_WAIT {
                self.group.suspend()?;
                suspended = true;
            } else {
                std::thread::sleep(BACKLOG_POLL);
            }
            self.shared.status.lock().pulse.beat(Instant::now());
        }
    }

    /// Waits for one record, and takes those that are ready behind it.
    fn poll(&self, mut timeout: Duration) -> Step<Vec<Incoming<'a>>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES.min(self.limit.bytes())
            && (records.len() as u64) < self.credit
            && let Some(record) = self.group.poll(&self.assignment, std::mem::take(&mut timeout))?
        {
            bytes += weight(&record);
            records.push(record);
        }
        self.group.bound_prefetch(&records)?;
        Ok(records)
    }

    /// An idle consumer and one that has stopped fetching look alike, so the broker is asked. Input
    /// behind a producer's open transaction is not ours to read yet.
    fn verify_fetching(&mut self) -> Step<()> {
        let next = &self.next;
        let is_behind = |ends: &Positions| next.iter().any(|(lane, next)| ends.get(lane) > Some(next));
        let status = self.shared.status.lock();
        if status.unreachable.is_some() || !is_behind(&status.ends) {
            self.starved_since = None;
            return Ok(());
        }
        drop(status);
        if self.starved_since.get_or_insert_with(Instant::now).elapsed() < FETCH_PATIENCE {
            return Ok(());
        }
        self.starved_since = None;
        if is_behind(&self.group.readable_ends(&self.assignment)?) {
            return Err(Halt::Rejoin(format!(
                "input is waiting, and none has arrived in {FETCH_PATIENCE:?}"
            )));
        }
        Ok(())
    }

    fn fold(&mut self, mut records: &[Incoming<'_>]) -> Step<()> {
        failpoint::hit("kafka::consumed");
        self.credit -= records.len() as u64;
        let (Shared { options, documents, .. }, mut size) = (self.shared, records.len());
        while !records.is_empty() {
            let part = &records[..size.min(records.len())];
            let bytes: usize = part.iter().map(weight).sum();
            if self.transaction.bytes + bytes > self.limit.bytes() {
                self.commit()?;
            }
            self.step.next("folding the input");
            let (producer, transaction) = (&mut *self.producer, &mut self.transaction);
            if !(Folder { options, documents, owned: &self.assignment.owned, producer, transaction })
                .fold(part)?
            {
                size = part.len() / 2;
                continue;
            }
            self.transaction.bytes += bytes;
            for Incoming { message, routed, .. } in part {
                self.next
                    .insert(Lane { routed: *routed, partition: message.partition() }, message.offset() + 1);
            }
            records = &records[part.len()..];
        }
        Ok(())
    }

    /// Publishes first and stores second, so the cache is never ahead of the changelog.
    fn commit(&mut self) -> Step<()> {
        let mut moved = self.next.clone();
        moved.retain(|lane, next| self.committed.get(lane) != Some(next));
        if moved.is_empty() {
            return Ok(());
        }
        let offsets = self.shared.options.offset_list(moved)?;
        let mark = format!("{CHANGELOG_MARK}{}", self.shared.changelog.name);
        for mut element in offsets.elements() {
            element.set_metadata(&mark);
        }
        if let Some(jobs) = &self.shared.options.change_jobs {
            self.step.next("queueing change jobs");
            block_on(jobs.queue(self.transaction.batches.iter().flat_map(StagedBatch::outputs)))
                .map_err(job_failure)?;
        }
        self.step.next("committing a Kafka transaction");
        let started = Instant::now();
        let _settling = self.shared.settling.blocking_write();
        let changelog = match self.producer.commit(offsets, &self.assignment.member, self.step) {
            Ok(changelog) => changelog,
            Err(halt) => {
                self.shared.enter(Phase::Stalled("a commit is in doubt".into()));
                self.limit.failed(self.transaction.bytes, started.elapsed());
                return Err(halt);
            }
        };
        let Transaction { batches, tally, bytes } = std::mem::take(&mut self.transaction);
        self.limit.committed(bytes, started.elapsed());
        self.step.next("storing a transaction's documents");
        block_on(try_join_all(batches.into_iter().map(StagedBatch::commit)))?;
        failpoint::hit("kafka::stored");
        self.committed.clone_from(&self.next);
        self.shared.committed(&self.committed, changelog, tally, started.elapsed());
        Ok(())
    }
}

/// No less than the memory that the record holds, or the permits that its update takes.
fn weight(record: &Incoming<'_>) -> usize {
    record.message.payload_len() + record.envelope_bytes + ACTOR_BYTES
}

/// A job storage that has failed for good is for its owner to notice. Any other may come back.
fn job_failure(error: Error) -> Halt {
    Halt::Retry(format!("cannot queue jobs: {error}"))
}
