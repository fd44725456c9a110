//! Finds the markers of blocked prefixes, and works out which of them an operation must change.

use std::collections::BTreeSet;

use super::catalogue::{self, Catalogue};
use crate::documents::actors::supervisor::SetBlockedPrefixes;
use crate::documents::handle::Documents;
use crate::model::{BlockedPrefixes, MARKER_START, MAX_LISTING, Marker, UrlRange};
use crate::support::error::Result;

/// The Urls of the markers that block a prefix.
pub(crate) async fn markers(catalogue: &dyn Catalogue) -> Result<Vec<String>> {
    let (mut urls, mut after) = (Vec::new(), Some(String::new()));
    while let Some(url) = after {
        let range = UrlRange::default().prefix(MARKER_START).after(url);
        let listing = catalogue::list(catalogue, range, MAX_LISTING).await?;
        urls.extend(listing.pages.iter().map(|marker| marker.url().to_owned()));
        after = listing.next;
    }
    Ok(urls)
}

/// The blocked prefixes, in byte order.
pub(crate) async fn list(catalogue: &dyn Catalogue) -> Result<Vec<String>> {
    let urls = markers(catalogue).await?;
    let prefixes: BTreeSet<&str> = urls.iter().filter_map(|url| Some(Marker::parse(url)?.prefix)).collect();
    Ok(prefixes.into_iter().map(str::to_owned).collect())
}

/// The Urls of the markers to purge, so that `prefix` is blocked in every partition.
pub(crate) async fn to_block(catalogue: &dyn Catalogue, prefix: &str) -> Result<Vec<String>> {
    let mut urls: Vec<String> =
        (0..catalogue.partitions()).map(|partition| Marker { partition, prefix }.url()).collect();
    let stored = catalogue.describe(&urls).await?;
    urls.retain(|url| !stored.iter().any(|marker| marker.document.blocked && marker.url() == url));
    Ok(urls)
}

/// The Urls of the markers to unblock, so that neither `prefix` nor any longer one is blocked.
pub(crate) async fn to_unblock(catalogue: &dyn Catalogue, prefix: &str) -> Result<Vec<String>> {
    let mut urls = markers(catalogue).await?;
    urls.retain(|url| Marker::parse(url).is_some_and(|marker| marker.prefix.starts_with(prefix)));
    Ok(urls)
}

impl Documents {
    /// The prefixes that have been [purged](Self::purge), and under which no new page is accepted.
    pub async fn blocked_prefixes(&self) -> Result<Vec<String>> {
        list(self).await
    }

    /// Has the fold go by the stored markers of the partitions that are `owned`. No batch may be staged.
    pub(crate) async fn load_blocked_prefixes(&self, owned: impl Fn(u32) -> bool) -> Result<()> {
        let mut prefixes = BlockedPrefixes::default();
        for url in markers(self).await? {
            if let Some(marker) = Marker::parse(&url).filter(|marker| owned(marker.partition)) {
                prefixes.set(marker, true);
            }
        }
        Ok(self.supervisor().send(SetBlockedPrefixes(prefixes)).await?)
    }
}
