//! Counts how long things take, for the metrics.

use std::time::Duration;

/// How many times fell into each bucket.
#[derive(Clone, Debug)]
pub(crate) struct Histogram {
    /// Each bucket's upper bound in seconds, and its count. The last bucket has no bound.
    pub buckets: Vec<(f64, u64)>,
    pub sum: Duration,
}

impl Histogram {
    /// `bounds` are in seconds, and ascend.
    pub fn new(bounds: &[f64]) -> Self {
        let buckets = bounds.iter().chain([&f64::MAX]).map(|bound| (*bound, 0)).collect();
        Self { buckets, sum: Duration::ZERO }
    }

    pub fn add(&mut self, time: Duration) {
        let bucket = self.buckets.partition_point(|(bound, _)| *bound < time.as_secs_f64());
        self.buckets[bucket].1 += 1;
        self.sum = self.sum.saturating_add(time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_counts_in_the_first_bucket_that_holds_it() {
        let mut histogram = Histogram::new(&[1.0, 2.0]);
        for milliseconds in [0, 1000, 1001, 9000] {
            histogram.add(Duration::from_millis(milliseconds));
        }
        assert_eq!(histogram.buckets, [(1.0, 2), (2.0, 1), (f64::MAX, 1)]);
        assert_eq!(histogram.sum, Duration::from_millis(11_001));
    }
}
