//! How far the group has folded the input and the routing topic.

use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::Offset;
use tokio_util::sync::CancellationToken;

use super::fitness::Topics;
use super::lanes::Lane;
use crate::kafka::Step;
use crate::support::error::{Error, Result};

/// Longer than a failover with the default timeouts.
pub(crate) const FOLD_PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const FOLD_POLL: Duration = Duration::from_millis(20);

impl Topics {
    /// For each of the first `partitions` of the input, or of the routing topic, the offsets that are left to fold.
    pub fn left_to_fold(&self, routed: bool, partitions: i32) -> Step<Vec<(Lane, Range<i64>)>> {
        let Self { options, probe, .. } = self;
        let lanes: Vec<Lane> = (0..partitions).map(|partition| Lane { routed, partition }).collect();
        let committed = options.committed(probe, &lanes)?;
        let firsts = options.lane_offsets(probe, &lanes, Offset::Beginning)?;
        let ends = options.lane_offsets(probe, &lanes, Offset::End)?;
        let left =
            |lane: &Lane| committed.get(lane).map_or(0, |(offset, _)| *offset).max(firsts[lane])..ends[lane];
        Ok(lanes.iter().map(|lane| (*lane, left(lane))).collect())
    }

    /// Blocks until the group has taken all that the input topic holds now.
    ///
    /// A repair or an unblocking travels through the routing topic. Without this wait it could overtake an
    /// update that was sent before it, and that update would then undo it.
    pub fn await_input(&self, stop: &CancellationToken) -> Result<()> {
        let started = Instant::now();
        let partitions = self.input_partitions()?;
        let awaited = self.left_to_fold(false, partitions)?;
        let mut left = awaited.clone();
        while left.iter().zip(&awaited).any(|((_, left), (_, awaited))| left.start < awaited.end) {
            if stop.is_cancelled() {
                return Err(Error::Stopping);
            }
            if started.elapsed() > FOLD_PATIENCE {
                return Err(Error::Unavailable(format!(
                    "earlier updates in {} must be folded first, and are not after {FOLD_PATIENCE:?}; try again \
                     once the lag has fallen",
                    self.options.input()
                )));
            }
            std::thread::sleep(FOLD_POLL);
            // A broker that does not answer now may do so before the deadline.
            left = self.left_to_fold(false, partitions).unwrap_or(left);
        }
        Ok(())
    }
}
