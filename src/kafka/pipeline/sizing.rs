//! How much a transaction may hold, and how many records may be fetched ahead.

use std::time::Duration;

use crate::documents::STAGED_BYTES;

/// A transaction holds its permits until it commits. The rest are for the records that are staged meanwhile.
const LARGEST_TRANSACTION: usize = STAGED_BYTES / 4 * 3;
const TRANSACTION_AFTER_TIMEOUT: usize = 64 << 10;

/// What librdkafka may fetch ahead. It counts the records' values, and not their keys or headers.
const PREFETCH_BYTES: usize = 4 << 20;
/// What keys and headers are brought down to, once they would take four times as much.
const PREFETCHED_ENVELOPE_BYTES: usize = 16 << 20;

/// The size at which a transaction commits early.
///
/// A slow or throttled broker cannot take a large transaction within its timeout, and would never
/// take the same one again. So the limit falls after a slow commit, and doubles after a quick one.
pub(crate) struct TransactionLimit {
    bytes: usize,
    timeout: Duration,
}

impl TransactionLimit {
    pub fn new(transaction_timeout: Duration) -> Self {
        Self { bytes: LARGEST_TRANSACTION, timeout: transaction_timeout }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A transaction of `bytes` has committed, after a wait of `took` for the broker.
    pub fn committed(&mut self, bytes: usize, took: Duration) {
        if took > self.timeout / 3 {
            self.bytes = (bytes / 2).clamp(1, self.bytes);
        } else if took < self.timeout / 8 && bytes >= self.bytes / 2 {
            self.bytes = (self.bytes * 2).min(LARGEST_TRANSACTION);
        }
    }

    /// A transaction has failed. A quick failure, as in a rebalance, says nothing about its size.
    pub fn failed(&mut self, bytes: usize, took: Duration) {
        if took > self.timeout / 4 {
            self.bytes = (bytes.min(self.bytes) / 2).clamp(1, TRANSACTION_AFTER_TIMEOUT);
        }
    }
}

/// How many records to fetch ahead instead of `current`, if the keys and headers of records like those
/// `polled` would fill the memory. Each is given as the size of its value, and of its key and headers.
pub(crate) fn lower_prefetch(polled: &[(usize, usize)], current: usize) -> Option<usize> {
    const SMALLEST_SAMPLE: usize = 1 << 20;
    let envelopes: usize = polled.iter().map(|(_, envelope)| envelope).sum();
    if envelopes < SMALLEST_SAMPLE {
        return None;
    }
    let values: usize = polled.iter().map(|(value, _)| value).sum();
    let (value, envelope) = ((values / polled.len()).max(1), (envelopes / polled.len()).max(1));
    let fetched_ahead = current.min(PREFETCH_BYTES / value);
    let affordable = (PREFETCHED_ENVELOPE_BYTES / envelope).max(1);
    (fetched_ahead > affordable * 4).then_some(affordable)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(15);

    #[test]
    fn the_limit_falls_at_a_timeout_and_grows_back_with_quick_commits() {
        let mut limit = TransactionLimit::new(TIMEOUT);
        limit.failed(LARGEST_TRANSACTION, Duration::from_millis(5));
        assert_eq!(limit.bytes(), LARGEST_TRANSACTION);
        limit.failed(LARGEST_TRANSACTION, TIMEOUT);
        assert_eq!(limit.bytes(), TRANSACTION_AFTER_TIMEOUT);
        limit.failed(LARGEST_TRANSACTION, TIMEOUT);
        assert_eq!(limit.bytes(), TRANSACTION_AFTER_TIMEOUT / 2);
        for _ in 0..11 {
            limit.committed(limit.bytes(), Duration::from_millis(5));
        }
        assert_eq!(limit.bytes(), LARGEST_TRANSACTION);
    }

    #[test]
    fn only_heavy_keys_and_headers_lower_the_prefetch() {
        let polled = |value, envelope| vec![(value, envelope); 4096];
        assert_eq!(lower_prefetch(&polled(100, 300), 100_000), None);
        assert_eq!(lower_prefetch(&polled(16 << 10, 16 << 10), 100_000), None);
        assert_eq!(lower_prefetch(&polled(100, 64 << 10), 100_000), Some(256));
        assert_eq!(lower_prefetch(&polled(100, 64 << 10), 256), None);
    }
}
