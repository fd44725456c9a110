//! Counts of updates by outcome.

use std::fmt;
use std::ops::AddAssign;

use crate::model::Outcome;

/// Counts of updates. Each update is in exactly one.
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
}

impl Summary {
    /// All updates.
    pub fn read(&self) -> u64 {
        self.emitted + self.unchanged + self.conflicts + self.rejected + self.blocked
    }

    pub(crate) fn of(outcomes: &[Outcome]) -> Self {
        let mut summary = Self::default();
        for outcome in outcomes {
            match outcome {
                Outcome::Changed(_) => summary.emitted += 1,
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
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { emitted, unchanged, conflicts, rejected, blocked } = self;
        let read = self.read();
        write!(
            f,
            "read {read}, emitted {emitted}, unchanged {unchanged}, conflicts {conflicts}, rejected {rejected}"
        )?;
        if *blocked > 0 {
            write!(f, ", blocked {blocked}")?;
        }
        Ok(())
    }
}
