//! What one instance asks another about the partitions that it owns, and how that one answers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ownership::as_owner;
use super::record::partition_of;
use super::status::Shared;
use crate::adapters::reprocess::{LocalQueue, Queues};
use crate::codec::{Decoder, Format};
use crate::documents::catalogue::Catalogue;
use crate::error::{Error, Result};
use crate::model::{Document, Listing, MAX_LISTING, Scan, UrlRange};

/// Instances of two releases talk to each other during an upgrade, so these names must stay.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Subject {
    Scan { prefix: String, after: String, deleted: bool, limit: usize, with_text: bool },
    Describe { urls: Vec<String> },
    Fetch { url: String },
    SpareRoom { queue: String },
    Reprocess { queue: String, urls: Vec<String>, priority: i32 },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Question {
    /// Those that the asker takes the other to own. It is refused unless that is so.
    pub partitions: BTreeSet<i32>,
    pub subject: Subject,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply<D = Document> {
    pub documents: Vec<D>,
    pub next: Option<String>,
    pub room: u64,
}

impl Subject {
    pub fn scan(Scan { range, limit, with_text }: Scan) -> Self {
        let UrlRange { prefix, after, deleted } = range;
        Self::Scan { prefix, after, deleted, limit, with_text }
    }

    /// The part of it that is for the owner of `partitions`, out of `count`. `None` if there is none.
    pub fn share(&self, partitions: &BTreeSet<i32>, count: i32) -> Option<Self> {
        if matches!(self, Self::Fetch { url } if !partitions.contains(&partition_of(url, count))) {
            return None;
        }
        let mut share = self.clone();
        if let Self::Describe { urls } | Self::Reprocess { urls, .. } = &mut share {
            urls.retain(|url| partitions.contains(&partition_of(url, count)));
            if urls.is_empty() {
                return None;
            }
        }
        Some(share)
    }
}

impl Reply {
    fn of(documents: Vec<Document>) -> Self {
        Self { documents, next: None, room: 0 }
    }

    pub fn decode(json: &[u8]) -> Result<Self> {
        let Reply::<&RawValue> { documents, next, room } = serde_json::from_slice(json)
            .map_err(|_| Error::Adapter("it did not answer as docfold does".into()))?;
        let decoder = Decoder::of_states(Format::Json);
        let documents = documents.iter().map(|raw| decoder.decode(raw.get().as_bytes()));
        Ok(Self { documents: documents.collect::<Result<_>>()?, next, room })
    }

    pub fn into_listing(self) -> Listing {
        Listing { documents: self.documents, next: self.next }
    }
}

/// It needs a tokio runtime.
pub(super) async fn answer(shared: &Shared, Question { partitions, subject }: Question) -> Result<Reply> {
    let Some(subject) = subject.share(&partitions, shared.changelog.partitions) else {
        return Ok(Reply::of(Vec::new()));
    };
    as_owner(shared, &partitions, answer_from_cache(shared, &partitions, subject)).await
}

async fn answer_from_cache(shared: &Shared, partitions: &BTreeSet<i32>, subject: Subject) -> Result<Reply> {
    match subject {
        Subject::Scan { prefix, after, deleted, limit, with_text } => {
            let scan = Scan {
                range: UrlRange { prefix, after, deleted },
                limit: limit.clamp(1, MAX_LISTING),
                with_text,
            };
            // The cache also has the partitions that this instance follows, or once owned.
            let (partitions, count) = (partitions.clone(), shared.changelog.partitions);
            let is_asked_for = move |url: &str| partitions.contains(&partition_of(url, count));
            let Listing { documents, next } = shared.documents.scan_where(scan, is_asked_for).await?;
            Ok(Reply { next, ..Reply::of(documents) })
        }
        Subject::Describe { urls } => shared.documents.describe(&urls).await.map(Reply::of),
        Subject::Fetch { url } => Ok(Reply::of(shared.documents.get(&url).await?.into_iter().collect())),
        Subject::SpareRoom { queue } => {
            Ok(Reply { room: local_queue(shared, &queue)?.spare_room().await?, ..Reply::of(Vec::new()) })
        }
        Subject::Reprocess { queue, urls, priority } => {
            local_queue(shared, &queue)?.queue_again(urls, priority).await.map(|()| Reply::of(Vec::new()))
        }
    }
}

fn local_queue<'a>(shared: &'a Shared, queue: &str) -> Result<LocalQueue<'a>> {
    let no_jobs = || Error::Conflict("an instance has neither a processor nor a jobs database".into());
    Ok(LocalQueue {
        documents: &shared.documents,
        jobs: shared.options.change_jobs.as_ref().ok_or_else(no_jobs)?.feed_of(queue)?,
    })
}
