//! Notices a step of work that does not end, so that the health probes can report it.

use std::collections::HashMap;
#[cfg(feature = "http")]
use std::fmt;
use std::sync::Arc;
#[cfg(feature = "http")]
use std::time::Duration;
use std::time::Instant;

use parking_lot::Mutex;

/// Knows the steps that are under way. Clones share them.
#[derive(Clone, Default)]
pub(crate) struct Watchdog(Arc<Mutex<Steps>>);

#[derive(Default)]
struct Steps {
    last_number: u64,
    under_way: HashMap<u64, (&'static str, Instant)>,
}

/// A step that is under way until this is dropped.
#[must_use]
pub(crate) struct WatchedStep {
    watchdog: Watchdog,
    number: u64,
}

/// A step, and how long it has been under way.
#[cfg(feature = "http")]
#[derive(Clone, Copy)]
pub(crate) struct StepAge {
    what: &'static str,
    pub age: Duration,
}

impl Watchdog {
    /// `what` names the step for an operator, as in "storing documents".
    pub fn watch(&self, what: &'static str) -> WatchedStep {
        let mut steps = self.0.lock();
        steps.last_number += 1;
        let number = steps.last_number;
        steps.under_way.insert(number, (what, Instant::now()));
        WatchedStep { watchdog: self.clone(), number }
    }

    #[cfg(feature = "http")]
    pub fn oldest(&self) -> Option<StepAge> {
        let steps = self.0.lock();
        let (what, started) = steps.under_way.values().min_by_key(|(_, started)| *started)?;
        Some(StepAge { what, age: started.elapsed() })
    }
}

impl WatchedStep {
    /// Ends this step and starts the next. A loop calls it in each round, and so is always watched.
    #[cfg(feature = "kafka")]
    pub fn next(&self, what: &'static str) {
        self.watchdog.0.lock().under_way.insert(self.number, (what, Instant::now()));
    }
}

impl Drop for WatchedStep {
    fn drop(&mut self) {
        self.watchdog.0.lock().under_way.remove(&self.number);
    }
}

#[cfg(feature = "http")]
impl fmt::Display for StepAge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stuck: {} has taken {} s", self.what, self.age.as_secs())
    }
}
