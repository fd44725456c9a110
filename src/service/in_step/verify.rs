//! Compares what an index really holds with the documents.
//!
//! The index's records are sorted on disk, and then walked beside the pages. So the memory is bounded, and the
//! time grows with the number of pages.

use std::collections::VecDeque;
use std::io;
use std::iter::Peekable;
use std::path::Path;
use std::sync::Arc;

use futures::{Stream, TryStreamExt, stream};

use super::handle::Deliveries;
use super::instances::Instances;
use super::reprocess::await_room;
use crate::documents::Documents;
use crate::documents::pages::catalogue;
use crate::jobs::batch::no_index;
use crate::model::{Digest, MAX_LISTING, StoredPage, UrlRange};
use crate::service::delivery::feed::{BACKGROUND_PRIORITY, Feed};
use crate::support::error::{Error, Result};
use crate::support::runtime::blocking;
use crate::support::sorted_set::SortedSet;

const SORTING_BYTES: usize = 16 << 20;
/// A record is its Url, this, and its digest. A NUL in the Url is escaped, so records sort as their Urls do.
const SEPARATOR: &str = "\0\0";
const ESCAPED_NUL: &str = "\0\u{1}";

/// What an index holds, in any order and of any length.
pub struct IndexContents(SortedSet);

/// A Url on which an index and the documents differ.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mismatch {
    /// The Url.
    pub url: String,
    /// What is wrong.
    pub kind: MismatchKind,
}

/// How an index differs from the documents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MismatchKind {
    /// The index lacks a live page.
    Missing,
    /// The index has another text.
    Stale,
    /// The index has a Url that is deleted, or has no document.
    Extra,
}

impl MismatchKind {
    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Stale => "stale",
            Self::Extra => "extra",
        }
    }
}

fn unsortable(error: io::Error) -> Error {
    Error::Adapter(format!("cannot sort the index's records on disk: {error}"))
}

impl IndexContents {
    /// What does not fit in 16 MiB goes to a nameless file in `directory`.
    pub fn new(directory: impl AsRef<Path>) -> Result<Self> {
        SortedSet::new(directory.as_ref(), SORTING_BYTES).map(Self).map_err(unsortable)
    }

    /// Adds a record with the BLAKE3 hash of its text. It blocks at times.
    pub fn add(&mut self, url: &str, digest: [u8; 32]) -> Result<()> {
        self.0
            .insert(&[&url.replace('\0', ESCAPED_NUL), SEPARATOR, &Digest(digest).to_hex()].concat())
            .map_err(unsortable)
    }

    fn sorted(self) -> Result<Records> {
        let parse = |record: io::Result<String>| {
            let record = record.map_err(unsortable)?;
            let (url, digest) = record.rsplit_once(SEPARATOR).unwrap_or_default();
            Ok((url.replace(ESCAPED_NUL, "\0"), Digest::from_hex(digest)))
        };
        let records: Box<dyn Iterator<Item = _> + Send> =
            Box::new(self.0.sorted().map_err(unsortable)?.map(parse));
        Ok(records.peekable())
    }
}

type Records = Peekable<Box<dyn Iterator<Item = Result<(String, Option<Digest>)>> + Send>>;

struct Comparison {
    records: Records,
    /// The live pages that have been read, and not yet compared.
    pages: VecDeque<StoredPage>,
    /// Where the next pages start, unless all have been read.
    next: Option<String>,
}

impl Comparison {
    /// Compares until more pages are needed, or there are enough mismatches for one step. It blocks.
    fn compare_some(&mut self) -> Result<Vec<Mismatch>> {
        let mut mismatches = Vec::new();
        while mismatches.len() < MAX_LISTING && !(self.pages.is_empty() && self.next.is_some()) {
            let record =
                self.records.peek().map(|record| record.as_ref().map_err(Error::clone)).transpose()?;
            let candidates = record
                .map(|(url, _)| url.as_str())
                .into_iter()
                .chain(self.pages.front().map(StoredPage::url));
            let Some(url) = candidates.min().map(str::to_owned) else { break };

            let digest = self.pages.pop_front_if(|page| page.url() == url).map(|page| page.digest);
            let (mut is_indexed, mut is_stale) = (false, false);
            while let Some(record) =
                self.records.next_if(|record| record.as_ref().is_ok_and(|(other, _)| *other == url))
            {
                is_indexed = true;
                is_stale |= record?.1 != digest;
            }
            let kind = match digest {
                None => MismatchKind::Extra,
                Some(_) if !is_indexed => MismatchKind::Missing,
                Some(_) if is_stale => MismatchKind::Stale,
                Some(_) => continue,
            };
            mismatches.push(Mismatch { url, kind });
        }
        Ok(mismatches)
    }

    /// The next mismatches, of which there may be none, or `None` at the end. It needs a tokio runtime.
    async fn step(
        mut self,
        instances: &dyn Instances,
        mending: Option<&Feed>,
    ) -> Result<Option<(Vec<Mismatch>, Self)>> {
        if self.pages.is_empty() {
            match self.next.take() {
                Some(after) => {
                    let scanned =
                        catalogue::list(instances, UrlRange::default().after(after), MAX_LISTING).await?;
                    (self.pages, self.next) = (scanned.pages.into(), scanned.next);
                }
                None if self.records.peek().is_none() => return Ok(None),
                None => {}
            }
        }
        let (mismatches, comparison) = blocking(move || Ok((self.compare_some()?, self))).await?;
        if let Some(feed) = mending {
            let mut urls: Vec<String> = mismatches.iter().map(|mismatch| mismatch.url.clone()).collect();
            while !urls.is_empty() {
                let room = await_room(feed, None).await?.min(urls.len());
                instances.send_again(feed.name(), urls.drain(..room).collect(), BACKGROUND_PRIORITY).await?;
            }
        }
        Ok(Some((mismatches, comparison)))
    }
}

/// The mismatches, in the order of their Urls. Each is given only once `mending` has a job for it.
pub(crate) async fn verify(
    documents: &Documents,
    instances: Arc<dyn Instances>,
    contents: IndexContents,
    mending: Option<Feed>,
) -> Result<impl Stream<Item = Result<Mismatch>> + Send + use<>> {
    let records = documents.runtime().attach(blocking(|| contents.sorted())).await?;
    let (comparison, documents) =
        (Comparison { records, pages: VecDeque::new(), next: Some(String::new()) }, documents.clone());
    let steps = stream::try_unfold(comparison, move |comparison| {
        let (documents, instances, mending) = (documents.clone(), instances.clone(), mending.clone());
        async move {
            documents
                .runtime()
                .attach(async move { comparison.step(&*instances, mending.as_ref()).await })
                .await
        }
    });
    Ok(steps.map_ok(|mismatches| stream::iter(mismatches.into_iter().map(Ok))).try_flatten())
}

impl Deliveries {
    /// What the index of `queue` holds, if its processor [can read that](crate::jobs::BatchProcessor::read_index).
    /// `directory` is as for [`IndexContents::new`].
    pub async fn read_index(&self, queue: &str, directory: impl AsRef<Path>) -> Result<IndexContents> {
        let scheduler = &self.courier.feed(queue)?.scheduler;
        let processor = scheduler.own().batch_processor.clone().ok_or_else(no_index)?;
        let mut contents = IndexContents::new(directory)?;
        let read =
            move || processor.read_index(&mut |url, digest| contents.add(url, digest)).map(|()| contents);
        self.courier.log.documents().runtime().attach(blocking(read)).await
    }
    /// The Urls on which an index's `contents` differ from the documents, in byte order. A page that is pending
    /// may well differ, so [wait](Self::wait) first.
    ///
    /// With `fix`, that queue gets a job for each, which for an extra Url is a deletion. The jobs are queued as
    /// the stream is read, and fill only half of the backlog.
    pub async fn verify(
        &self,
        contents: IndexContents,
        fix: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Mismatch>> + Send + use<>> {
        let mending = fix.map(|queue| self.courier.feed(queue).cloned()).transpose()?;
        verify(self.courier.log.documents(), self.instances.clone(), contents, mending).await
    }
}
