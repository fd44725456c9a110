//! The pages that an operator purges, unblocks or reprocesses, and the walk over them.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::catalogue::{self, Catalogue};
use super::delivery::Sink;
use super::handle::Documents;
use crate::error::{Error, Result};
use crate::model::{Action, Document, Limits, MAX_LISTING, UrlRange};

/// The pages that an operation is for.
#[derive(Clone, Debug)]
#[must_use]
pub struct Selection {
    pages: Pages,
    after: String,
    limit: Option<usize>,
    dry_run: bool,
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

    /// The stored Urls that start with `prefix`. Only a reprocessing takes an empty one, for all pages.
    pub fn prefix(prefix: impl Into<String>) -> Self {
        Self::of(Pages::Prefixed(prefix.into()))
    }

    fn of(pages: Pages) -> Self {
        Self { pages, after: String::new(), limit: None, dry_run: false }
    }

    /// Only the Urls that sort after `url`, such as the [`next`](Matched::next) of the step before.
    pub fn after(self, url: impl Into<String>) -> Self {
        Self { after: url.into(), ..self }
    }

    /// Does one step of at most `limit` pages, and at most 1000, so that the caller can show progress.
    pub fn step(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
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
    /// After a [step](Selection::step), where the next one starts. `None` at the end.
    pub next: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Purge,
    Unblock,
    Reprocess,
}

impl Operation {
    fn applies_to(self, document: &Document) -> bool {
        match self {
            // A page that is blocked already may have jobs again, from a backup.
            Self::Purge => true,
            Self::Unblock => document.blocked,
            Self::Reprocess => !document.deleted,
        }
    }

    /// What asks the fold to do this to each of `urls`.
    pub fn commands(self, urls: &[String]) -> Vec<Document> {
        let action = match self {
            Self::Purge => Action::Purge,
            Self::Unblock => Action::Unblock,
            Self::Reprocess => return Vec::new(),
        };
        urls.iter().map(|url| Document::command(url, action)).collect()
    }
}

/// Finds the pages of a selection, a bounded number at a time.
///
/// The caller acts on each step's Urls before it asks for the next.
pub(crate) struct Walk<'a> {
    catalogue: &'a dyn Catalogue,
    operation: Operation,
    /// Its `after` is where the current step began.
    selection: Selection,
    steps: usize,
    found: Matched,
}

impl<'a> Walk<'a> {
    pub fn new(
        catalogue: &'a dyn Catalogue,
        operation: Operation,
        selection: Selection,
        limits: &Limits,
    ) -> Result<Self> {
        match &selection.pages {
            Pages::Named(urls) => urls.iter().try_for_each(|url| limits.check_url(url))?,
            Pages::Prefixed(prefix) if prefix.is_empty() && operation != Operation::Reprocess => {
                return Err(Error::Invalid("the prefix is empty, and so would match every page".into()));
            }
            Pages::Prefixed(_) => {}
        }
        Ok(Self { catalogue, operation, selection, steps: 0, found: Matched::default() })
    }

    /// The next Urls to act on, of which there is at least one. A dry run has none.
    pub async fn next(&mut self) -> Result<Option<Vec<String>>> {
        while self.advance() {
            if let Some(urls) = self.step(MAX_LISTING).await? {
                return Ok(Some(urls));
            }
        }
        Ok(None)
    }

    /// Looks at up to `most` pages, and returns those to act on, if there are any.
    pub async fn step(&mut self, most: usize) -> Result<Option<Vec<String>>> {
        let urls = self.find(most).await.map_err(|error| self.cut_off(error))?;
        self.found.matched += urls.len() as u64;
        if urls.is_empty() || self.is_dry_run() {
            return Ok(None);
        }
        self.log(&urls);
        Ok(Some(urls))
    }

    pub fn is_dry_run(&self) -> bool {
        self.selection.dry_run
    }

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

    async fn find(&mut self, most: usize) -> Result<Vec<String>> {
        let Selection { pages, after, limit, .. } = &self.selection;
        let limit = limit.unwrap_or(most).min(most).clamp(1, MAX_LISTING);
        let mut urls = Vec::new();
        let documents = match pages {
            Pages::Prefixed(prefix) => {
                let range = UrlRange::default().prefix(prefix).after(after).deleted(true);
                let listing = catalogue::list(self.catalogue, range, limit).await?;
                self.found.next = listing.next;
                listing.documents
            }
            Pages::Named(named) => {
                let mut rest = named.range::<str, _>((Bound::Excluded(after.as_str()), Bound::Unbounded));
                let mut step: Vec<String> = rest.by_ref().take(limit).cloned().collect();
                self.found.next = rest.next().and(step.last().cloned());
                let documents = self.catalogue.describe(&step).await?;
                let known: BTreeSet<&str> = documents.iter().map(Document::url).collect();
                step.retain(|url| !known.contains(url.as_str()));
                self.found.unknown += step.len() as u64;
                if self.operation == Operation::Purge {
                    urls = step;
                }
                documents
            }
        };
        let matching = documents.iter().filter(|document| self.operation.applies_to(document));
        urls.extend(matching.map(|document| document.url().to_owned()));
        Ok(urls)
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

impl Documents {
    /// Takes pages down. Each keeps only its fetch time, in a new generation, and is deleted and
    /// blocked: its updates are dropped until [`unblock`](Self::unblock).
    ///
    /// The outputs go to `sink`. If that is a `ChangeJobs`, the pages' jobs lose their contents too. It is
    /// safe to repeat after an error.
    pub async fn purge(&self, selection: Selection, sink: &mut (impl Sink + ?Sized)) -> Result<Matched> {
        self.overrule(Operation::Purge, selection, sink).await
    }

    /// Lifts the block of purged pages. The next newer fetch of each revives it.
    pub async fn unblock(&self, selection: Selection, sink: &mut (impl Sink + ?Sized)) -> Result<Matched> {
        self.overrule(Operation::Unblock, selection, sink).await
    }

    pub(crate) async fn overrule(
        &self,
        operation: Operation,
        selection: Selection,
        sink: &mut (impl Sink + ?Sized),
    ) -> Result<Matched> {
        let mut walk = Walk::new(self, operation, selection, self.limits())?;
        while let Some(urls) = walk.next().await? {
            self.fold_into(operation.commands(&urls), sink).await.map_err(|error| walk.cut_off(error))?;
        }
        Ok(walk.finish())
    }
}
