//! The loop that takes one assignment after another, and starts again after a failure.
//!
//! Every failure has the same cure: drop the staged state, settle the open transaction, replay the
//! changelog, and resume from the offsets that the broker has. A rebalance takes that path too.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::group::{Assignment, ConsumerGroup};
use super::producer::{TransactionalProducer, transactional_id};
use super::session::{self, POLL};
use super::state::PipelineState;
use super::takeover::{Tenure, take_over};
use crate::kafka::topics::Layout;
use crate::kafka::{Every, Halt, Phase, Shared, Step};
use crate::support::error::{Error, Result};
use crate::support::watchdog::WatchedStep;

const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How much longer than a dead member's session a rebalance may take before we join afresh.
const JOIN_PATIENCE: Duration = Duration::from_secs(15);

pub(crate) struct Pipeline {
    shared: Arc<Shared>,
    group: ConsumerGroup,
    producer: Option<TransactionalProducer>,
    /// As found at the start, for the first producer. Later ones look again, since limits can change.
    layout: Option<Layout>,
    state: PipelineState,
    step: WatchedStep,
}

impl Pipeline {
    pub fn new(shared: Arc<Shared>, state: PipelineState, layout: Layout) -> Result<Self> {
        let transactional_id = transactional_id(&shared.options, &shared.instance);
        tracing::info!(transactional_id, "starting the pipeline");
        Ok(Self {
            group: ConsumerGroup::join(shared.options.clone(), None)?,
            producer: None,
            layout: Some(layout),
            state,
            step: shared.documents.watchdog().watch("starting the Kafka pipeline"),
            shared,
        })
    }

    /// Runs until it is stopped or cannot go on, and then leaves the group.
    pub fn run(mut self) -> Result<()> {
        let result = self.work_until_stopped();
        self.step.next("leaving the consumer group");
        self.group.leave();
        result
    }

    fn work_until_stopped(&mut self) -> Result<()> {
        while !self.shared.stop.is_cancelled() {
            match self.work() {
                Ok(()) | Err(Halt::Interrupted) => self.state.enter(Phase::Joining),
                Err(Halt::Fatal(error)) => return Err(error),
                Err(Halt::Retry(reason)) => self.pause(reason),
                Err(Halt::Rejoin(reason)) => {
                    tracing::warn!(reason, "joining the group afresh");
                    self.state.enter(Phase::Joining);
                    match self.group.successor() {
                        // There is no token to sign in with. Whatever ails the present member will show again.
                        Err(Error::Unavailable(reason)) => self.pause(reason),
                        successor => self.group = successor?,
                    }
                }
            }
            self.producer.take_if(|producer| producer.open);
        }
        Ok(())
    }

    fn pause(&self, reason: String) {
        tracing::warn!(reason, "trying again from the last commit");
        self.state.enter(Phase::Stalled(reason));
        self.step.next("pausing after a failure");
        let _ = self.group.suspend();
        let pause = Every::new(RETRY_PAUSE);
        while !pause.left().is_zero() {
            let _ = self.group.idle(POLL);
        }
    }

    /// Works on one assignment for as long as nothing goes wrong.
    fn work(&mut self) -> Step<()> {
        let (shared, topics) = (&*self.shared, &self.shared.topics);
        self.step.next("setting up transactions");
        let producer = match &mut self.producer {
            Some(producer) => producer,
            empty => {
                let layout = self.layout.take().map_or_else(|| topics.layout(), Ok)?;
                empty.insert(TransactionalProducer::new(&shared.options, &shared.instance, layout)?)
            }
        };
        let assignment = await_assignment(shared, &self.group, &self.step)?;
        topics.verify_changelog(&shared.changelog)?;
        let (state, group, step) = (&self.state, &self.group, &self.step);
        let tenure = Tenure { shared, state, group, assignment: &assignment, step };
        session::run(tenure, take_over(tenure)?, producer)
    }
}

/// The time in which the cluster does not answer is not held against the consumer.
fn await_assignment(shared: &Shared, group: &ConsumerGroup, step: &WatchedStep) -> Step<Arc<Assignment>> {
    let patience = shared.options.connection.session_timeout() + JOIN_PATIENCE;
    let mut reachable_since = Instant::now();
    while !shared.stop.is_cancelled() {
        step.next("joining the consumer group");
        if let Some(assignment) = group.assignment() {
            return Ok(assignment);
        }
        if shared.survey.snapshot().unreachable.is_some() {
            reachable_since = Instant::now();
        } else if reachable_since.elapsed() > patience {
            return Err(Halt::Rejoin(format!("the group has assigned nothing in {patience:?}")));
        }
        group.idle(POLL)?;
    }
    Err(Halt::Interrupted)
}
