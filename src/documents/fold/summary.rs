//! Counts of updates by outcome.

use std::fmt;
use std::ops::AddAssign;

use crate::model::{Document, Outcome};

/// Counts of updates. Each update is in exactly one, other than `erased` and `statuses`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Updates that yielded an output.
    pub emitted: u64,
    /// Repeats, and versions between the first and the latest.
    pub unchanged: u64,
    /// Differing repeats of a first or latest version.
    pub conflicts: u64,
    /// Records that were set aside.
    pub rejected: u64,
    /// Updates that were dropped because their Url has been purged.
    pub blocked: u64,
    /// Updates that were dropped because they had no Text.
    pub skipped: u64,
    /// Sightings of a Url that has no live page.
    pub unmatched: u64,
    /// Of the emitted updates, those whose blank text replaced another.
    pub erased: u64,
    /// The sightings that an HTTP status has made, by its class: from 1xx at index 0 to 5xx at index 4.
    pub statuses: [u64; 5],
}

impl Summary {
    /// All updates.
    pub fn read(&self) -> u64 {
        self.emitted
            + self.unchanged
            + self.conflicts
            + self.rejected
            + self.blocked
            + self.skipped
            + self.unmatched
    }

    /// Counts `update` if an HTTP status has made it a sighting.
    pub(crate) fn count_status(&mut self, update: &Document) {
        if let Some(status) = update.status() {
            self.statuses[usize::from(status / 100 - 1)] += 1;
        }
    }

    /// The counts in `statuses` that are not 0, each with its class, such as `5xx`.
    pub(crate) fn status_classes(&self) -> impl Iterator<Item = (String, u64)> + use<> {
        (1..)
            .zip(self.statuses)
            .filter(|(_, count)| *count > 0)
            .map(|(class, count)| (format!("{class}xx"), count))
    }

    pub(crate) fn of(outcomes: &[Outcome]) -> Self {
        let mut summary = Self::default();
        for outcome in outcomes {
            match outcome {
                // Whoever sets a reject aside counts it, and a marker is no update.
                Outcome::Rejected(_) => {}
                Outcome::Changed(output) if !output.is_of_a_page() => {}
                Outcome::Changed(output) => {
                    summary.emitted += 1;
                    summary.erased += u64::from(output.erases_text);
                }
                Outcome::Skipped => summary.skipped += 1,
                Outcome::Unmatched => summary.unmatched += 1,
                Outcome::Unchanged => summary.unchanged += 1,
                Outcome::Conflict => summary.conflicts += 1,
                Outcome::Blocked => summary.blocked += 1,
            }
        }
        summary
    }
}

impl AddAssign for Summary {
    fn add_assign(&mut self, other: Self) {
        self.emitted += other.emitted;
        self.unchanged += other.unchanged;
        self.conflicts += other.conflicts;
        self.rejected += other.rejected;
        self.blocked += other.blocked;
        self.skipped += other.skipped;
        self.unmatched += other.unmatched;
        self.erased += other.erased;
        for (count, other) in self.statuses.iter_mut().zip(other.statuses) {
            *count += other;
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { emitted, unchanged, conflicts, rejected, blocked, skipped, unmatched, erased, .. } = self;
        let read = self.read();
        write!(
            f,
            "read {read}, emitted {emitted}, unchanged {unchanged}, conflicts {conflicts}, rejected {rejected}"
        )?;
        for (name, count) in [
            ("blocked", blocked),
            ("skipped", skipped),
            ("unmatched sightings", unmatched),
            ("texts erased", erased),
        ] {
            if *count > 0 {
                write!(f, ", {name} {count}")?;
            }
        }
        self.status_classes().try_for_each(|(class, count)| write!(f, ", status {class} {count}"))
    }
}
