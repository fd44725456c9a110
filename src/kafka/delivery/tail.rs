//! The changes of this instance's latest transactions, so that a queue that keeps up reads no topic.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use parking_lot::Mutex;

use crate::kafka::client::Offsets;
use crate::model::LoggedChange;

const MOST_STRETCHES: usize = 4096;
const MOST_BYTES: usize = 8 << 20;

/// What one transaction has changed in one partition.
struct Stretch {
    partition: i32,
    offsets: Range<i64>,
    changes: Vec<LoggedChange>,
}

impl Stretch {
    fn bytes(&self) -> usize {
        self.changes.iter().map(|change| change.size() + size_of::<LoggedChange>()).sum()
    }
}

/// The stretches, oldest first, and their bytes.
#[derive(Default)]
pub(crate) struct Tail(Mutex<(VecDeque<Stretch>, usize)>);

impl Tail {
    /// Records a transaction that has taken the changelog from `before` to `ends`.
    pub fn append(&self, before: &Offsets, ends: &Offsets, mut changes: BTreeMap<i32, Vec<LoggedChange>>) {
        let (stretches, bytes) = &mut *self.0.lock();
        for (&partition, &end) in ends {
            let offsets = before.get(&partition).copied().unwrap_or(0)..end;
            let stretch =
                Stretch { partition, offsets, changes: changes.remove(&partition).unwrap_or_default() };
            *bytes += stretch.bytes();
            stretches.push_back(stretch);
        }
        while (stretches.len() > MOST_STRETCHES || *bytes > MOST_BYTES)
            && let Some(oldest) = stretches.pop_front()
        {
            *bytes -= oldest.bytes();
        }
    }

    /// The changes of `offsets`, and perhaps a few before them, if all of them are here.
    pub fn read(&self, partition: i32, offsets: Range<i64>) -> Option<Vec<LoggedChange>> {
        let (stretches, _) = &*self.0.lock();
        let (mut found, mut needed_end) = (Vec::new(), offsets.end);
        let newest_first = stretches.iter().rev().filter(|stretch| stretch.partition == partition);
        for stretch in newest_first.skip_while(|stretch| stretch.offsets.start >= offsets.end) {
            if stretch.offsets.end != needed_end {
                return None;
            }
            found.push(stretch);
            needed_end = stretch.offsets.start;
            if needed_end <= offsets.start {
                return Some(found.into_iter().rev().flat_map(|stretch| stretch.changes.clone()).collect());
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ChangeKind, JobChoice};

    #[test]
    fn only_a_stretch_without_a_gap_is_read() {
        let tail = Tail::default();
        for (from, to) in [(0, 3), (3, 6), (9, 12)] {
            let change =
                LoggedChange::new(&to.to_string(), ChangeKind::Text, JobChoice::Usual, None).unwrap();
            tail.append(&[(0, from)].into(), &[(0, to)].into(), [(0, vec![change])].into());
        }
        let urls =
            |offsets| Some(tail.read(0, offsets)?.into_iter().map(|change| change.url).collect::<Vec<_>>());
        assert_eq!(urls(0..6).unwrap(), ["3", "6"]);
        assert_eq!(urls(9..12).unwrap(), ["12"]);
        assert_eq!((urls(3..12), urls(6..9), urls(12..13), tail.read(1, 0..3)), (None, None, None, None));
    }
}
