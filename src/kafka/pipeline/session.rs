//! The work on one assignment: it polls records, stages them, and hands them to the transaction's thread.

use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use rdkafka::Message;

use super::producer::TransactionalProducer;
use super::publishing::OutputLimit;
use super::pulse::Pulse;
use super::staging::RecordStager;
use super::takeover::Tenure;
use super::transaction::{Transaction, WAITING_BATCHES, Work};
use crate::kafka::topics::Positions;
use crate::kafka::topics::record::Incoming;
use crate::kafka::{Every, Halt, Phase, Standing, Step};
use crate::support::failpoint;
use crate::support::runtime::spawn_scoped;

const BATCH_BYTES: usize = 1 << 20;
pub(crate) const POLL: Duration = Duration::from_millis(100);
const IDLE_COMMIT_INTERVAL: Duration = Duration::from_secs(2);
/// How long nothing may arrive while the broker has input for us.
const FETCH_PATIENCE: Duration = Duration::from_secs(15);

struct Session<'a> {
    tenure: Tenure<'a>,
    stager: RecordStager<'a>,
    transaction: SyncSender<Work<'a>>,
    /// Past the records that have been polled.
    next: Positions,
    /// Since when the input has been longer than what we have read, with nothing arriving.
    starved_since: Option<Instant>,
}

/// Folds the input from `starts` on, until a stop, a rebalance or a failure.
pub(crate) fn run(tenure: Tenure<'_>, starts: Positions, producer: &mut TransactionalProducer) -> Step<()> {
    let Tenure { shared, state, assignment, .. } = tenure;
    let stager = RecordStager::new(shared, assignment, OutputLimit::new(&shared.options, &producer.layout));
    let transaction = Transaction::new(tenure, starts.clone(), producer);
    let (sender, work) = mpsc::sync_channel(WAITING_BATCHES);
    std::thread::scope(|scope| {
        let committing = spawn_scoped(scope, "kafka-commit", move || transaction.run(work))?;
        let mut session = Session { tenure, stager, transaction: sender, next: starts, starved_since: None };
        let polled = session.run(|| committing.is_finished());
        // The partitions may have a new owner before a commit that is under way has ended.
        state.enter(Phase::Joining);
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
        while !self.tenure.shared.stop.is_cancelled() && !transaction_has_ended() {
            self.tenure.step.next("reading the input");
            self.tenure.state.standing.update(|standing| standing.pulse.beat(Instant::now()));
            let records = self.poll()?;
            let is_idle = records.is_empty();
            if !is_idle {
                self.starved_since = None;
                failpoint::hit("kafka::consumed");
                self.stage(records)?;
            }
            if idle_commit.tick() {
                // A transaction marker after a partition's last record is an offset too. Until it is committed
                // it counts as lag, and if it expired, it would be reported as lost input.
                self.next.extend(self.tenure.group.polled()?);
                self.hand_over(Work::Advance(self.next.clone()))?;
                if is_idle {
                    self.verify_fetching()?;
                }
            }
        }
        self.commit()
    }

    /// Starts fetching where the group left off. The instance is ready once a commit has shown that
    /// it can make progress, and has marked every offset with the changelog.
    fn resume(&self) -> Step<()> {
        let Tenure { shared, state, group, assignment, .. } = self.tenure;
        group.resume(&self.next)?;
        self.commit()?;
        state.commits.update(|commits| commits.positions.clone_from(&self.next));
        state.standing.update(|standing| {
            let (session, owned) = (standing.session + 1, assignment.owned.clone());
            *standing = Standing { phase: Phase::Running, session, owned, pulse: Pulse::default() };
            standing.pulse.beat(Instant::now());
        });
        tracing::info!(input = shared.options.input(), output = shared.options.output, "folding");
        Ok(())
    }

    fn stage(&mut self, records: Vec<Incoming<'a>>) -> Step<()> {
        let mut unstaged = Vec::with_capacity(records.len());
        for record in records {
            self.next.insert(record.lane(), record.message.offset() + 1);
            let fate = self.stager.fate_of(&record);
            unstaged.push((record, fate));
        }
        while !unstaged.is_empty() {
            self.tenure.step.next("folding the input");
            let staged = self.stager.stage_some(&mut unstaged)?;
            failpoint::hit("kafka::staged");
            self.hand_over(Work::Publish(staged))?;
        }
        Ok(())
    }

    fn hand_over(&self, work: Work<'a>) -> Step<()> {
        self.tenure.step.next("waiting for a Kafka transaction");
        self.transaction.send(work).map_err(|_| Halt::Interrupted)
    }

    /// Returns once all that has been polled is committed.
    fn commit(&self) -> Step<()> {
        let (reply, done) = mpsc::sync_channel(1);
        self.hand_over(Work::Commit(reply))?;
        done.recv().map_err(|_| Halt::Interrupted)
    }

    /// Waits for one record, and takes those that are ready behind it.
    fn poll(&self) -> Step<Vec<Incoming<'a>>> {
        let Tenure { state, group, assignment, .. } = self.tenure;
        let most_bytes = state.limit.lock().bytes().min(BATCH_BYTES);
        let (mut records, mut bytes, mut timeout) = (Vec::new(), 0, POLL);
        while bytes < most_bytes
            && let Some(record) = group.poll(assignment, std::mem::take(&mut timeout))?
        {
            bytes += record.weight();
            records.push(record);
        }
        group.bound_prefetch(&records)?;
        Ok(records)
    }

    /// An idle consumer and one that has stopped fetching look alike, so the broker is asked. Input
    /// behind a producer's open transaction is not ours to read yet.
    fn verify_fetching(&mut self) -> Step<()> {
        let next = &self.next;
        let is_behind = |ends: &Positions| next.iter().any(|(lane, next)| ends.get(lane) > Some(next));
        let survey = self.tenure.shared.survey.snapshot();
        if survey.unreachable.is_some() || !is_behind(&survey.ends) {
            self.starved_since = None;
            return Ok(());
        }
        if self.starved_since.get_or_insert_with(Instant::now).elapsed() < FETCH_PATIENCE {
            return Ok(());
        }
        self.starved_since = None;
        if is_behind(&self.tenure.group.readable_ends(self.tenure.assignment)?) {
            return Err(Halt::Rejoin(format!(
                "input is waiting, and none has arrived in {FETCH_PATIENCE:?}"
            )));
        }
        Ok(())
    }
}
