//! Counts the live pages of the partitions that this instance owns.
//!
//! After each takeover the cache is read once, in the order of the Urls and beside the live work. A commit
//! changes the count only for the Urls that the reading has passed, since it will come to the others.

use std::time::Duration;

use parking_lot::Mutex;

use crate::model::{Output, Scanned};

pub(crate) const IDLE_POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tally {
    /// How many takeovers there have been.
    round: u64,
    /// The last Url that has been read.
    pub after: String,
    pub is_complete: bool,
    live: u64,
}

#[derive(Default)]
pub(crate) struct Census(Mutex<Tally>);

impl Census {
    pub fn restart(&self) {
        let mut tally = self.0.lock();
        *tally = Tally { round: tally.round + 1, ..Tally::default() };
    }

    pub fn tally(&self) -> Tally {
        self.0.lock().clone()
    }

    #[cfg(feature = "http")]
    pub fn live_pages(&self) -> Option<u64> {
        let tally = self.0.lock();
        tally.is_complete.then_some(tally.live)
    }

    /// Adds the live pages that were read when the tally was `before`. No commit may have come in between.
    pub fn add_read(&self, before: &Tally, read: Scanned) {
        let mut tally = self.0.lock();
        if tally.round == before.round {
            tally.live += read.pages.len() as u64;
            tally.is_complete = read.next.is_none();
            tally.after = read.next.unwrap_or_default();
        }
    }

    pub fn add_committed<'a>(&self, outputs: impl Iterator<Item = &'a Output>) {
        let mut tally = self.0.lock();
        let passed =
            outputs.filter(|output| tally.is_complete || output.document.url() <= tally.after.as_str());
        tally.live = tally.live.saturating_add_signed(passed.map(Output::live_change).sum());
    }
}
