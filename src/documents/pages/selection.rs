//! The pages that an operator purges, unblocks or reprocesses, and the walk over them.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::catalogue::{self, Catalogue};
use super::prefixes;
use crate::model::{Limits, MAX_LISTING, StoredPage, UrlRange};
use crate::support::error::{Error, Result, excerpt};

/// The pages that an operation is for.
#[derive(Clone, Debug)]
#[must_use]
pub struct Selection {
    pages: Pages,
    after: String,
    limit: Option<usize>,
    dry_run: bool,
    pub(crate) only_out_of_step: bool,
}

#[derive(Clone, Debug)]
enum Pages {
    Named(BTreeSet<String>),
    Prefixed(String),
}

impl Selection {
    /// These very Urls.
    pub fn urls(urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(Pages::Named(urls.into_iter().map(Into::into).collect()))
    }

    /// The Urls that start with `prefix`. Only a reprocessing takes an empty one, for all pages.
    ///
    /// A purge also blocks those that are not stored yet, until this prefix or a shorter one is unblocked.
    pub fn prefix(prefix: impl Into<String>) -> Self {
        Self::of(Pages::Prefixed(prefix.into()))
    }

    fn of(pages: Pages) -> Self {
        Self { pages, after: String::new(), limit: None, dry_run: false, only_out_of_step: false }
    }

    /// Only the Urls that sort after `url`, such as the [`next`](Matched::next) of the step before.
    pub fn after(self, url: impl Into<String>) -> Self {
        Self { after: url.into(), ..self }
    }

    /// Does one step of at most `limit` pages, and at most 1000, so that the caller can show progress.
    pub fn step(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// Has a reprocessing take only the pages that are failed or missing in its queue, deleted ones too.
    pub fn out_of_step(self, only_out_of_step: bool) -> Self {
        Self { only_out_of_step, ..self }
    }

    pub(crate) fn is_named(&self) -> bool {
        matches!(self.pages, Pages::Named(_))
    }

    /// Only counts the pages, and changes nothing.
    pub fn dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }
}

/// What an operation on pages did, or in a dry run would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Matched {
    /// The pages that it applied to.
    pub matched: u64,
    /// The named Urls that have no document. A purge blocks them too, and counts them as matched.
    pub unknown: u64,
    /// The jobs that a reprocessing has added. A page whose job is waiting already gets none.
    pub queued: u64,
    /// After a [step](Selection::step), where the next one starts. `None` at the end.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Purge,
    Unblock,
    Reprocess,
}

/// Finds the pages of a selection, a bounded number at a time.
///
/// The caller acts on each step's Urls before it asks for the next.
pub(crate) struct Walk<'a> {
    catalogue: &'a dyn Catalogue,
    operation: Operation,
    /// Its `after` is where the current step began.
    selection: Selection,
    has_given_markers: bool,
    steps: usize,
    found: Matched,
}

impl<'a> Walk<'a> {
    pub async fn new(
        catalogue: &'a dyn Catalogue,
        operation: Operation,
        selection: Selection,
        limits: &Limits,
    ) -> Result<Self> {
        match &selection.pages {
            Pages::Named(urls) => {
                urls.iter().try_for_each(|url| limits.check_url(url))?;
                refuse_mistyped(catalogue, urls).await?;
            }
            Pages::Prefixed(prefix) if prefix.is_empty() && operation != Operation::Reprocess => {
                return Err(Error::Invalid("the prefix is empty, and so would match every page".into()));
            }
            Pages::Prefixed(prefix) => {
                if let Some(stray) = stray_character(prefix) {
                    let range = UrlRange::default().prefix(prefix).deleted(true);
                    if catalogue::list(catalogue, range, 1).await?.pages.is_empty() {
                        return Err(mistyped(prefix, &stray));
                    }
                }
            }
        }
        Ok(Self {
            catalogue,
            operation,
            selection,
            has_given_markers: false,
            steps: 0,
            found: Matched::default(),
        })
    }

    /// The next Urls to act on, of which there is at least one. A dry run has none.
    ///
    /// The markers of a prefix come first, so that no new page can slip in behind the walk.
    pub async fn next(&mut self) -> Result<Option<Vec<String>>> {
        if !std::mem::replace(&mut self.has_given_markers, true) {
            let markers = self.markers().await?;
            if !markers.is_empty() {
                return Ok(Some(markers));
            }
        }
        while self.advance() {
            let pages = self.find(MAX_LISTING).await.map_err(|error| self.cut_off(error))?;
            if let Some(urls) = self.accept(&pages) {
                return Ok(Some(urls));
            }
        }
        Ok(None)
    }

    async fn markers(&self) -> Result<Vec<String>> {
        match (&self.selection.pages, self.operation) {
            _ if self.is_dry_run() => Ok(Vec::new()),
            (Pages::Prefixed(prefix), Operation::Purge) => prefixes::to_block(self.catalogue, prefix).await,
            (Pages::Prefixed(prefix), Operation::Unblock) => {
                prefixes::to_unblock(self.catalogue, prefix).await
            }
            _ => Ok(Vec::new()),
        }
    }

    /// Counts `pages` as matched, and returns their Urls unless there is nothing to do.
    pub fn accept(&mut self, pages: &[StoredPage]) -> Option<Vec<String>> {
        self.found.matched += pages.len() as u64;
        if pages.is_empty() || self.is_dry_run() {
            return None;
        }
        let urls: Vec<String> = pages.iter().map(|page| page.url().to_owned()).collect();
        self.log(&urls);
        Some(urls)
    }

    pub fn is_dry_run(&self) -> bool {
        self.selection.dry_run
    }

    #[cfg(feature = "files")]
    pub fn is_one_step(&self) -> bool {
        self.selection.limit.is_some()
    }

    /// Moves on to the next step, if there is one.
    pub fn advance(&mut self) -> bool {
        if self.steps > 0 {
            let Some(next) = self.found.next.take_if(|_| self.selection.limit.is_none()) else {
                return false;
            };
            self.selection.after = next;
        }
        self.steps += 1;
        true
    }

    /// Looks at up to `most` pages, and returns those that the operation applies to.
    pub async fn find(&mut self, most: usize) -> Result<Vec<StoredPage>> {
        let Selection { pages, after, limit, .. } = &self.selection;
        let limit = limit.unwrap_or(most).min(most).clamp(1, MAX_LISTING);
        let mut found = match pages {
            Pages::Prefixed(prefix) => {
                let range = UrlRange::default().prefix(prefix).after(after).deleted(true);
                let listing = catalogue::list(self.catalogue, range, limit).await?;
                self.found.next = listing.next;
                listing.pages
            }
            Pages::Named(named) => {
                let mut rest = named.range::<str, _>((Bound::Excluded(after.as_str()), Bound::Unbounded));
                let mut step: Vec<String> = rest.by_ref().take(limit).cloned().collect();
                self.found.next = rest.next().and(step.last().cloned());
                let mut pages = self.catalogue.describe(&step).await?;
                let known: BTreeSet<&str> = pages.iter().map(StoredPage::url).collect();
                step.retain(|url| !known.contains(url.as_str()));
                self.found.unknown += step.len() as u64;
                if self.operation == Operation::Purge {
                    pages.extend(step.iter().map(|url| StoredPage::absent(url)));
                }
                pages
            }
        };
        found.retain(|page| match self.operation {
            // A page that is blocked already may have jobs again, from a backup.
            Operation::Purge => true,
            Operation::Unblock => page.document.blocked,
            Operation::Reprocess => {
                !page.document.deleted || self.selection.is_named() || self.selection.only_out_of_step
            }
        });
        Ok(found)
    }

    /// A takedown leaves a record of what was asked for.
    fn log(&self, urls: &[String]) {
        let verb = match self.operation {
            Operation::Purge => "purging",
            Operation::Unblock => "unblocking",
            Operation::Reprocess => return,
        };
        match &self.selection.pages {
            Pages::Prefixed(prefix) => tracing::info!(?prefix, pages = urls.len(), "{verb} pages"),
            Pages::Named(_) => urls.iter().for_each(|url| tracing::info!(?url, "{verb} a page")),
        }
    }

    /// `error`, with how to go on if earlier steps are done.
    pub fn cut_off(&self, error: Error) -> Error {
        if self.steps < 2 || self.selection.dry_run {
            return error;
        }
        Error::Adapter(format!("{error}; to go on, give the cursor {:?}", self.selection.after))
    }

    pub fn finish(self) -> Matched {
        self.found
    }
}

/// Fails if one of `urls` has no document, and a character that a list's line ends or encoding may have left
/// on it. An operation on it would seem to succeed, and miss the page that was meant.
async fn refuse_mistyped(catalogue: &dyn Catalogue, urls: &BTreeSet<String>) -> Result<()> {
    for url in urls {
        if let Some(stray) = stray_character(url)
            && catalogue.describe(std::slice::from_ref(url)).await?.is_empty()
        {
            return Err(mistyped(url, &stray));
        }
    }
    Ok(())
}

/// Names a control character or a byte-order mark in `url`, or a quotation mark or white space around it.
fn stray_character(url: &str) -> Option<String> {
    match url.chars().find(|c| c.is_control() || *c == '\u{feff}') {
        Some('\r') => Some("a carriage return (CR)".into()),
        Some('\u{feff}') => Some("a byte-order mark".into()),
        Some(other) => Some(format!("the control character U+{:04X}", u32::from(other))),
        None if url.starts_with('"') => Some("a quotation mark at its start".into()),
        None => (url.trim() != url).then(|| "white space at its start or end".into()),
    }
}

fn mistyped(url: &str, stray: &str) -> Error {
    Error::Invalid(format!("{} has {stray}, and matches no document; nothing was changed", excerpt(url)))
}
