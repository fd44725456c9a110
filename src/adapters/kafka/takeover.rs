//! Takes over an assignment: brings its state up to date, and finds where its input goes on.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::executor::block_on;

use super::continuity::{self, GroupOffsets};
use super::group::{Assignment, ConsumerGroup, Positions};
use super::replay::replay;
use super::status::{Phase, Shared};
use super::{Halt, Step, producer, standby};
use crate::watchdog::WatchedStep;

/// Returns the offsets to fetch from.
pub(super) fn take_over(
    shared: &Shared,
    group: &ConsumerGroup,
    assignment: &Arc<Assignment>,
    step: &WatchedStep,
) -> Step<Positions> {
    let Shared { options, probe, documents, status, .. } = shared;
    step.next("checking the group's offsets");
    let offsets = GroupOffsets::read(options, probe)?;
    offsets.verify_changelog()?;
    let input_read = status.lock().input_read.clone();
    offsets.report_forgotten_input(&input_read)?;

    // The restore and the standby write past the actors, so none may be left from an earlier assignment.
    step.next("restoring state");
    standby::follow(shared, BTreeSet::new());
    block_on(documents.passivate_all())?;
    restore(shared, group, assignment, &offsets, step)?;
    if options.standby {
        let others =
            (0..shared.changelog.partitions).filter(|partition| !assignment.owned.contains(partition));
        standby::follow(shared, others.collect());
    }

    step.next("getting the committed offsets");
    continuity::starts(options, probe, &assignment.lanes, &group.committed(assignment)?)
}

fn restore(
    shared: &Shared,
    group: &ConsumerGroup,
    assignment: &Arc<Assignment>,
    offsets: &GroupOffsets<'_>,
    step: &WatchedStep,
) -> Step<()> {
    let mut fenced = BTreeSet::from([shared.instance.as_str()]);
    let from = shared.status.lock().reflected_in(&assignment.owned);
    replay(shared.changelog_copy(), from, |progress| {
        step.next("restoring state");
        let mut status = shared.status.lock();
        status.reflected.extend(&progress.reached);
        status.phase = Phase::Restoring(progress.offsets_left());
        drop(status);
        // Only an instance that still holds the assignment may fence another.
        group.poll(assignment, Duration::ZERO)?;
        for former_owner in progress.held_up.iter().filter_map(|partition| offsets.last_owner(*partition)) {
            if fenced.insert(former_owner) {
                producer::fence(&shared.options, former_owner)?;
            }
        }
        if shared.stop.is_cancelled() { Err(Halt::Interrupted) } else { Ok(()) }
    })
}
