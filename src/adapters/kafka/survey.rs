//! Periodic questions to the cluster, beside the pipeline: whether it answers, the lag, and who owns
//! what. The routing topic is trimmed from here too.

use std::time::Duration;

use futures::executor::block_on;
use rdkafka::Offset;

use super::group::{Lane, Positions};
use super::status::{Every, Phase, Shared};
use super::topics::{Topics, admin_options};
use super::{Doing, Halt, Step, client, ownership};
use crate::failpoint;

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
/// Below the session timeout, so that an outage is named before it shows as a lost membership.
const REACH_TIMEOUT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(50);

pub(super) fn run(shared: &Shared) {
    let mut survey_due = Every::new(SURVEY_INTERVAL);
    let mut trim_due = Every::new(shared.options.checkpoint_interval);
    let mut trimmed = Positions::new();
    while !shared.stop.is_cancelled() {
        std::thread::sleep(TICK);
        if survey_due.tick() {
            report(shared, survey(shared));
        }
        if shared.status.lock().unreachable.is_some() {
            continue;
        }
        if lacks_owners(shared) {
            report(shared, ownership::refresh_owners(shared));
        }
        if trim_due.tick() {
            report(shared, trim(shared, &mut trimmed));
        }
    }
}

fn report(shared: &Shared, result: Step<()>) {
    match result {
        Err(Halt::Fatal(error)) if !shared.stop.is_cancelled() => shared.fail(error),
        Err(Halt::Retry(reason)) => tracing::warn!(reason, "a survey of the cluster has failed"),
        _ => {}
    }
}

fn lacks_owners(shared: &Shared) -> bool {
    let status = shared.status.lock();
    status.phase == Phase::Running && status.owners.is_none()
}

/// Measures the lag, follows the owners, and notices a changelog that was replaced under us.
fn survey(shared: &Shared) -> Step<()> {
    failpoint::hit("kafka::surveying");
    // An earlier connection error would explain nothing that happens from here on.
    shared.probe.connection_error();
    let topics = Topics::new(&shared.options, &shared.probe);
    let verified = topics.reach(REACH_TIMEOUT).and_then(|()| topics.verify_changelog(&shared.changelog));
    shared.status.lock().unreachable = match &verified {
        Err(Halt::Retry(reason)) => Some(reason.clone()),
        _ => None,
    };
    verified?;
    let lanes: Vec<Lane> = shared.status.lock().committed.keys().copied().collect();
    let ends = shared.options.lane_offsets(&shared.probe.0, &lanes, Offset::End)?;
    shared.status.lock().ends = ends;
    measure_standby(shared)?;
    ownership::refresh_owners(shared)
}

fn measure_standby(shared: &Shared) -> Step<()> {
    let followed: Vec<i32> = shared.status.lock().followed_ends.keys().copied().collect();
    let ends = client::offsets(&shared.probe.0, shared.options.changelog(), followed, Offset::End)?;
    for (partition, end) in &mut shared.status.lock().followed_ends {
        *end = ends.get(partition).copied();
    }
    Ok(())
}

/// The routing topic never expires a record by itself, so those that have been folded are deleted.
fn trim(shared: &Shared, trimmed: &mut Positions) -> Step<()> {
    let committed = shared.status.lock().committed.clone();
    let mut folded = committed.clone();
    folded.retain(|lane, offset| lane.routed && *offset > trimmed.get(lane).copied().unwrap_or(0));
    if !folded.is_empty() {
        let what = format!("trim the topic {}", shared.options.routing);
        let list = shared.options.offset_list(folded)?;
        let admin = Topics::new(&shared.options, &shared.probe).admin()?;
        let results = block_on(admin.delete_records(&list, &admin_options())).doing(&what)?;
        for element in results.elements() {
            element.error().doing(&what)?;
        }
    }
    *trimmed = committed;
    Ok(())
}
