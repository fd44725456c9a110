//! How far the cache has come in each partition, and who may write to the partitions of other instances.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::kafka::Owned;
use crate::kafka::client::Offsets;

/// What a checkpoint stores. A commit moves both at once.
#[derive(Clone, Default)]
pub(crate) struct CachePositions {
    /// The changelog offsets that committed state reflects, whether or not it is written yet.
    pub reflected: Offsets,
    /// How far this directory has seen each input partition committed, for when the group's offsets have expired.
    pub input_read: Offsets,
}

#[derive(Default)]
pub(crate) struct Cache {
    positions: Owned<CachePositions>,
    followed: Owned<BTreeSet<i32>>,
    /// How often `follow` has been called, as each takeover does before it restores anything.
    epoch: Mutex<u64>,
}

impl Cache {
    pub fn positions(&self) -> Arc<CachePositions> {
        self.positions.snapshot()
    }

    /// The offsets that the state reflects in each of `partitions`.
    pub fn reflected_in(&self, partitions: &BTreeSet<i32>) -> Offsets {
        let reflected = &self.positions().reflected;
        partitions
            .iter()
            .map(|partition| (*partition, reflected.get(partition).copied().unwrap_or(0)))
            .collect()
    }

    /// Call it only once the cache has the state, since a checkpoint may store these offsets at once.
    pub fn reach(&self, reflected: &Offsets, input_read: impl IntoIterator<Item = (i32, i64)>) {
        self.positions.update(|positions| {
            positions.reflected.extend(reflected);
            positions.input_read.extend(input_read);
        });
    }

    pub(super) fn forget(&self, partitions: &BTreeSet<i32>) {
        self.positions.update(|positions| positions.reflected.retain(|held, _| !partitions.contains(held)));
    }

    pub fn followed(&self) -> Arc<BTreeSet<i32>> {
        self.followed.snapshot()
    }

    /// Once this returns, the standby writes to no partition outside `partitions`.
    pub fn follow(&self, partitions: BTreeSet<i32>) {
        let mut epoch = self.epoch.lock();
        *epoch += 1;
        self.followed.update(|followed| *followed = partitions);
    }

    /// Keeps takeovers waiting. Whoever writes to other instances' partitions holds it meanwhile.
    pub(super) fn hold_epoch(&self) -> MutexGuard<'_, u64> {
        self.epoch.lock()
    }
}
