//! Which instance may answer for a Url.

use std::collections::HashMap;
use std::time::Instant;

use bytes::Buf;
use rdkafka::consumer::Consumer;

use super::client::REQUEST_TIMEOUT;
use super::group::URL_MARK;
use super::pulse::SILENCE;
use super::record::partition_of;
use super::status::{Phase, Shared};
use super::{Doing, Step};
use crate::error::{Error, Result};
use crate::model::Found;

/// Fails rather than answer from state that may be behind the changelog. It needs a tokio runtime.
pub(super) async fn find(shared: &Shared, url: &str) -> Result<Found> {
    let settled = tokio::time::timeout(SILENCE, shared.settling.read()).await;
    let _settled = settled.map_err(|_| busy("a transaction is taking long to commit"))?;
    match other_owner(shared, url)? {
        Some(owner) => Ok(Found::Elsewhere(owner)),
        None => shared.documents.get(url).await.map(Found::Here),
    }
}

/// The advertised URL of the instance that owns `url`, or `None` if this one surely does.
fn other_owner(shared: &Shared, url: &str) -> Result<Option<String>> {
    let partition = partition_of(url, shared.changelog.partitions);
    let status = shared.status.lock();
    if status.phase != Phase::Running {
        return Err(busy(&status.problem().unwrap_or_default()));
    }
    if !status.owned.contains(&partition) {
        return match status.owners.as_ref().and_then(|owners| owners.get(&partition)) {
            Some(owner) => Ok(Some(owner.clone())),
            None => Err(busy("the instance that owns this Url is not known yet, or advertises no URL")),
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

/// The partitions of `topic` in an assignment of Kafka's consumer protocol.
fn assigned(mut bytes: &[u8], topic: &str) -> Option<Vec<i32>> {
    let _version = bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_i32().ok()? {
        let length = bytes.try_get_u16().ok()?;
        let name = bytes.split_off(..length.into())?;
        let partitions =
            (0..bytes.try_get_i32().ok()?).map(|_| bytes.try_get_i32().ok()).collect::<Option<_>>()?;
        if name == topic.as_bytes() {
            return Some(partitions);
        }
    }
    None
}
