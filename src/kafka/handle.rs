//! Starts and stops the pipeline.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::executor::block_on;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::delivery::log::TopicLog;
use super::peers::asking::Peers;
use super::peers::ownership;
use super::pipeline::assignments::Pipeline;
use super::pipeline::continuity::GroupOffsets;
use super::pipeline::state::PipelineState;
use super::pipeline::survey;
use super::restore::{checkpoint, counting, standby};
use super::shared::Shared;
use super::snapshot::Owned;
use super::status::Survey;
use super::topics::{Sender, Topics, check};
use super::{Halt, KafkaOptions};
use crate::documents::{Document, Documents, DocumentsBuilder, Summary};
use crate::model::{Fetch, Found};
use crate::service::delivery::courier::Courier;
use crate::service::in_step::Deliveries;
use crate::service::report::PipelineReport;
use crate::support::error::{Error, Result, catch_panic};
use crate::support::runtime::spawn_thread;

/// A cloneable handle to one running instance. Dropping the last clone stops it.
#[derive(Clone)]
pub struct Kafka {
    pub(super) shared: Arc<Shared>,
    pub(super) peers: Peers,
    pub(super) deliveries: Option<Deliveries>,
    pub(super) sender: Arc<Sender>,
    ended: CancellationToken,
    _stop_on_drop: Arc<DropGuard>,
}

impl Kafka {
    /// Checks the cluster, creates missing topics, opens the cache in the data directory `data`, and
    /// joins the group. From then on it rides out broker failures by itself.
    pub async fn start(
        options: KafkaOptions,
        documents: DocumentsBuilder,
        data: impl AsRef<Path>,
    ) -> Result<Self> {
        let (reply, started) = oneshot::channel();
        let data = data.as_ref().to_owned();
        let (survey, erase_within) = (Owned::default(), documents.erase_within);
        spawn_thread("kafka", move || match prepare(options, documents, data, &survey) {
            Err(error) => {
                let _ = reply.send(Err(error));
            }
            Ok(Prepared { shared, sender, pipeline, courier }) => {
                let ended = CancellationToken::new();
                let _announce = ended.clone().drop_guard();
                let _stop_on_drop = Arc::new(shared.stop.clone().drop_guard());
                let peers = Peers::new(shared.clone(), courier.clone());
                let deliveries = courier.map(|courier| Deliveries::start(courier, Arc::new(peers.clone())));
                let _ = reply.send(Ok(Self {
                    shared: shared.clone(),
                    peers,
                    deliveries,
                    sender,
                    ended,
                    _stop_on_drop,
                }));
                if let Err(error) = run(&shared, pipeline, survey, erase_within) {
                    shared.fail(error);
                }
            }
        })?;
        started.await?
    }

    /// Returns once the input topic has `update`. Whichever instance owns its Url folds it from there.
    pub async fn send(&self, update: Document) -> Result<()> {
        let update = update.into_update();
        self.documents().limits().check(&update)?;
        let Some(update) = self.screen(update) else { return Ok(()) };
        self.sender.update(update, None).await.map(drop)
    }

    /// The committed state of `url`, or the instance to ask for it.
    ///
    /// The answer is never stale. While that is not certain, as during a restore or a rebalance, this
    /// fails with [`Error::Unavailable`].
    pub async fn get(&self, url: &str) -> Result<Found> {
        let (shared, url) = (self.shared.clone(), url.to_owned());
        self.documents().runtime().detach(async move { ownership::find(&shared, &url).await }).await
    }

    /// What this instance has committed since it started.
    pub fn summary(&self) -> Summary {
        self.shared.documents.summary()
    }

    /// Commits the open transaction, leaves the group, and writes a checkpoint.
    pub async fn stop(&self) -> Result<()> {
        self.shared.stop.cancel();
        self.stopped().await
    }

    /// Waits until the instance has stopped, and says why if nobody asked it to.
    pub async fn stopped(&self) -> Result<()> {
        self.ended.cancelled().await;
        self.shared.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// The cache. Nothing but the pipeline may write to it, and only `get` reads it safely.
    pub(crate) fn documents(&self) -> &Documents {
        &self.shared.documents
    }

    /// What to send for `document`, unless a fold would skip it. What the topic does not carry is counted here.
    pub(crate) fn screen(&self, document: Document) -> Option<Document> {
        match document.fetch {
            Fetch::Version | Fetch::Sighting => Some(document),
            Fetch::Status(_) => {
                self.documents().activity().summary.count_status(&document);
                Some(Document { fetch: Fetch::Sighting, ..document })
            }
            Fetch::Nothing => {
                self.documents().activity().summary.skipped += 1;
                None
            }
        }
    }

    pub(crate) fn report(&self) -> PipelineReport {
        self.shared.report()
    }
}

/// An instance that has not joined its group yet.
struct Prepared {
    shared: Arc<Shared>,
    sender: Arc<Sender>,
    pipeline: Pipeline,
    courier: Option<Arc<Courier>>,
}

fn prepare(
    mut options: KafkaOptions,
    documents: DocumentsBuilder,
    data: PathBuf,
    survey: &Owned<Survey>,
) -> Result<Prepared> {
    let limits = options.decoder.limits.and(&documents.limits);
    options.decoder.limits = limits.clone();
    let topics = Topics::connect(&options)?;
    topics.input_partitions()?;
    // Each assignment checks this again. Here it comes before a topic is created or a cache discarded.
    if let Err(Halt::Fatal(error)) =
        GroupOffsets::read(&topics).and_then(|offsets| offsets.verify_changelog())
    {
        return Err(error);
    }
    topics.create_missing()?;
    let layout = topics.layout()?;
    for risk in check::risks(&topics)? {
        tracing::warn!("{risk}");
    }
    let sender = Sender::new(&topics, layout.changelog.partitions)?;
    let origin = topics.origin(&layout.changelog)?;
    let documents = block_on(documents.limits(limits).open_cache(&data, origin.clone()))?;
    let (instance, cache) = checkpoint::load(&documents, options.input())?;
    let state = PipelineState::new(&options);
    let shared = Arc::new(Shared {
        options: topics.options.clone(),
        topics,
        documents,
        changelog: layout.changelog.clone(),
        instance,
        standing: state.standing.publish(),
        commits: state.commits.publish(),
        survey: survey.publish(),
        cache,
        tail: Default::default(),
        census: Default::default(),
        settling: Default::default(),
        failure: OnceLock::new(),
        stop: CancellationToken::new(),
    });
    let courier =
        options.change_jobs.map(|jobs| jobs.courier(Arc::new(TopicLog::new(shared.clone(), &origin))));
    if let Some(courier) = &courier {
        block_on(courier.register())?;
    }
    Ok(Prepared {
        pipeline: Pipeline::new(shared.clone(), state, layout)?,
        shared,
        sender: Arc::new(sender),
        courier,
    })
}

fn run(
    shared: &Arc<Shared>,
    pipeline: Pipeline,
    survey: Owned<Survey>,
    erase_within: Duration,
) -> Result<()> {
    let (surveyed, checkpointed) = (shared.clone(), shared.clone());
    spawn_thread("kafka-survey", move || survey::run(&surveyed, &survey))?;
    spawn_thread("kafka-checkpoint", move || checkpoint::run(&checkpointed, erase_within))?;
    shared.documents.runtime().spawn(counting::run(shared.clone()));
    if shared.options.standby {
        let following = shared.clone();
        spawn_thread("kafka-standby", move || standby::run(&following))?;
    }
    let result = catch_panic(|| pipeline.run()).map_err(Error::Panicked).flatten();
    shared.stop.cancel();
    result.and(checkpoint::write(shared)).and(block_on(shared.documents.close()))
}
