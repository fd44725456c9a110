//! A daemon's documents, whether they are in its own store or on Kafka. Its callers need not know which.

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;

use super::jobs::ChangeJobs;
#[cfg(feature = "kafka")]
use super::kafka::Kafka;
use super::report::PipelineReport;
use crate::documents::{
    Document, Documents, ImportOptions, Listing, Matched, Operation, Output, Selection, Sink, UrlRange,
};
use crate::error::{Error, Result};
use crate::model::{Found, TraceParent};

#[derive(Clone)]
pub(crate) enum DocumentService {
    Embedded {
        documents: Documents,
        change_jobs: Option<ChangeJobs>,
    },
    #[cfg(feature = "kafka")]
    Kafka(Kafka),
}

/// What has become of a document that is now safe.
pub(crate) enum Taken {
    /// It is folded and stored. Only its Url is kept, so that a large batch does not hold every text.
    Folded { url: String, changed: bool },
    /// Kafka has it, and its owner will fold it.
    Queued,
    /// It has no Text, and was dropped.
    Skipped,
}

/// Whether a document's first fetch time counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ArrivalKind {
    /// With the trace context of the request.
    Update(Option<TraceParent>),
    Import(ImportOptions),
}

impl DocumentService {
    /// The store, or on Kafka the cache, which must be read through [`find`](Self::find).
    pub fn documents(&self) -> &Documents {
        match self {
            Self::Embedded { documents, .. } => documents,
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.documents(),
        }
    }

    /// Whether this is one of several instances. It then holds only some Urls, and updates are folded later.
    pub fn is_distributed(&self) -> bool {
        !matches!(self, Self::Embedded { .. })
    }

    /// Makes checked documents safe: in the store with their jobs, or in a topic.
    pub async fn take(&self, mut arrivals: Vec<Document>, kind: ArrivalKind) -> Result<Vec<Result<Taken>>> {
        if let ArrivalKind::Import(options) = kind {
            arrivals = arrivals.into_iter().map(|document| document.into_import(options)).collect();
        }
        match self {
            Self::Embedded { documents, change_jobs } => {
                fold(documents, change_jobs.clone(), arrivals, kind).await
            }
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => Ok(send(kafka, &arrivals, kind).await),
        }
    }

    pub async fn find(&self, url: &str) -> Result<Found> {
        match self {
            Self::Embedded { documents, .. } => documents.get(url).await.map(Found::Here),
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.get(url).await,
        }
    }

    /// As `find`, but this instance asks the owner itself.
    pub async fn fetch(&self, url: &str) -> Result<Option<Document>> {
        match self {
            Self::Embedded { documents, .. } => documents.get(url).await,
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.fetch(url).await,
        }
    }

    pub async fn list(&self, range: UrlRange, limit: usize) -> Result<Listing> {
        match self {
            Self::Embedded { documents, .. } => documents.list(range, limit).await,
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.list(range, limit).await,
        }
    }

    pub fn export(&self, range: UrlRange) -> BoxStream<'static, Result<Document>> {
        match self {
            Self::Embedded { documents, .. } => documents.export_range(range).boxed(),
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.export(range).boxed(),
        }
    }

    /// Purges or unblocks. Without Kafka, a full backlog does not hold a takedown up.
    pub async fn overrule(&self, operation: Operation, selection: Selection) -> Result<Matched> {
        match self {
            Self::Embedded { documents, change_jobs } => {
                documents.overrule(operation, selection, &mut JobsWithRoom(change_jobs.clone(), None)).await
            }
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.overrule(operation, selection).await,
        }
    }

    pub async fn reprocess(&self, queue: &str, selection: Selection, priority: i32) -> Result<Matched> {
        match self {
            Self::Embedded { documents, change_jobs: Some(jobs) } => {
                jobs.reprocess(documents, queue, selection, priority).await
            }
            Self::Embedded { .. } => Err(Error::Conflict("this server has no jobs".into())),
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.reprocess(queue, selection, priority).await,
        }
    }

    /// Answers another instance's question, from JSON to JSON.
    #[cfg_attr(not(feature = "kafka"), allow(unused_variables, reason = "only Kafka has other instances"))]
    pub async fn answer_peer(&self, question: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::Embedded { .. } => Err(Error::Conflict("this server is not on Kafka".into())),
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => kafka.answer(question).await,
        }
    }

    /// Fails with the reason why it should get no traffic.
    pub fn readiness(&self) -> Result<()> {
        #[cfg(feature = "kafka")]
        if let Self::Kafka(kafka) = self
            && let Some(reason) = kafka.problem()
        {
            return Err(Error::Overloaded(reason));
        }
        self.documents().health()
    }

    pub fn pipeline(&self) -> Option<PipelineReport> {
        match self {
            Self::Embedded { .. } => None,
            #[cfg(feature = "kafka")]
            Self::Kafka(kafka) => Some(kafka.report()),
        }
    }
}

async fn fold(
    documents: &Documents,
    change_jobs: Option<ChangeJobs>,
    arrivals: Vec<Document>,
    kind: ArrivalKind,
) -> Result<Vec<Result<Taken>>> {
    if let Some(jobs) = &change_jobs {
        jobs.check_room().await?;
    }
    let trace = if let ArrivalKind::Update(trace) = kind { trace } else { None };
    let urls: Vec<Option<String>> =
        arrivals.iter().map(|document| (!document.is_skipped()).then(|| document.url().to_owned())).collect();
    let (changed, _) = documents.fold(arrivals, JobsWithRoom(change_jobs, trace)).await?;
    let taken = |(url, changed): (Option<String>, bool)| {
        Ok(url.map_or(Taken::Skipped, |url| Taken::Folded { url, changed }))
    };
    Ok(urls.into_iter().zip(changed).map(taken).collect())
}

#[cfg(feature = "kafka")]
async fn send(kafka: &Kafka, arrivals: &[Document], kind: ArrivalKind) -> Vec<Result<Taken>> {
    use futures::future::{Either, join_all};

    let send = |document| {
        // The record is queued by this call, so that records keep their order.
        let sending = (!kafka.skips(document)).then(|| match kind {
            ArrivalKind::Update(trace) => Either::Left(kafka.sender().update(document, trace)),
            ArrivalKind::Import(_) => Either::Right(kafka.sender().route(document)),
        });
        async move {
            match sending {
                Some(sending) => sending.await.map(|_| Taken::Queued),
                None => Ok(Taken::Skipped),
            }
        }
    };
    join_all(arrivals.iter().map(send)).await
}

/// Queues the change jobs, if there are to be any, of updates for which the backlog has been seen to have room.
struct JobsWithRoom(Option<ChangeJobs>, Option<TraceParent>);

#[async_trait]
impl Sink for JobsWithRoom {
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        match &self.0 {
            Some(jobs) => jobs.queue(&outputs.iter().collect::<Vec<_>>(), &|_| self.1).await,
            None => Ok(()),
        }
    }
}
