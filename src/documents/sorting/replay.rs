//! Applies the rule to sorted updates, as each Url's actor would.

use super::merge::Sorted;
use crate::documents::activity::Warnings;
use crate::documents::rule::{self, Circumstances, Merge};
use crate::documents::{Origin, Summary};
use crate::model::{Document, Head};
use crate::support::error::{Error, Result};

/// What a sorting fold gives.
pub(crate) enum Final {
    Document(Document),
    /// An update that its page has rejected, where it was read, and why.
    Rejected(Document, Origin, Error),
}

/// One Url's state.
struct Page {
    head: Head,
    /// Its newest version so far. If that one's text was left out, a newer one is still to come.
    content: Document,
}

impl Page {
    fn finish(self) -> Final {
        Final::Document(self.head.document(self.content.url, self.content.text, self.content.meta))
    }
}

#[derive(Default)]
pub(super) struct Replay {
    page: Option<Page>,
    summary: Summary,
    warnings: Warnings,
}

impl Replay {
    pub fn apply(&mut self, sorted: Sorted, take: &mut impl FnMut(Final) -> Result<()>) -> Result<()> {
        if let Some(page) = self.page.take_if(|page| page.content.url != sorted.update.url) {
            take(page.finish())?;
        }
        let incoming = Head::with_digest(&sorted.update, sorted.digest);
        let circumstances =
            Circumstances { is_sighting: sorted.update.is_sighting(), ..Circumstances::default() };
        match rule::apply(self.page.as_ref().map(|page| &page.head), &incoming, circumstances) {
            Merge::Changed(head, _) => self.change(head, sorted),
            Merge::Unchanged => self.summary.unchanged += 1,
            Merge::Conflict => self.summary.conflicts += 1,
            Merge::Blocked => self.summary.blocked += 1,
            Merge::Unmatched(head) => {
                self.summary.unmatched += 1;
                self.warnings.unmatched_sighting();
                if let (Some(page), Some(head)) = (&mut self.page, head) {
                    page.head = head;
                }
            }
            Merge::MixedUnits { page, update } => {
                let reason = Error::Invalid(rule::mixed_units(incoming.fetch_time, page, update));
                take(Final::Rejected(sorted.update, sorted.origin, reason))?;
            }
        }
        Ok(())
    }

    fn change(&mut self, head: Head, Sorted { update, is_blank, .. }: Sorted) {
        self.summary.emitted += 1;
        if rule::erases_text(self.page.as_ref().map(|page| &page.head), &head, is_blank) {
            self.summary.erased += 1;
            self.warnings.erased_text(update.url());
        }
        match &mut self.page {
            Some(page) if (page.head.fetch_time, page.head.deleted) == (head.fetch_time, head.deleted) => {
                page.head = head;
            }
            page => *page = Some(Page { head, content: update }),
        }
    }

    pub fn finish(self, take: &mut impl FnMut(Final) -> Result<()>) -> Result<Summary> {
        self.page.map_or(Ok(()), |page| take(page.finish()))?;
        Ok(self.summary)
    }
}
