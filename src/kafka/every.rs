//! Says when a periodic task is due.

use std::time::{Duration, Instant};

pub(crate) struct Every {
    interval: Duration,
    last: Instant,
}

impl Every {
    pub fn new(interval: Duration) -> Self {
        Self { interval, last: Instant::now() }
    }

    pub fn left(&self) -> Duration {
        self.interval.saturating_sub(self.last.elapsed())
    }

    /// Whether it is due, in which case the next interval starts.
    pub fn tick(&mut self) -> bool {
        let due = self.left().is_zero();
        if due {
            self.last = Instant::now();
        }
        due
    }
}
