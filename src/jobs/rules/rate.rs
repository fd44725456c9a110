//! The bound on how often a queue's jobs start.
//!
//! Starts are spread evenly. A queue stores one time, at which its earlier starts will have been paid
//! for, and each start moves that time on by one interval. Times here are microseconds since 1970.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::support::error::{Error, Result};

/// A fast rate lets the starts of this long go together, so that they share a commit.
const BURST_MICROSECONDS: u64 = 20_000;
const LONGEST_PERIOD: Duration = Duration::from_secs(366 * 86_400);
const UNITS: [(&[&str], u64); 4] = [
    (&["s", "sec", "second"], 1),
    (&["m", "min", "minute"], 60),
    (&["h", "hour"], 3600),
    (&["d", "day"], 86_400),
];

/// At most a number of starts in any period of some length.
///
/// ```
/// use docfold::jobs::Rate;
///
/// assert_eq!("20/s".parse(), Rate::new(20, std::time::Duration::from_secs(1)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rate {
    starts: u32,
    period: Duration,
}

/// What a rate allows at one moment.
pub(crate) struct Allowance {
    /// How many jobs may start now.
    pub starts: usize,
    paid_at: u64,
    interval: u64,
    /// How far ahead of the clock `paid_at` may be when a job starts.
    credit: u64,
    now: u64,
}

impl Rate {
    /// `starts` is above zero, and `period` is from a millisecond to a year.
    pub fn new(starts: u32, period: Duration) -> Result<Self> {
        if starts == 0 || !(Duration::from_millis(1)..=LONGEST_PERIOD).contains(&period) {
            return Err(Error::Invalid("a rate is at least 1 start, in a millisecond to a year".into()));
        }
        Ok(Self { starts, period })
    }

    pub(crate) fn allowance(self, paid_at: u64, now_ms: u64) -> Allowance {
        let (starts, period) = (u64::from(self.starts), self.period.as_micros() as u64);
        let burst = (starts * BURST_MICROSECONDS / period).clamp(1, starts.div_ceil(2));
        // The interval is stretched to make up for the burst, so no period ever has too many starts.
        let interval = period.div_ceil(starts - burst + 1);
        let (now, credit) = (now_ms.saturating_mul(1000), (burst - 1) * interval);
        // The upper bound matters once the clock has been set back, or the rate has been raised.
        let paid_at = paid_at.clamp(now, now + credit + interval);
        let starts = (now + credit + interval - paid_at) / interval;
        Allowance { starts: starts as usize, paid_at, interval, credit, now }
    }
}

impl Allowance {
    /// The time to store once `started` jobs have started.
    pub fn paid_at_after(&self, started: usize) -> u64 {
        self.paid_at + started as u64 * self.interval
    }

    /// How long the next start has to wait once `started` jobs have started, if it has to.
    pub fn wait_after(&self, started: usize) -> Option<Duration> {
        let wait = self.paid_at_after(started).saturating_sub(self.now + self.credit);
        (wait > 0).then(|| Duration::from_millis(wait.div_ceil(1000)))
    }
}

impl FromStr for Rate {
    type Err = Error;

    /// Reads `20/s`, `100/m`, `5000/h`, `1/d` or `30/10s`.
    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (starts, period) = text.split_once('/')?;
            let period = period.trim();
            let (count, unit) = period.split_at(period.find(|c: char| !c.is_ascii_digit())?);
            let count: u32 = if count.is_empty() { 1 } else { count.parse().ok()? };
            let unit = unit.trim().to_ascii_lowercase();
            let (_, seconds) = UNITS.iter().find(|(names, _)| names.contains(&unit.as_str()))?;
            Some((starts.trim().parse().ok()?, Duration::from_secs(seconds * u64::from(count))))
        };
        let advice = || Error::Invalid("give a rate such as 20/s, 100/m, 5000/h or 1/10s".into());
        let (starts, period) = parse().ok_or_else(advice)?;
        Self::new(starts, period)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, seconds)| self.period == Duration::from_secs(*seconds)) {
            Some((names, _)) => write!(f, "{}/{}", self.starts, names[0]),
            None => write!(f, "{}/{:?}", self.starts, self.period),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_period_has_too_many_starts_and_an_eager_queue_gets_nearly_all() {
        for starts in [1, 3, 20, 170, 5000] {
            let (rate, mut paid_at, mut times) =
                (format!("{starts}/s").parse::<Rate>().unwrap(), 0, Vec::new());
            for now in 50_000..60_000 {
                let allowance = rate.allowance(paid_at, now);
                times.extend(std::iter::repeat_n(now, allowance.starts));
                paid_at = allowance.paid_at_after(allowance.starts);
                assert!(allowance.wait_after(allowance.starts).is_some());
            }
            assert!(times.windows(starts + 1).all(|run| run[starts] - run[0] >= 1000), "{rate}");
            assert!(times.len() * 100 >= starts * 10 * 95, "{rate}: {}", times.len());
        }
    }

    #[test]
    fn a_clock_that_was_set_back_costs_one_interval() {
        let allowance = "2/s".parse::<Rate>().unwrap().allowance(u64::MAX, 7);
        assert_eq!((allowance.starts, allowance.wait_after(0)), (0, Some(Duration::from_millis(500))));
    }

    #[test]
    fn a_rate_names_its_period() {
        assert_eq!(" 30 / 10 Sec".parse::<Rate>().unwrap().to_string(), "30/10s");
        for wrong in ["20", "0/s", "1.5/s", "20/", "20/0s", "1/999d", "-1/s"] {
            assert!(wrong.parse::<Rate>().is_err(), "{wrong}");
        }
    }
}
