//! Listing, purging, repairing and reprocessing the pages of a whole deployment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use futures::Stream;
use futures::future::try_join_all;

use super::asking::Peers;
use crate::codec::TimeUnit;
use crate::documents::pages::{catalogue, prefixes};
use crate::documents::{
    Document, ImportOptions, Listing, Matched, Operation, PageSweep, Selection, SweptPages, UrlRange,
};
use crate::kafka::Shared;
use crate::kafka::client::Place;
use crate::kafka::handle::Kafka;
use crate::kafka::topics::Lane;
use crate::kafka::topics::progress::{FOLD_PATIENCE, FOLD_POLL};
use crate::model::{Action, Arrival, Command};
use crate::service::delivery::registration::PURGES;
use crate::service::in_step::instances::Instances;
use crate::service::in_step::{Deliveries, wait};
use crate::service::purge::{self, Owners};
use crate::service::sweep;
use crate::support::error::{Error, Result};
use crate::support::runtime::blocking;

/// Each of these covers every instance, or fails. With more than one, each must serve the HTTP routes at
/// its [advertised URL](crate::kafka::KafkaOptions::advertised_url).
impl Kafka {
    /// As [`Documents::list`](crate::Documents::list).
    pub async fn list(&self, range: UrlRange, limit: usize) -> Result<Listing> {
        catalogue::list(&self.peers, range, limit).await.map(Listing::from)
    }

    /// As [`Documents::blocked_prefixes`](crate::Documents::blocked_prefixes).
    pub async fn blocked_prefixes(&self) -> Result<Vec<String>> {
        prefixes::list(&self.peers).await
    }

    /// As [`Documents::export_range`](crate::Documents::export_range).
    pub fn export(&self, range: UrlRange) -> impl Stream<Item = Result<Document>> + Send + use<> {
        catalogue::export(Arc::new(self.peers.clone()), range)
    }

    /// Returns once the routing topic has `document`. Its owner then merges it, or does as `options` say.
    /// A repair first waits for the updates that were sent before it.
    pub async fn import(&self, document: Document, options: ImportOptions) -> Result<()> {
        let arrival = Arrival::new(document, Command::default().importing(options));
        self.documents().limits().check_import(&arrival.document)?;
        let Some(document) = self.screen(arrival.document) else { return Ok(()) };
        let arrival = Arrival { document, ..arrival };
        if arrival.command.action == Action::Replace {
            self.await_input().await?;
        }
        self.sender.route(arrival).await.map(drop)
    }

    /// As [`Documents::purge`](crate::Documents::purge). It returns once the owners have committed that.
    pub async fn purge(&self, selection: Selection) -> Result<Matched> {
        self.overrule(Operation::Purge, selection).await
    }

    /// As [`Documents::unblock`](crate::Documents::unblock). It returns once the owners have committed that.
    pub async fn unblock(&self, selection: Selection) -> Result<Matched> {
        self.overrule(Operation::Unblock, selection).await
    }

    /// As [`Documents::sweep`](crate::Documents::sweep). It first waits for the input that has been sent so far, and
    /// returns once the owners have committed the deletions.
    pub async fn sweep(&self, mut sweep: PageSweep) -> Result<SweptPages> {
        let peers = self.peers.clone();
        self.documents().runtime().attach(async move { wait::await_fold(&peers).await }).await?;
        sweep.unit = self.shared.options.decoder.times.unit.map(TimeUnit::scale);
        sweep::run(&self.peers, self.documents().limits(), &mut &*self, &sweep).await
    }

    /// Which pages are in step with their queues. It is `None` without [change jobs](crate::kafka::KafkaOptions::change_jobs).
    pub fn deliveries(&self) -> Option<&Deliveries> {
        self.deliveries.as_ref()
    }

    /// As [`Deliveries::reprocess`].
    pub async fn reprocess(&self, queue: &str, selection: Selection, priority: i32) -> Result<Matched> {
        let no_jobs = || Error::Conflict("this instance has no change jobs".into());
        self.deliveries().ok_or_else(no_jobs)?.reprocess(queue, selection, priority).await
    }

    /// Returns once no update that has been sent so far can come after a routed command.
    pub(crate) async fn await_input(&self) -> Result<()> {
        let shared = self.shared.clone();
        self.documents().runtime().attach(blocking(move || shared.topics.await_input(&shared.stop))).await
    }

    /// Returns once the owners have committed the routed records at `places`.
    pub(crate) async fn await_routed(&self, places: Vec<Place>) -> Result<()> {
        self.documents().runtime().attach(await_folded(self.shared.clone(), places)).await
    }

    pub(crate) async fn overrule(&self, operation: Operation, selection: Selection) -> Result<Matched> {
        if operation == Operation::Unblock {
            self.await_input().await?;
        }
        let matched =
            purge::run(&self.peers, self.documents().limits(), &mut &*self, operation, selection).await?;
        if operation == Operation::Purge {
            self.documents().runtime().attach(await_takedowns(self.peers.clone())).await?;
        }
        Ok(matched)
    }
}

#[async_trait]
impl Owners for &Kafka {
    async fn carry_out(&mut self, command: Command, pages: Vec<Document>) -> Result<()> {
        let sent: Vec<_> =
            pages.into_iter().map(|page| self.sender.route(Arrival::new(page, command))).collect();
        let places = try_join_all(sent).await?.concat();
        self.await_routed(places).await
    }
}

/// Waits until every owner has queued the deletions of the purges so far, and emptied their pages' jobs.
async fn await_takedowns(peers: Peers) -> Result<()> {
    let (ends, started) = (wait::log_ends(&peers.log_progress().await?), Instant::now());
    while !wait::have_passed(&peers, &[PURGES.to_owned()], &ends).await? {
        if started.elapsed() > FOLD_PATIENCE {
            return Err(Error::Adapter(
                "the pages are purged, and their jobs will be once the job storage answers".into(),
            ));
        }
        tokio::time::sleep(FOLD_POLL).await;
    }
    Ok(())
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
        let (shared, lanes) = (shared.clone(), Vec::from_iter(last.keys().copied()));
        // A broker that does not answer now may do so before the deadline.
        let ask = move || Ok(shared.options.committed(&shared.topics.probe, &lanes).unwrap_or_default());
        let committed = blocking(ask).await?;
        if last.iter().all(|(lane, offset)| committed.get(lane).is_some_and(|(next, _)| next > offset)) {
            return Ok(());
        }
        tokio::time::sleep(FOLD_POLL).await;
    }
    Err(Error::Adapter(
        "Kafka has the request, and an owner has not carried it out yet; it will once it folds again".into(),
    ))
}
