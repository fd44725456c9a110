//! What one instance asks another about the partitions that it owns, and how that one answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::ownership::as_owner;
use crate::codec::{Decoder, Format};
use crate::documents::pages::catalogue::Catalogue;
use crate::kafka::Shared;
use crate::kafka::topics::record::partition_of;
use crate::model::{Digest, Document, MAX_LISTING, Scan, Scanned, StoredPage, UrlRange};
use crate::service::delivery::courier::Courier;
use crate::service::in_step::instances::{self, PartitionProgress};
use crate::support::error::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Subject {
    Scan { prefix: String, after: String, deleted: bool, limit: usize, with_text: bool },
    Describe { urls: Vec<String> },
    Fetch { url: String },
    SendAgain { queue: String, urls: Vec<String>, priority: i32 },
    LogProgress,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Question {
    /// Those that the asker takes the other to own. It is refused unless that is so.
    pub partitions: BTreeSet<i32>,
    pub subject: Subject,
}

/// It has only what its subject asks for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply<D = Document> {
    /// Each with the digest of its text in hex, and whether it is inherited.
    pages: Vec<(D, String, bool)>,
    next: Option<String>,
    pub queued: u64,
    pub logs: Vec<PartitionProgress>,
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
        if let Self::Describe { urls } | Self::SendAgain { urls, .. } = &mut share {
            urls.retain(|url| partitions.contains(&partition_of(url, count)));
            if urls.is_empty() {
                return None;
            }
        }
        Some(share)
    }
}

impl Reply {
    fn of(pages: impl IntoIterator<Item = StoredPage>) -> Self {
        let pages = pages.into_iter().map(|page| (page.document, page.digest.to_hex(), page.is_inherited));
        Self { pages: pages.collect(), next: None, queued: 0, logs: Vec::new() }
    }

    pub fn decode(json: &[u8]) -> Result<Self> {
        let Reply::<&RawValue> { pages, next, queued, logs } =
            serde_json::from_slice(json).map_err(|_| foreign())?;
        let decoder = Decoder::of_states(Format::Json);
        let decode = |(raw, digest, is_inherited): (&RawValue, _, _)| {
            Ok((decoder.decode(raw.get().as_bytes())?, digest, is_inherited))
        };
        Ok(Self { pages: pages.into_iter().map(decode).collect::<Result<_>>()?, next, queued, logs })
    }

    pub fn into_scanned(self) -> Result<Scanned> {
        let page = |(document, digest, is_inherited): (_, String, _)| {
            Ok(StoredPage { document, digest: Digest::from_hex(&digest).ok_or_else(foreign)?, is_inherited })
        };
        Ok(Scanned { pages: self.pages.into_iter().map(page).collect::<Result<_>>()?, next: self.next })
    }
}

fn foreign() -> Error {
    Error::Adapter("it did not answer as docfold does".into())
}

/// It needs a tokio runtime.
pub(crate) async fn answer(
    shared: &Shared,
    courier: Option<&Arc<Courier>>,
    Question { partitions, subject }: Question,
) -> Result<Reply> {
    let Some(subject) = subject.share(&partitions, shared.changelog.partitions) else {
        return Ok(Reply::of([]));
    };
    as_owner(shared, &partitions, answer_from_cache(shared, courier, &partitions, subject)).await
}

async fn answer_from_cache(
    shared: &Shared,
    courier: Option<&Arc<Courier>>,
    partitions: &BTreeSet<i32>,
    subject: Subject,
) -> Result<Reply> {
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
            let Scanned { pages, next } = shared.documents.scan_where(scan, is_asked_for).await?;
            Ok(Reply { next, ..Reply::of(pages) })
        }
        Subject::Describe { urls } => shared.documents.describe(&urls).await.map(Reply::of),
        Subject::Fetch { url } => {
            Ok(Reply::of(shared.documents.read_some(vec![url], true).await?.into_values().flatten()))
        }
        Subject::SendAgain { queue, urls, priority } => Ok(Reply {
            queued: instances::send_again(courier, &queue, urls, priority).await?,
            ..Reply::of([])
        }),
        Subject::LogProgress => Ok(Reply { logs: instances::log_progress(courier), ..Reply::of([]) }),
    }
}
