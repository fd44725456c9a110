//! Which instance may answer for a Url.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Instant;

use bytes::Buf;
use rdkafka::consumer::Consumer;
use tokio::sync::RwLockReadGuard;

use super::client::REQUEST_TIMEOUT;
use super::group::URL_MARK;
use super::pulse::SILENCE;
use super::record::partition_of;
use super::status::{Phase, PipelineStatus, Shared};
use super::{Doing, Step};
use crate::error::{Error, Result};
use crate::model::Found;

/// Fails rather than answer from state that may be behind the changelog. It needs a tokio runtime.
pub(super) async fn find(shared: &Shared, url: &str) -> Result<Found> {
    let _settled = settled(shared).await?;
    match other_owner(shared, url)? {
        Some(owner) => Ok(Found::Elsewhere(owner)),
        None => shared.documents.get(url).await.map(Found::Here),
    }
}

/// While this is held, the actors have all that the broker has committed.
async fn settled(shared: &Shared) -> Result<RwLockReadGuard<'_, ()>> {
    let settled = tokio::time::timeout(SILENCE, shared.settling.read()).await;
    settled.map_err(|_| busy("a transaction is taking long to commit"))
}

/// Runs `read`, and fails unless this instance has owned `partitions` throughout.
pub(super) async fn as_owner<T>(
    shared: &Shared,
    partitions: &BTreeSet<i32>,
    read: impl Future<Output = Result<T>>,
) -> Result<T> {
    let session = || {
        let status = shared.status.lock();
        for partition in partitions {
            if owner_of(&status, *partition)?.is_some() {
                return Err(busy("the instances do not agree yet on which of them owns what"));
            }
        }
        Ok(status.sessions)
    };
    drop(settled(shared).await?);
    let before = session()?;
    let value = read.await?;
    if session()? == before { Ok(value) } else { Err(busy("the partitions have just moved")) }
}

/// Every partition, by the advertised URL of its owner. `None` stands for this instance.
pub(super) fn owners(shared: &Shared) -> Result<BTreeMap<Option<String>, BTreeSet<i32>>> {
    let (status, mut owners) = (shared.status.lock(), BTreeMap::<_, BTreeSet<i32>>::new());
    for partition in 0..shared.changelog.partitions {
        owners.entry(owner_of(&status, partition)?).or_default().insert(partition);
    }
    Ok(owners)
}

fn other_owner(shared: &Shared, url: &str) -> Result<Option<String>> {
    owner_of(&shared.status.lock(), partition_of(url, shared.changelog.partitions))
}

/// The advertised URL of the instance that owns `partition`, or `None` if this one surely does.
fn owner_of(status: &PipelineStatus, partition: i32) -> Result<Option<String>> {
    if status.phase != Phase::Running {
        return Err(busy(&status.problem().unwrap_or_default()));
    }
    if !status.owned.contains(&partition) {
        return match status.owners.as_ref().and_then(|owners| owners.get(&partition)) {
            Some(owner) => Ok(Some(owner.clone())),
            None => Err(busy(&format!(
                "the owner of partition {partition} is not known yet, or advertises no URL"
            ))),
        };
    }
    if !status.pulse.is_steady(Instant::now()) {
        return Err(busy("this instance has been out of touch with its group"));
    }
    Ok(None)
}

fn busy(reason: &str) -> Error {
    Error::Overloaded(reason.to_owned())
}

/// Reads the other members' URLs from their client ids, and their partitions from the group.
pub(super) fn refresh_owners(shared: &Shared) -> Step<()> {
    let options = &shared.options;
    let described = shared.probe.0.fetch_group_list(Some(&options.group), REQUEST_TIMEOUT);
    let stable = described.iter().flat_map(|list| list.groups()).filter(|group| group.state() == "Stable");
    let mut owners = HashMap::new();
    for member in stable.flat_map(|group| group.members()) {
        let Some((_, url)) = member.client_id().rsplit_once(URL_MARK) else { continue };
        if Some(url) == options.advertised_url.as_deref() {
            continue;
        }
        let partitions = member.assignment().and_then(|bytes| assigned(bytes, &options.routing));
        for partition in partitions.unwrap_or_default() {
            owners.insert(partition, url.to_owned());
        }
    }
    let mut status = shared.status.lock();
    status.owners = (status.phase == Phase::Running).then_some(owners);
    described.map(drop).doing("describe the group")
}

/// The partitions of `topic` in an assignment of Kafka's consumer protocol. One that was made by racks
/// names a topic more than once.
fn assigned(mut bytes: &[u8], topic: &str) -> Option<Vec<i32>> {
    let _version = bytes.try_get_i16().ok()?;
    let mut partitions = Vec::new();
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = bytes.try_get_u16().ok()?;
        let name = bytes.split_off(..length.into())?;
        for _ in 0..bytes.try_get_i32().ok()? {
            let partition = bytes.try_get_i32().ok()?;
            if name == topic.as_bytes() {
                partitions.push(partition);
            }
        }
    }
    Some(partitions)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_entry_of_a_topic_in_an_assignment_counts() {
        let entry = |topic: u8, partition: u8| [0, 1, topic, 0, 0, 0, 1, 0, 0, 0, partition];
        let entries = [entry(b'r', 0), entry(b'i', 7), entry(b'r', 1)].concat();
        assert_eq!(assigned(&[&[0, 0, 0, 0, 0, 3], &entries[..]].concat(), "r"), Some(vec![0, 1]));
    }
}
