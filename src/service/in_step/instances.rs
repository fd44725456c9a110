//! All the instances of a deployment, as one of them sees them.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::documents::Documents;
use crate::documents::pages::catalogue::Catalogue;
use crate::model::{Scan, Scanned, StoredPage};
use crate::service::delivery::courier::Courier;
use crate::service::delivery::feed::{Cause, Order};
use crate::support::error::{Error, Result};

/// How far one partition of the log of changes is committed, and how far its owner's followers have come.
#[derive(Serialize, Deserialize)]
pub(crate) struct PartitionProgress {
    pub partition: u32,
    pub end: u64,
    /// By the name of the follower.
    pub reached: BTreeMap<String, u64>,
}

/// For each partition of a topic, where it ends and how far it has been folded.
#[derive(Default)]
pub(crate) struct InputProgress {
    pub ends: Vec<u64>,
    pub folded: Vec<u64>,
}

#[async_trait]
pub(crate) trait Instances: Catalogue {
    /// Has the owner of each of `urls` queue a job for it, and returns how many were added.
    async fn send_again(&self, queue: &str, urls: Vec<String>, priority: i32) -> Result<u64>;

    async fn log_progress(&self) -> Result<Vec<PartitionProgress>>;

    /// That of the input, or of what instances have routed to each other. Without Kafka there is neither.
    async fn input_progress(&self, _routed: bool) -> Result<InputProgress> {
        Ok(InputProgress::default())
    }
}

/// This instance's own part of `Instances::send_again`.
pub(crate) async fn send_again(
    courier: Option<&Arc<Courier>>,
    queue: &str,
    urls: Vec<String>,
    priority: i32,
) -> Result<u64> {
    let courier = courier
        .ok_or_else(|| Error::Conflict("an instance has neither a processor nor a jobs database".into()))?;
    courier
        .send_all(
            courier.feed(queue)?,
            urls.into_iter().map(|url| Order::new(url, Cause::AgainOrDelete, priority)),
        )
        .await
}

/// This instance's own part of `Instances::log_progress`.
pub(crate) fn log_progress(courier: Option<&Arc<Courier>>) -> Vec<PartitionProgress> {
    let Some(courier) = courier else { return Vec::new() };
    let (ends, reaches) = (courier.log.ends(), courier.reaches.borrow().clone());
    let progress = |(partition, end)| {
        let reached = reaches
            .iter()
            .map(|(name, reach)| (name.clone(), reach.positions.get(&partition).copied().unwrap_or(0)));
        PartitionProgress { partition, end, reached: reached.collect() }
    };
    ends.into_iter().map(progress).collect()
}

/// A deployment with one store.
pub(crate) struct Alone {
    pub documents: Documents,
    pub courier: Option<Arc<Courier>>,
}

#[async_trait]
impl Catalogue for Alone {
    async fn scan(&self, scan: Scan) -> Result<Scanned> {
        self.documents.scan(scan).await
    }

    async fn describe(&self, urls: &[String]) -> Result<Vec<StoredPage>> {
        self.documents.describe(urls).await
    }
}

#[async_trait]
impl Instances for Alone {
    async fn send_again(&self, queue: &str, urls: Vec<String>, priority: i32) -> Result<u64> {
        send_again(self.courier.as_ref(), queue, urls, priority).await
    }

    async fn log_progress(&self) -> Result<Vec<PartitionProgress>> {
        Ok(log_progress(self.courier.as_ref()))
    }
}
