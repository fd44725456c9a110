//! The time that the job actors go by: the system's, or one that a test moves.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// A source of time that no adjustment of the wall clock can move.
///
/// The default is the wall clock as it was at its first use in this process, plus the monotonic time
/// since. A [`ManualClock`] gives one that stands still.
#[derive(Clone, Debug)]
pub struct Clock {
    start: Instant,
    /// How long after 1970 `start` was.
    start_since_1970: Duration,
    /// How far a manual clock has been moved.
    manual: Option<watch::Receiver<Duration>>,
}

impl Default for Clock {
    fn default() -> Self {
        static SYSTEM: LazyLock<Clock> = LazyLock::new(|| Clock {
            start: Instant::now(),
            start_since_1970: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            manual: None,
        });
        SYSTEM.clone()
    }
}

impl Clock {
    /// Milliseconds since 1970.
    pub(crate) fn now(&self) -> u64 {
        (self.start_since_1970 + (self.instant() - self.start)).as_millis() as u64
    }

    pub(crate) fn instant(&self) -> Instant {
        match &self.manual {
            Some(elapsed) => self.start + *elapsed.borrow(),
            None => Instant::now(),
        }
    }

    pub(crate) fn sleep_until(&self, time: Instant) -> impl Future<Output = ()> + use<> {
        let Self { start, manual, .. } = self.clone();
        async move {
            let Some(mut elapsed) = manual else { return tokio::time::sleep_until(time.into()).await };
            if elapsed.wait_for(|elapsed| start + *elapsed >= time).await.is_err() {
                // The manual clock has been dropped, so the time never comes.
                std::future::pending::<()>().await;
            }
        }
    }
}

/// A clock for tests, which moves only when it is told to.
#[derive(Debug, Default)]
pub struct ManualClock(watch::Sender<Duration>);

impl ManualClock {
    /// A clock that stands still.
    pub fn new() -> Self {
        Self::default()
    }

    /// This clock, for an actor to go by.
    pub fn clock(&self) -> Clock {
        Clock { manual: Some(self.0.subscribe()), ..Clock::default() }
    }

    /// Moves the clock on, by at most a century in all, and fires the timers that come due.
    pub fn advance(&self, by: Duration) {
        const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
        self.0.send_modify(|elapsed| *elapsed = elapsed.saturating_add(by).min(CENTURY));
    }
}
