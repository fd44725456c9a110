//! Starts and stops the pipeline.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::executor::block_on;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::client::Probe;
use super::continuity::GroupOffsets;
use super::peers::Peers;
use super::pipeline::Pipeline;
use super::sender::Sender;
use super::status::{PipelineStatus, Shared};
use super::topics::Topics;
use super::{Halt, KafkaOptions, check, checkpoint, ownership, standby, survey};
use crate::adapters::report::PipelineReport;
use crate::documents::{Document, Documents, DocumentsBuilder, Summary};
use crate::error::{Error, Result, catch_panic};
use crate::model::Found;
use crate::runtime::spawn_thread;

/// A cloneable handle to one running instance. Dropping the last clone stops it.
#[derive(Clone)]
pub struct Kafka {
    pub(super) shared: Arc<Shared>,
    pub(super) peers: Peers,
    sender: Arc<Sender>,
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
        spawn_thread("kafka", move || match prepare(options, documents, data) {
            Err(error) => {
                let _ = reply.send(Err(error));
            }
            Ok((shared, sender, pipeline)) => {
                let ended = CancellationToken::new();
                let _announce = ended.clone().drop_guard();
                let _stop_on_drop = Arc::new(shared.stop.clone().drop_guard());
                let peers = Peers::new(shared.clone());
                let _ = reply.send(Ok(Self { shared: shared.clone(), peers, sender, ended, _stop_on_drop }));
                if let Err(error) = run(&shared, pipeline) {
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
        if self.skips(&update) {
            return Ok(());
        }
        self.sender.update(&update, None).await.map(drop)
    }

    /// The committed state of `url`, or the instance to ask for it.
    ///
    /// The answer is never stale. While that is not certain, as during a restore or a rebalance, this
    /// fails with [`Error::Overloaded`].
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
        self.shared.status.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// The cache. Nothing but the pipeline may write to it, and only `get` reads it safely.
    pub(crate) fn documents(&self) -> &Documents {
        &self.shared.documents
    }

    /// Whether a fold would skip `document`. It is then counted here, and is not to be sent.
    pub(crate) fn skips(&self, document: &Document) -> bool {
        if document.is_skipped() {
            self.documents().activity().summary.skipped += 1;
        }
        document.is_skipped()
    }

    pub(crate) fn sender(&self) -> &Sender {
        &self.sender
    }

    /// Why this instance is not ready, if it is not.
    pub(crate) fn problem(&self) -> Option<String> {
        self.shared.status.lock().problem()
    }

    pub(crate) fn report(&self) -> PipelineReport {
        self.shared.status.lock().report(&self.shared.options)
    }
}

fn prepare(
    mut options: KafkaOptions,
    documents: DocumentsBuilder,
    data: PathBuf,
) -> Result<(Arc<Shared>, Arc<Sender>, Pipeline)> {
    options.validate()?;
    let limits = options.decoder.limits.and(&documents.limits);
    options.decoder.limits = limits.clone();
    let probe = Probe::new(&options)?;
    let topics = Topics::new(&options, &probe);
    topics.input_partitions()?;
    // Each assignment checks this again. Here it comes before a topic is created or a cache discarded.
    if let Err(Halt::Fatal(error)) =
        GroupOffsets::read(&options, &probe).and_then(|offsets| offsets.verify_changelog())
    {
        return Err(error);
    }
    topics.create_missing()?;
    let layout = topics.layout()?;
    for risk in check::risks(&topics)? {
        tracing::warn!("{risk}");
    }
    let sender = Sender::new(&topics)?;
    let documents = block_on(documents.limits(limits).open_cache(&data, topics.origin(&layout.changelog)?))?;
    let checkpoint::Checkpoint { instance, reflected, input_read } =
        checkpoint::load(&documents, &options.input)?;
    let shared = Arc::new(Shared {
        options: Arc::new(options),
        probe,
        documents,
        changelog: layout.changelog.clone(),
        instance,
        followed: Default::default(),
        status: Mutex::new(PipelineStatus { reflected, input_read, ..PipelineStatus::default() }),
        settling: Default::default(),
        stop: CancellationToken::new(),
        dead_letter_log: Default::default(),
    });
    Ok((shared.clone(), Arc::new(sender), Pipeline::new(shared, layout)?))
}

fn run(shared: &Arc<Shared>, pipeline: Pipeline) -> Result<()> {
    let (surveyed, checkpointed) = (shared.clone(), shared.clone());
    spawn_thread("kafka-survey", move || survey::run(&surveyed))?;
    spawn_thread("kafka-checkpoint", move || checkpoint::run(&checkpointed))?;
    if shared.options.standby {
        let following = shared.clone();
        spawn_thread("kafka-standby", move || standby::run(&following))?;
    }
    let result = catch_panic(|| pipeline.run()).map_err(Error::Panicked).flatten();
    shared.stop.cancel();
    result.and(checkpoint::write(shared)).and(block_on(shared.documents.close()))
}
