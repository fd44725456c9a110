//! Reads documents by ranges of Urls, from one store or from all the instances of a deployment.

use async_trait::async_trait;
use futures::{Stream, TryStreamExt, stream};

use super::handle::Documents;
use crate::error::{Error, Result};
use crate::model::{Document, Listing, Scan, UrlRange};

/// All of the committed documents, wherever they are.
#[async_trait]
pub(crate) trait Catalogue: Send + Sync {
    /// It may return more than the scan's limit.
    async fn scan(&self, scan: Scan) -> Result<Listing>;

    /// Those of `urls` that have a document, each without its text and metadata.
    async fn describe(&self, urls: &[String]) -> Result<Vec<Document>>;
}

pub(crate) async fn list(catalogue: &dyn Catalogue, range: UrlRange, limit: usize) -> Result<Listing> {
    let scan = Scan::listing(range, limit);
    let limit = scan.limit;
    let mut listing = catalogue.scan(scan).await?;
    listing.truncate(limit);
    Ok(listing)
}

pub(crate) fn export<C: Catalogue + Clone>(
    catalogue: C,
    range: UrlRange,
) -> impl Stream<Item = Result<Document>> + Send + use<C> {
    let pages = stream::try_unfold(Some(range), move |range| next_page(catalogue.clone(), range));
    pages.map_ok(|documents| stream::iter(documents.into_iter().map(Ok::<_, Error>))).try_flatten()
}

/// The first documents of `range`, and what is then left of it.
async fn next_page(
    catalogue: impl Catalogue,
    range: Option<UrlRange>,
) -> Result<Option<(Vec<Document>, Option<UrlRange>)>> {
    let Some(range) = range else { return Ok(None) };
    let Listing { documents, next } = catalogue.scan(Scan::export(range.clone())).await?;
    Ok(Some((documents, next.map(|next| range.after(next)))))
}

impl Documents {
    /// Up to `limit` committed documents of `range`, and at most 1000, without their texts.
    pub async fn list(&self, range: UrlRange, limit: usize) -> Result<Listing> {
        list(self, range, limit).await
    }

    /// Every committed document in the order of the Urls, deleted ones too, a page in memory at a time.
    /// One that changes meanwhile appears once, in its old or its new state.
    pub fn export(&self) -> impl Stream<Item = Result<Document>> + Send + use<> {
        self.export_range(UrlRange::default())
    }

    /// As [`export`](Self::export), for the Urls of `range`.
    pub fn export_range(&self, range: UrlRange) -> impl Stream<Item = Result<Document>> + Send + use<> {
        export(self.clone(), range)
    }

    /// Scans those of the store's Urls that are `wanted`.
    pub(crate) async fn scan_where(
        &self,
        scan: Scan,
        wanted: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Listing> {
        self.write_all().await?;
        self.with_store(move |store| store.list(&scan, wanted)).await
    }
}

#[async_trait]
impl Catalogue for Documents {
    async fn scan(&self, scan: Scan) -> Result<Listing> {
        self.scan_where(scan, |_| true).await
    }

    async fn describe(&self, urls: &[String]) -> Result<Vec<Document>> {
        let mut found = Vec::new();
        for url in urls {
            if let Some(document) = self.get(url).await? {
                found.push(Document { text: "".into(), meta: Default::default(), ..document });
            }
        }
        Ok(found)
    }
}
