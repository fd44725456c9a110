//! Moves updates from a source to a sink: stage, publish, commit, acknowledge.

use std::sync::LazyLock;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::sync::mpsc;

use super::handle::{Documents, StagedBatch};
use super::summary::Summary;
use crate::error::{Error, Result, excerpt};
use crate::log_sampler::LogSampler;
use crate::model::{Document, Output};

/// Batches that may wait for the sink, and for the disk. Those waiting for the disk share an fsync.
const UNPUBLISHED: usize = 1;
const UNCOMMITTED: usize = 8;

/// Updates that a [`Source`] hands over together.
#[must_use]
pub struct Delivery {
    documents: Vec<Document>,
    import: bool,
    acknowledge: Option<Acknowledge>,
}

type Acknowledge = BoxFuture<'static, Result<()>>;

impl Delivery {
    /// Updates to fold.
    pub fn new(updates: Vec<Document>) -> Self {
        Self { documents: updates, import: false, acknowledge: None }
    }

    /// Documents to merge, as [`Documents::stage_import`] does.
    pub fn import(documents: Vec<Document>) -> Self {
        Self { import: true, ..Self::new(documents) }
    }

    /// Runs `acknowledge` once the outputs are published and the state is stored, in the order of
    /// the deliveries. This is where a queue's message is acknowledged.
    pub fn on_stored(self, acknowledge: impl Future<Output = Result<()>> + Send + 'static) -> Self {
        Self { acknowledge: Some(Box::pin(acknowledge)), ..self }
    }

    /// The documents in it.
    pub fn documents(&self) -> &[Document] {
        &self.documents
    }
}

/// Where updates come from.
#[async_trait]
pub trait Source: Send {
    /// Waits for updates, and returns those that are ready. `None` ends the stream.
    async fn receive(&mut self) -> Result<Option<Delivery>>;

    /// Sets aside an update that is outside the limits. The default logs up to 20 a minute.
    async fn reject(&mut self, update: Document, reason: Error) -> Result<()> {
        static LOG: LazyLock<LogSampler> = LazyLock::new(LogSampler::default);
        if LOG.admits("rejects") {
            tracing::warn!("rejected {}: {reason}", excerpt(update.url()));
        }
        Ok(())
    }
}

/// Where outputs go.
#[async_trait]
pub trait Sink: Send {
    /// Returns once `outputs` are safe. After an error or a crash they are emitted again.
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()>;
}

impl Documents {
    /// Folds all of `source` into `sink`. No output is lost, though some repeat after a failure.
    ///
    /// Staging, publishing and storing overlap. When a step fails, the batches that are past it
    /// still finish, and the others roll back unacknowledged.
    pub async fn pump(
        &self,
        source: &mut (impl Source + ?Sized),
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Summary> {
        let (to_publish, mut staged) = mpsc::channel::<(StagedBatch, Option<Acknowledge>)>(UNPUBLISHED);
        let (to_store, mut published) = mpsc::channel(UNCOMMITTED);
        let mut rejected = 0;
        let stage = async {
            let to_publish = to_publish;
            let all = async {
                while let Some(mut delivery) = source.receive().await? {
                    rejected += self.screen(&mut delivery, source).await?;
                    let (mut rest, mut size) = (&delivery.documents[..], usize::MAX);
                    loop {
                        size = size.min(rest.len());
                        let Some(batch) = self.stage_bounded(rest[..size].to_vec()).await? else {
                            size /= 2;
                            continue;
                        };
                        rest = &rest[size..];
                        let _ =
                            to_publish.send((batch, delivery.acknowledge.take_if(|_| rest.is_empty()))).await;
                        if rest.is_empty() {
                            break;
                        }
                    }
                }
                Ok::<_, Error>(())
            };
            tokio::select! {
                biased;
                () = to_publish.closed() => Ok(()),
                result = all => result,
            }
        };
        let publish = async move {
            while let Some((batch, acknowledge)) = tokio::select! {
                biased;
                () = to_store.closed() => None,
                next = staged.recv() => next,
            } {
                let outputs: Vec<Output> = batch.outputs().cloned().collect();
                if !outputs.is_empty() {
                    sink.publish(outputs).await?;
                }
                let _ = to_store.send((Summary::of(batch.outcomes()), batch.commit(), acknowledge)).await;
            }
            Ok::<_, Error>(())
        };
        let store = async move {
            let mut total = Summary::default();
            while let Some((summary, committed, acknowledge)) = published.recv().await {
                committed.await?;
                total += summary;
                if let Some(acknowledge) = acknowledge {
                    acknowledge.await?;
                }
            }
            Ok::<_, Error>(total)
        };
        let (staging, publishing, total) = tokio::join!(stage, publish, store);
        publishing.and(staging).and(total).map(|total| Summary { rejected, ..total })
    }

    /// Hands the invalid documents back to the source, and returns how many there were.
    async fn screen(&self, delivery: &mut Delivery, source: &mut (impl Source + ?Sized)) -> Result<u64> {
        let mut rejected = 0;
        for mut document in std::mem::take(&mut delivery.documents) {
            if !delivery.import {
                document.first_fetch_time = document.fetch_time;
            }
            match self.limits().check_import(&document) {
                Ok(()) => delivery.documents.push(document),
                Err(reason) => {
                    self.activity().reject(excerpt(document.url()), &reason.to_string());
                    source.reject(document, reason).await?;
                    rejected += 1;
                }
            }
        }
        Ok(rejected)
    }
}
