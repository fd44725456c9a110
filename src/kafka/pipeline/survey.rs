//! Periodic questions to the cluster, beside the pipeline: whether it answers, the lag, and who owns
//! what. The routing topic is trimmed from here too.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures::executor::block_on;
use rdkafka::Offset;

use super::group::URL_MARK;
use crate::kafka::peers::ownership::cure_for_sharing;
use crate::kafka::topics::{Positions, admin_options};
use crate::kafka::{Doing, Every, Halt, Owned, Phase, Shared, Step, Survey, client};
use crate::support::failpoint;

const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
/// Below the session timeout, so that an outage is named before it shows as a lost membership.
const REACH_TIMEOUT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(50);

pub(crate) fn run(shared: &Shared, found: &Owned<Survey>) {
    let mut survey_due = Every::new(SURVEY_INTERVAL);
    let mut trim_due = Every::new(shared.options.checkpoint_interval);
    let mut trimmed = Positions::new();
    while !shared.stop.is_cancelled() {
        std::thread::sleep(TICK);
        if survey_due.tick() {
            report(shared, survey(shared, found));
        }
        let (standing, last) = (shared.standing.snapshot(), found.snapshot());
        if last.unreachable.is_some() {
            continue;
        }
        if standing.phase == Phase::Running && standing.session != last.owners_session {
            report(shared, refresh_owners(shared, found));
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

/// Measures the lag, follows the owners, and notices a changelog that was replaced under us.
fn survey(shared: &Shared, found: &Owned<Survey>) -> Step<()> {
    failpoint::hit("kafka::surveying");
    let Shared { options, topics, .. } = shared;
    // An earlier connection error would explain nothing that happens from here on.
    topics.probe.connection_error();
    let reached = topics.metadata(options.changelog(), REACH_TIMEOUT);
    let verified = reached.and_then(|_| topics.verify_changelog(&shared.changelog));
    let unreachable = match &verified {
        Err(Halt::Retry(reason)) => Some(reason.clone()),
        _ => None,
    };
    found.update(|found| {
        found.group_lag = found.group_lag.filter(|_| unreachable.is_none());
        found.unreachable = unreachable;
    });
    verified?;
    let progress = [shared.group_progress(false)?, shared.group_progress(true)?].concat();
    found.update(|found| {
        found.group_lag =
            Some(progress.iter().map(|(_, left)| (left.end - left.start).max(0).cast_unsigned()).sum());
        found.ends = progress.iter().map(|(lane, left)| (*lane, left.end)).collect();
    });
    let followed = shared.cache.followed();
    let ends = client::offsets(&topics.probe, options.changelog(), followed.iter().copied(), Offset::End)?;
    found.update(|found| found.followed_ends = ends);
    refresh_owners(shared, found)
}

/// Reads the other members' URLs from their client ids, and their partitions from the group.
fn refresh_owners(shared: &Shared, found: &Owned<Survey>) -> Step<()> {
    // The session is read first, so that an answer from before a rebalance never counts for the next one.
    let (options, session) = (&shared.options, shared.standing.snapshot().session);
    let described = shared.topics.describe_group();
    let (mut owners, mut urls, mut shared_url) = (HashMap::new(), BTreeSet::new(), None);
    for member in described.iter().flat_map(|group| &group.members) {
        let Some((_, url)) = member.client_id.rsplit_once(URL_MARK) else { continue };
        if !urls.insert(url) {
            shared_url = Some(url.to_owned());
        }
        if Some(url) != options.advertised_url.as_deref() {
            let owned = member.partitions.iter().filter(|(topic, _)| *topic == options.routing);
            owners.extend(owned.map(|(_, partition)| (*partition, url.to_owned())));
        }
    }
    if let Some(url) = shared_url.as_ref().filter(|_| found.snapshot().shared_url.is_none()) {
        tracing::error!("lookups, listings and purges fail, because {}", cure_for_sharing(url));
    }
    found.update(|found| {
        found.owners = owners;
        found.owners_session = session;
        found.shared_url = shared_url;
    });
    described.map(drop).ok_or_else(|| Halt::Retry(format!("cannot describe the group {}", options.group)))
}

/// The routing topic never expires a record by itself, so those that have been folded are deleted.
fn trim(shared: &Shared, trimmed: &mut Positions) -> Step<()> {
    let committed = shared.commits.snapshot().positions.clone();
    let mut folded = committed.clone();
    folded.retain(|lane, offset| lane.routed && *offset > trimmed.get(lane).copied().unwrap_or(0));
    if !folded.is_empty() {
        let what = format!("trim the topic {}", shared.options.routing);
        let list = shared.options.offset_list(folded)?;
        let admin = shared.options.connection.admin()?;
        let results = block_on(admin.delete_records(&list, &admin_options())).doing(&what)?;
        for element in results.elements() {
            element.error().doing(&what)?;
        }
    }
    *trimmed = committed;
    Ok(())
}
