//! The work on one assignment: it polls records, stages them, and hands them to the transaction's thread.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use parking_lot::Mutex;
use rdkafka::Message;

use super::group::{Assignment, ConsumerGroup, Positions};
use super::producer::TransactionalProducer;
use super::publishing::OutputLimit;
use super::pulse::Pulse;
use super::record::Incoming;
use super::sizing::TransactionLimit;
use super::staging::RecordStager;
use super::status::{Every, Phase, Shared};
use super::transaction::{Transaction, Work, job_failure};
use super::{Halt, Step};
use crate::adapters::jobs::BACKLOG_POLL;
use crate::failpoint;
use crate::runtime::spawn_scoped;
use crate::watchdog::WatchedStep;

const BATCH_BYTES: usize = 1 << 20;
/// How many staged batches may wait for the transaction, as they do during its commit.
const WAITING_BATCHES: usize = 16;
pub(super) const POLL: Duration = Duration::from_millis(100);
const IDLE_COMMIT_INTERVAL: Duration = Duration::from_secs(2);
/// A long wait for room in the backlog must poll the group, and so must stop fetching and discard what
/// has been fetched. A wait shorter than this does neither.
const UNPOLLED_WAIT: Duration = Duration::from_millis(500);
/// How long nothing may arrive while the broker has input for us.
const FETCH_PATIENCE: Duration = Duration::from_secs(15);

struct Session<'a> {
    shared: &'a Shared,
    group: &'a ConsumerGroup,
    assignment: &'a Arc<Assignment>,
    limit: &'a Mutex<TransactionLimit>,
    step: &'a WatchedStep,
    stager: RecordStager<'a>,
    transaction: SyncSender<Work<'a>>,
    /// Past the records that have been polled.
    next: Positions,
    /// How many more records the backlog of jobs is sure to have room for.
    credit: u64,
    /// Since when the input has been longer than what we have read, with nothing arriving.
    starved_since: Option<Instant>,
}

/// Folds the input from `starts` on, until a stop, a rebalance or a failure.
pub(super) fn run(
    shared: &Shared,
    group: &ConsumerGroup,
    assignment: &Arc<Assignment>,
    starts: Positions,
    producer: &mut TransactionalProducer,
    limit: &Mutex<TransactionLimit>,
    step: &WatchedStep,
) -> Step<()> {
    let stager = RecordStager::new(shared, assignment, OutputLimit::new(&shared.options, &producer.layout));
    let transaction = Transaction::new(shared, assignment, starts.clone(), producer, limit);
    let (sender, work) = mpsc::sync_channel(WAITING_BATCHES);
    std::thread::scope(|scope| {
        let committing = spawn_scoped(scope, "kafka-commit", move || transaction.run(work))?;
        let mut session = Session {
            shared,
            group,
            assignment,
            limit,
            step,
            stager,
            transaction: sender,
            next: starts,
            credit: 0,
            starved_since: None,
        };
        let polled = session.run(|| committing.is_finished());
        // The partitions may have a new owner before a commit that is under way has ended.
        shared.enter(Phase::Joining);
        drop(session);
        match committing.join() {
            // A new member is also a cure for whatever the transaction has run into.
            Ok(Err(Halt::Retry(_))) if matches!(polled, Err(Halt::Rejoin(_))) => polled,
            // When the transaction fails, the session only notices that it has gone.
            Ok(committed) => committed.and(polled),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    })
}

impl<'a> Session<'a> {
    fn run(&mut self, transaction_has_ended: impl Fn() -> bool) -> Step<()> {
        self.resume()?;
        let mut idle_commit = Every::new(IDLE_COMMIT_INTERVAL);
        while !self.shared.stop.is_cancelled() && !transaction_has_ended() {
            if self.credit == 0 {
                self.commit()?;
                self.await_room()?;
            }
            self.step.next("reading the input");
            self.shared.status.lock().pulse.beat(Instant::now());
            let records = self.poll()?;
            if !records.is_empty() {
                self.starved_since = None;
                self.credit -= records.len() as u64;
                failpoint::hit("kafka::consumed");
                self.stage(records)?;
            } else if idle_commit.tick() {
                // A transaction marker after the last record is an offset too. If it expired
                // uncommitted, it would be reported as lost input.
                self.next.extend(self.group.polled()?);
                self.hand_over(Work::Advance(self.next.clone()))?;
                self.verify_fetching()?;
            }
        }
        self.commit()
    }

    /// Starts fetching where the group left off. The instance is ready once a commit has shown that
    /// it can make progress, and has marked every offset with the changelog.
    fn resume(&self) -> Step<()> {
        let Shared { options, status, .. } = self.shared;
        self.group.resume(&self.next)?;
        self.commit()?;
        let mut status = status.lock();
        status.phase = Phase::Running;
        status.sessions += 1;
        status.owned = self.assignment.owned.clone();
        status.committed = self.next.clone();
        status.owners = None;
        status.pulse = Pulse::default();
        status.pulse.beat(Instant::now());
        tracing::info!(input = options.input, output = options.output, "folding");
        Ok(())
    }

    fn stage(&mut self, records: Vec<Incoming<'a>>) -> Step<()> {
        self.step.next("folding the input");
        let mut unstaged = Vec::with_capacity(records.len());
        for record in records {
            self.next.insert(record.lane(), record.message.offset() + 1);
            let fate = self.stager.fate_of(&record);
            unstaged.push((record, fate));
        }
        while !unstaged.is_empty() {
            self.step.next("folding the input");
            let staged = self.stager.stage_some(&mut unstaged)?;
            failpoint::hit("kafka::staged");
            self.hand_over(Work::Publish(staged))?;
        }
        Ok(())
    }

    fn hand_over(&self, work: Work<'a>) -> Step<()> {
        self.step.next("waiting for a Kafka transaction");
        self.transaction.send(work).map_err(|_| Halt::Interrupted)
    }

    /// Returns once all that has been polled is committed.
    fn commit(&self) -> Step<()> {
        let (reply, done) = mpsc::sync_channel(1);
        self.hand_over(Work::Commit(reply))?;
        done.recv().map_err(|_| Halt::Interrupted)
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
            self.credit = block_on(jobs.room()).map_err(job_failure)?;
            if self.credit > 0 {
                return if suspended { self.group.resume(&self.next) } else { Ok(()) };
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
    fn poll(&self) -> Step<Vec<Incoming<'a>>> {
        let most_bytes = self.limit.lock().bytes().min(BATCH_BYTES);
        let (mut records, mut bytes, mut timeout) = (Vec::new(), 0, POLL);
        while bytes < most_bytes
            && (records.len() as u64) < self.credit
            && let Some(record) = self.group.poll(self.assignment, std::mem::take(&mut timeout))?
        {
            bytes += record.weight();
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
        if is_behind(&self.group.readable_ends(self.assignment)?) {
            return Err(Halt::Rejoin(format!(
                "input is waiting, and none has arrived in {FETCH_PATIENCE:?}"
            )));
        }
        Ok(())
    }
}
