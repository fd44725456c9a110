//! Which instance may answer for a Url.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::Buf;
use rdkafka::consumer::Consumer;

use super::client::REQUEST_TIMEOUT;
use super::group::URL_MARK;
use super::record::partition_of;
use super::status::{Phase, Shared};
use super::{Doing, Step};
use crate::error::{Error, Result};
use crate::model::Document;

/// After this long without a poll, the partitions may have gone to another instance. It is below
/// any session timeout that is in use.
const SILENCE: Duration = Duration::from_secs(2);
/// How long librdkafka is then given to find that out.
const DOUBT: Duration = Duration::from_secs(2);

/// Whether the pipeline has been in touch with its group.
#[derive(Clone, Copy, Default)]
pub(super) struct Pulse {
    last: Option<Instant>,
    doubted_until: Option<Instant>,
}

impl Pulse {
    pub fn beat(&mut self, now: Instant) {
        if self.last.replace(now).is_some_and(|last| now - last > SILENCE) {
            self.doubted_until = Some(now + DOUBT);
        }
    }

    fn is_steady(&self, now: Instant) -> bool {
        self.last.is_some_and(|last| now - last <= SILENCE)
            && self.doubted_until.is_none_or(|until| now >= until)
    }
}

pub(crate) enum Lookup {
    Here(Option<Document>),
    /// The owner's base URL.
    Elsewhere(String),
}

impl Shared {
    /// Fails rather than answer from state that may be behind the changelog.
    pub async fn lookup(&self, url: &str) -> Result<Lookup> {
        let busy = |reason: &str| Error::Overloaded(reason.to_owned());
        let settled = tokio::time::timeout(SILENCE, self.settling.read()).await;
        let _settled = settled.map_err(|_| busy("a transaction is taking long to commit"))?;
        {
            let (status, partition) = (self.status.lock(), partition_of(url, self.changelog.partitions));
            if status.phase != Phase::Running {
                return Err(busy(&status.problem().unwrap_or_default()));
            }
            if !status.owned.contains(&partition) {
                let owner = status.owners.as_ref().and_then(|owners| owners.get(&partition)).cloned();
                return owner
                    .map(Lookup::Elsewhere)
                    .ok_or_else(|| busy("the instance that owns this Url is not known yet"));
            }
            if !status.pulse.is_steady(Instant::now()) {
                return Err(busy("this instance has been out of touch with its group"));
            }
        }
        self.documents.get(url).await.map(Lookup::Here)
    }

    /// Reads the other members' URLs from their client ids, and their partitions from the group.
    pub fn find_owners(&self) -> Step<()> {
        let groups = self.probe.0.fetch_group_list(Some(&self.options.group), REQUEST_TIMEOUT);
        let mut owners = HashMap::new();
        for member in groups
            .iter()
            .flat_map(|list| list.groups())
            .filter(|group| group.state() == "Stable")
            .flat_map(|group| group.members())
        {
            let url = member.client_id().rsplit_once(URL_MARK).map(|(_, url)| url);
            if let Some(url) = url.filter(|url| Some(*url) != self.options.advertised_url.as_deref()) {
                let partitions = member.assignment().and_then(|bytes| assigned(bytes, &self.options.routing));
                owners.extend(partitions.into_iter().flatten().map(|partition| (partition, url.to_owned())));
            }
        }
        let mut status = self.status.lock();
        status.owners = (status.phase == Phase::Running).then_some(owners);
        groups.map(drop).doing("describe the group")
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_that_was_frozen_doubts_itself_for_a_while() {
        let (mut pulse, start) = (Pulse::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        pulse.beat(at(0));
        assert!(pulse.is_steady(at(1)) && !pulse.is_steady(at(30)));
        pulse.beat(at(30));
        assert!(!pulse.is_steady(at(31)));
        pulse.beat(at(32));
        assert!(pulse.is_steady(at(32)));
    }
}
