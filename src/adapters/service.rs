//! A daemon's documents, whether they are in its own store or on Kafka. Its callers need not know which.

use async_trait::async_trait;
use futures::Stream;

use super::jobs::ChangeJobs;
#[cfg(feature = "kafka")]
use super::kafka::Kafka;
use super::report::PipelineReport;
use crate::documents::{Document, Documents, Output, Sink};
use crate::error::{Error, Result};
use crate::model::Found;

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
}

/// Whether a document's first fetch time counts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ArrivalKind {
    Update,
    Import,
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
    #[cfg_attr(not(feature = "kafka"), allow(unused_variables, reason = "only Kafka routes the two apart"))]
    pub async fn take(&self, arrivals: Vec<Document>, kind: ArrivalKind) -> Result<Vec<Result<Taken>>> {
        match self {
            Self::Embedded { documents, change_jobs } => fold(documents, change_jobs.clone(), arrivals).await,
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

    pub fn export(&self) -> Result<impl Stream<Item = Result<Document>> + use<>> {
        if self.is_distributed() {
            let advice =
                "an instance holds only some of the documents; give `docfold export` the Kafka options";
            return Err(Error::Conflict(advice.into()));
        }
        Ok(self.documents().export())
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
) -> Result<Vec<Result<Taken>>> {
    if let Some(jobs) = &change_jobs {
        jobs.scheduler.check_room().await?;
    }
    let urls: Vec<String> = arrivals.iter().map(|document| document.url().to_owned()).collect();
    let (changed, _) = documents.fold(arrivals, JobsWithRoom(change_jobs)).await?;
    Ok(urls.into_iter().zip(changed).map(|(url, changed)| Ok(Taken::Folded { url, changed })).collect())
}

#[cfg(feature = "kafka")]
async fn send(kafka: &Kafka, arrivals: &[Document], kind: ArrivalKind) -> Vec<Result<Taken>> {
    use futures::future::{Either, join_all};

    let send = |document| match kind {
        ArrivalKind::Update => Either::Left(kafka.sender().update(document)),
        ArrivalKind::Import => Either::Right(kafka.sender().import(document)),
    };
    join_all(arrivals.iter().map(send)).await.into_iter().map(|sent| sent.map(|()| Taken::Queued)).collect()
}

/// Queues the change jobs, if there are to be any, of updates for which the backlog has been seen to have room.
struct JobsWithRoom(Option<ChangeJobs>);

#[async_trait]
impl Sink for JobsWithRoom {
    async fn publish(&mut self, outputs: Vec<Output>) -> Result<()> {
        match &self.0 {
            Some(jobs) => jobs.queue(outputs.iter()).await,
            None => Ok(()),
        }
    }
}
