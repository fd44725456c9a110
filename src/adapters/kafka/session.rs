//! The work on one assignment: restore its state, and then poll records into transactions.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;

use super::continuity::{self, GroupOffsets};
use super::group::{Assignment, ConsumerGroup, Positions};
use super::pulse::Pulse;
use super::record::Incoming;
use super::replay::Replay;
use super::status::{Every, Phase, Shared};
use super::transaction::{Transaction, job_failure, weight};
use super::{Halt, Step};
use crate::adapters::jobs::BACKLOG_POLL;
use crate::failpoint;
use crate::watchdog::WatchedStep;

const BATCH_BYTES: usize = 4 << 20;
pub(super) const POLL: Duration = Duration::from_millis(100);
const IDLE_COMMIT_INTERVAL: Duration = Duration::from_secs(2);
/// A long wait for room in the backlog must poll the group, and so must stop fetching and discard what
/// has been fetched. A wait shorter than this does neither.
const UNPOLLED_WAIT: Duration = Duration::from_millis(500);
/// How long nothing may arrive while the broker has input for us.
const FETCH_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Session<'a> {
    shared: &'a Shared,
    group: &'a ConsumerGroup,
    assignment: &'a Arc<Assignment>,
    step: &'a WatchedStep,
    transaction: Transaction<'a>,
    /// How many more records the backlog of jobs is sure to have room for.
    credit: u64,
    /// Since when the input has been longer than what we have read, with nothing arriving.
    starved_since: Option<Instant>,
}

impl<'a> Session<'a> {
    pub fn new(
        shared: &'a Shared,
        group: &'a ConsumerGroup,
        assignment: &'a Arc<Assignment>,
        transaction: Transaction<'a>,
        step: &'a WatchedStep,
    ) -> Self {
        Self { shared, group, assignment, step, transaction, credit: 0, starved_since: None }
    }

    pub fn run(mut self) -> Step<()> {
        self.restore()?;
        self.resume()?;
        let mut commit = Every::new(self.shared.options.commit_interval);
        let mut idle_commit = Every::new(IDLE_COMMIT_INTERVAL);
        while !self.shared.stop.is_cancelled() {
            if self.credit == 0 {
                self.transaction.commit()?;
                self.await_room()?;
            }
            self.step.next("reading the input");
            self.shared.status.lock().pulse.beat(Instant::now());
            let timeout = if self.transaction.is_empty() { POLL } else { commit.left().min(POLL) };
            let records = self.poll(timeout)?;
            if !records.is_empty() {
                self.starved_since = None;
                self.credit -= records.len() as u64;
                failpoint::hit("kafka::consumed");
                self.transaction.add(&records)?;
            } else if idle_commit.tick() {
                // A transaction marker after the last record is an offset too. If it expired
                // uncommitted, it would be reported as lost input.
                self.transaction.next.extend(self.group.polled()?);
                self.verify_fetching()?;
            }
            drop(records);
            self.transaction.serve_reports();
            if !self.transaction.is_empty() && commit.tick() {
                self.transaction.commit()?;
            }
        }
        self.transaction.commit()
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
            self.group.poll(self.assignment, Duration::ZERO)?;
            if stop.is_cancelled() { Err(Halt::Interrupted) } else { Ok(()) }
        })
    }

    /// Starts fetching where the group left off. The instance is ready once a commit has shown that
    /// it can make progress, and has marked every offset with the changelog.
    fn resume(&mut self) -> Step<()> {
        let Shared { options, probe, status, .. } = self.shared;
        self.step.next("getting the committed offsets");
        let committed = self.group.committed(self.assignment)?;
        self.transaction.next = continuity::starts(options, probe, &self.assignment.lanes, &committed)?;
        self.group.resume(&self.transaction.next)?;
        self.transaction.commit()?;
        let mut status = status.lock();
        status.phase = Phase::Running;
        status.owned = self.assignment.owned.clone();
        status.committed = self.transaction.next.clone();
        status.owners = None;
        status.pulse = Pulse::default();
        status.pulse.beat(Instant::now());
        tracing::info!(input = options.input, output = options.output, "folding");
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
                return if suspended { self.group.resume(&self.transaction.next) } else { Ok(()) };
            }
            if self.shared.stop.is_cancelled() {
                return Err(Halt::Interrupted);
            }
            if suspended {
                self.group.poll(self.assignment, BACKLOG_POLL)?;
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
        while bytes < BATCH_BYTES.min(self.transaction.limit())
            && (records.len() as u64) < self.credit
            && let Some(record) = self.group.poll(self.assignment, std::mem::take(&mut timeout))?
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
        let next = &self.transaction.next;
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
        if is_behind(&self.group.readable_ends(self.assignment)?) {
            return Err(Halt::Rejoin(format!(
                "input is waiting, and none has arrived in {FETCH_PATIENCE:?}"
            )));
        }
        Ok(())
    }
}
