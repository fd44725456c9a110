//! Keeps a flood of like events from flooding the log.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

const PERIOD: Duration = Duration::from_secs(60);
const LINES_PER_PERIOD: u64 = 20;

/// Lets the first 20 events of each minute into the log.
#[derive(Default)]
pub(crate) struct LogSampler(Mutex<Period>);

#[derive(Default)]
struct Period {
    started: Option<Instant>,
    events: u64,
}

impl LogSampler {
    /// Whether to log this event. `kind` names such events in the plural, for the line that says
    /// that the rest are left out.
    pub fn admits(&self, kind: &str) -> bool {
        let events = self.0.lock().count(Instant::now());
        if events == LINES_PER_PERIOD + 1 {
            tracing::warn!("further {kind} within this minute are not logged");
        }
        events <= LINES_PER_PERIOD
    }
}

impl Period {
    /// Adds an event, and returns how many its period has had.
    fn count(&mut self, now: Instant) -> u64 {
        if self.started.is_none_or(|started| now - started >= PERIOD) {
            *self = Self { started: Some(now), events: 0 };
        }
        self.events += 1;
        self.events
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_starts_again_in_each_period() {
        let (mut period, start) = (Period::default(), Instant::now());
        let counts = [0, 59, 60, 61].map(|seconds| period.count(start + Duration::from_secs(seconds)));
        assert_eq!(counts, [1, 2, 1, 2]);
    }
}
