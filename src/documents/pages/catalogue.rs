//! Reads documents by ranges of Urls, from one store or from all the instances of a deployment.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{Stream, TryStreamExt, stream};

use crate::documents::actors::shard::ReadPages;
use crate::documents::handle::Documents;
use crate::model::{Document, FoundPages, Listing, Scan, Scanned, StoredPage, UrlRange};
use crate::support::error::{Error, Result};

/// All of the committed documents, wherever they are.
#[async_trait]
pub(crate) trait Catalogue: Send + Sync {
    /// It may return more than the scan's limit.
    async fn scan(&self, scan: Scan) -> Result<Scanned>;

    /// Those of `urls` that have a document, each without its text.
    async fn describe(&self, urls: &[String]) -> Result<Vec<StoredPage>>;

    /// Over how many partitions the Urls are spread.
    fn partitions(&self) -> u32 {
        1
    }
}

pub(crate) async fn list(catalogue: &dyn Catalogue, range: UrlRange, limit: usize) -> Result<Scanned> {
    let scan = Scan::listing(range, limit);
    let limit = scan.limit;
    let mut listing = catalogue.scan(scan).await?;
    listing.truncate(limit);
    Ok(listing)
}

/// The pages of `range` with their texts, deleted ones too, a bounded number at a time.
pub(crate) fn steps(
    catalogue: Arc<dyn Catalogue>,
    range: UrlRange,
) -> impl Stream<Item = Result<Vec<StoredPage>>> + Send {
    stream::try_unfold(Some(range), move |range| next_step(catalogue.clone(), range))
}

pub(crate) fn export(
    catalogue: Arc<dyn Catalogue>,
    range: UrlRange,
) -> impl Stream<Item = Result<Document>> + Send {
    steps(catalogue, range)
        .map_ok(|pages| stream::iter(pages.into_iter().map(|page| Ok::<_, Error>(page.document))))
        .try_flatten()
}

/// The first pages of `range`, and what is then left of it.
async fn next_step(
    catalogue: Arc<dyn Catalogue>,
    range: Option<UrlRange>,
) -> Result<Option<(Vec<StoredPage>, Option<UrlRange>)>> {
    let Some(range) = range else { return Ok(None) };
    let Scanned { pages, next } = catalogue.scan(Scan::export(range.clone())).await?;
    Ok(Some((pages, next.map(|next| range.after(next)))))
}

impl Documents {
    /// Up to `limit` committed documents of `range`, and at most 1000, without their texts.
    pub async fn list(&self, range: UrlRange, limit: usize) -> Result<Listing> {
        list(self, range, limit).await.map(Listing::from)
    }

    /// Every committed document in the order of the Urls, deleted ones too, a page in memory at a time.
    /// One that changes meanwhile appears once, in its old or its new state.
    pub fn export(&self) -> impl Stream<Item = Result<Document>> + Send + use<> {
        self.export_range(UrlRange::default())
    }

    /// As [`export`](Self::export), for the Urls of `range`.
    pub fn export_range(&self, range: UrlRange) -> impl Stream<Item = Result<Document>> + Send + use<> {
        export(Arc::new(self.clone()), range)
    }

    /// Looks up as many of `urls` as fit in memory at once, and at least one.
    pub(crate) async fn read_some(&self, urls: Vec<String>, with_text: bool) -> Result<FoundPages> {
        self.supervisor().send(ReadPages { urls, with_text }).await?
    }

    /// Scans those of the store's Urls that are `wanted`.
    pub(crate) async fn scan_where(
        &self,
        scan: Scan,
        wanted: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Scanned> {
        self.write_all().await?;
        self.with_store(move |store| store.list(&scan, wanted)).await
    }
}

#[async_trait]
impl Catalogue for Documents {
    async fn scan(&self, scan: Scan) -> Result<Scanned> {
        self.scan_where(scan, |_| true).await
    }

    async fn describe(&self, urls: &[String]) -> Result<Vec<StoredPage>> {
        let mut found = FoundPages::new();
        loop {
            let left: Vec<String> = urls.iter().filter(|url| !found.contains_key(*url)).cloned().collect();
            if left.is_empty() {
                return Ok(urls.iter().filter_map(|url| found.remove(url)?).collect());
            }
            found.extend(self.read_some(left, false).await?);
        }
    }
}
