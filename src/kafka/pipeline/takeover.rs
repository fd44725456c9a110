//! Takes over an assignment: brings its state up to date, and finds where its input goes on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;

use super::continuity::{self, GroupOffsets};
use super::group::{Assignment, ConsumerGroup};
use super::producer;
use super::state::PipelineState;
use crate::kafka::restore::replay::replay;
use crate::kafka::topics::Positions;
use crate::kafka::{Halt, Phase, Shared, Step};
use crate::service::change_jobs::ChangeJobs;
use crate::support::watchdog::WatchedStep;

/// The pipeline's hold on one assignment.
#[derive(Clone, Copy)]
pub(crate) struct Tenure<'a> {
    pub shared: &'a Shared,
    pub state: &'a PipelineState,
    pub group: &'a ConsumerGroup,
    pub assignment: &'a Arc<Assignment>,
    pub step: &'a WatchedStep,
}

/// Returns the offsets to fetch from.
pub(crate) fn take_over(tenure: Tenure<'_>) -> Step<Positions> {
    let Tenure { shared, group, assignment, step, .. } = tenure;
    let Shared { options, topics, documents, cache, .. } = shared;
    shared.census.restart();
    refuse_separate_jobs(tenure)?;
    step.next("checking the group's offsets");
    let offsets = GroupOffsets::read(topics)?;
    offsets.verify_changelog()?;
    offsets.report_forgotten_input(&cache.positions().input_read)?;

    // The restore and the standby write past the actors, so none may be left from an earlier assignment.
    step.next("restoring state");
    cache.follow(BTreeSet::new());
    block_on(documents.passivate_all())?;
    restore(tenure, &offsets)?;
    block_on(
        documents.load_blocked_prefixes(|partition| assignment.owned.contains(&partition.cast_signed())),
    )?;
    if options.standby {
        let others =
            (0..shared.changelog.partitions).filter(|partition| !assignment.owned.contains(partition));
        cache.follow(others.collect());
    }

    step.next("getting the committed offsets");
    continuity::starts(topics, &assignment.lanes, &group.committed(assignment)?)
}

/// Instances that each keep jobs of their own cannot keep a page's jobs in order. One that has had every
/// partition to itself waits for the other to leave, and any other gives up.
fn refuse_separate_jobs(Tenure { shared, assignment, .. }: Tenure<'_>) -> Step<()> {
    let has_own_jobs = shared.options.change_jobs.as_ref().is_some_and(ChangeJobs::feeds_own_storage);
    if !has_own_jobs || assignment.owned.len() == shared.changelog.partitions.unsigned_abs() as usize {
        return Ok(());
    }
    let reason = format!(
        "the group {} has another instance, and change jobs that each instance keeps for itself could index an \
         old text; give every instance the same --jobs-database, or run only one",
        shared.options.group
    );
    Err(if shared.standing.snapshot().session > 0 { Halt::Retry(reason) } else { Halt::fatal(reason) })
}

fn restore(tenure: Tenure<'_>, offsets: &GroupOffsets<'_>) -> Step<()> {
    let Tenure { shared, state, group, assignment, step } = tenure;
    let mut fenced = BTreeSet::from([shared.instance.as_str()]);
    let from = shared.cache.reflected_in(&assignment.owned);
    replay(shared.changelog_copy(), from, |progress| {
        step.next("restoring state");
        shared.cache.reach(&progress.reached, []);
        state.enter(Phase::Restoring(progress.offsets_left()));
        // Only an instance that still holds the assignment may fence another.
        group.poll(assignment, Duration::ZERO)?;
        for former_owner in progress.held_up.iter().filter_map(|partition| offsets.last_owner(*partition)) {
            if fenced.insert(former_owner) {
                producer::fence(shared.options.clone(), former_owner)?;
            }
        }
        if shared.stop.is_cancelled() { Err(Halt::Interrupted) } else { Ok(()) }
    })
}
