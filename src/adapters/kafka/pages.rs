//! Listing, purging, repairing and reprocessing the pages of a whole deployment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::Stream;
use futures::future::try_join_all;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;

use super::client::REQUEST_TIMEOUT;
use super::group::{Lane, Positions};
use super::handle::Kafka;
use super::peers::PeerQueues;
use super::sender::Place;
use super::status::Shared;
use super::{Doing, Step, question};
use crate::adapters::reprocess;
use crate::documents::{
    Document, ImportOptions, Listing, Matched, Operation, Selection, UrlRange, Walk, catalogue,
};
use crate::error::{Error, Result};
use crate::runtime::blocking;

/// Longer than a failover with the default timeouts.
const FOLD_PATIENCE: Duration = Duration::from_secs(60);
const FOLD_POLL: Duration = Duration::from_millis(20);

/// Each of these covers every instance, or fails. With more than one, each must serve the HTTP routes at
/// its [advertised URL](super::KafkaOptions::advertised_url).
impl Kafka {
    /// As [`Documents::list`](crate::Documents::list).
    pub async fn list(&self, range: UrlRange, limit: usize) -> Result<Listing> {
        catalogue::list(&self.peers, range, limit).await
    }

    /// As [`Documents::export_range`](crate::Documents::export_range).
    pub fn export(&self, range: UrlRange) -> impl Stream<Item = Result<Document>> + Send + use<> {
        catalogue::export(self.peers.clone(), range)
    }

    /// Returns once the routing topic has `document`. Its owner then merges it, or does as `options` say.
    pub async fn import(&self, document: Document, options: ImportOptions) -> Result<()> {
        let document = document.into_import(options);
        self.documents().limits().check_import(&document)?;
        if self.skips(&document) {
            return Ok(());
        }
        self.sender().route(&document).await.map(drop)
    }

    /// As [`Documents::purge`](crate::Documents::purge). It returns once the owners have committed that.
    pub async fn purge(&self, selection: Selection) -> Result<Matched> {
        self.overrule(Operation::Purge, selection).await
    }

    /// As [`Documents::unblock`](crate::Documents::unblock). It returns once the owners have committed that.
    pub async fn unblock(&self, selection: Selection) -> Result<Matched> {
        self.overrule(Operation::Unblock, selection).await
    }

    /// As [`ChangeJobs::reprocess`](crate::adapters::jobs::ChangeJobs::reprocess). Each page's job is
    /// queued by its owner, which must have [change jobs](super::KafkaOptions::change_jobs).
    pub async fn reprocess(&self, queue: &str, selection: Selection, priority: i32) -> Result<Matched> {
        let (peers, limits, name) = (self.peers.clone(), self.documents().limits().clone(), queue.to_owned());
        let work = async move {
            reprocess::run(&peers, &PeerQueues { peers: &peers, name }, &limits, selection, priority).await
        };
        self.documents().runtime().attach(work).await
    }

    pub(crate) async fn fetch(&self, url: &str) -> Result<Option<Document>> {
        self.peers.fetch(url).await
    }

    pub(crate) async fn overrule(&self, operation: Operation, selection: Selection) -> Result<Matched> {
        let mut walk = Walk::new(&self.peers, operation, selection, self.documents().limits())?;
        while let Some(urls) = walk.next().await? {
            self.command(operation.commands(&urls)).await.map_err(|error| walk.cut_off(error))?;
        }
        Ok(walk.finish())
    }

    async fn command(&self, commands: Vec<Document>) -> Result<()> {
        let sent: Vec<_> = commands.iter().map(|command| self.sender().route(command)).collect();
        let places = try_join_all(sent).await?;
        self.documents().runtime().attach(await_folded(self.shared.clone(), places)).await
    }

    /// Answers another instance's question, from JSON to JSON. It needs a tokio runtime.
    pub(crate) async fn answer(&self, question: &[u8]) -> Result<Vec<u8>> {
        let invalid =
            |error: serde_json::Error| Error::Invalid(format!("it is no instance's question: {error}"));
        let reply =
            question::answer(&self.shared, serde_json::from_slice(question).map_err(invalid)?).await?;
        serde_json::to_vec(&reply).map_err(invalid)
    }
}

/// Waits until the group has committed the routing topic past each of `places`.
async fn await_folded(shared: Arc<Shared>, places: Vec<Place>) -> Result<()> {
    let mut last = BTreeMap::new();
    for (partition, offset) in places {
        let highest = last.entry(Lane { routed: true, partition }).or_insert(offset);
        *highest = offset.max(*highest);
    }
    let started = Instant::now();
    while started.elapsed() < FOLD_PATIENCE && !shared.stop.is_cancelled() {
        let (shared, last) = (shared.clone(), last.clone());
        // A broker that does not answer now may do so before the deadline.
        if blocking(move || Ok(is_committed_past(&shared, &last).unwrap_or(false))).await? {
            return Ok(());
        }
        tokio::time::sleep(FOLD_POLL).await;
    }
    Err(Error::Adapter(
        "Kafka has the request, and an owner has not carried it out yet; it will once it folds again".into(),
    ))
}

fn is_committed_past(shared: &Shared, last: &Positions) -> Step<bool> {
    let lanes = shared.options.offset_list(last.clone())?;
    let committed =
        shared.probe.0.committed_offsets(lanes, REQUEST_TIMEOUT).doing("get the group's offsets")?;
    Ok(committed.elements().iter().all(|element| {
        matches!(element.offset(), Offset::Offset(next) if next > last[&shared.options.lane_of(element)])
    }))
}
