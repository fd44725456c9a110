//! What the document half has been doing, for those who operate it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::fold::summary::Summary;
use crate::model::Outcome;
use crate::support::error::{clipped_reason, excerpt};
use crate::support::histogram::Histogram;
use crate::support::log_sampler::LogSampler;
use crate::support::watchdog::Watchdog;

const KEPT_REJECTS: usize = 50;

/// The upper bounds of the commit latency's buckets, in seconds.
const LATENCY_BOUNDS: &[f64] = &[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5];

/// What the actors write, and a handle reads without asking them.
#[derive(Clone, Default)]
pub(crate) struct Instruments {
    pub activity: Arc<Mutex<Activity>>,
    /// Over all shards.
    pub live_actors: Arc<AtomicUsize>,
    pub watchdog: Watchdog,
    pub warnings: Arc<Warnings>,
}

impl Instruments {
    /// Counts the outcomes of a batch that has been committed.
    pub fn record(&self, summary: Summary, outcomes: &[Outcome]) {
        self.activity.lock().summary += summary;
        if summary.unmatched > 0 {
            self.warnings.unmatched_sighting();
        }
        for output in outcomes.iter().filter_map(Outcome::output).filter(|output| output.erases_text) {
            self.warnings.erased_text(output.document.url());
        }
    }
}

/// Warns of updates that are valid, and seldom meant.
#[derive(Default)]
pub(crate) struct Warnings {
    erasure_log: LogSampler,
    has_warned_of_sightings: AtomicBool,
}

impl Warnings {
    pub fn unmatched_sighting(&self) {
        if !self.has_warned_of_sightings.swap(true, Relaxed) {
            tracing::warn!(
                "a record that brings no text names a Url that has no live page; only a full fetch can bring its \
                 text, and further such records are only counted"
            );
        }
    }

    pub fn erased_text(&self, url: &str) {
        if self.erasure_log.admits("erased texts") {
            tracing::warn!(
                url = %excerpt(url),
                "a blank text has erased a page's text; with --min-text 1 and --missing-text keep, the page keeps it"
            );
        }
    }
}

#[cfg_attr(not(feature = "http"), allow(dead_code))]
#[derive(Clone)]
pub(crate) struct RecentReject {
    pub time: SystemTime,
    pub source: String,
    pub url: Option<String>,
    pub reason: String,
}

pub(crate) struct Activity {
    pub summary: Summary,
    /// Newest first.
    pub rejects: VecDeque<RecentReject>,
    pub commits: Histogram,
}

impl Default for Activity {
    fn default() -> Self {
        Self {
            summary: Summary::default(),
            rejects: VecDeque::new(),
            commits: Histogram::new(LATENCY_BOUNDS),
        }
    }
}

impl Activity {
    pub fn reject(&mut self, source: String, url: Option<String>, reason: &str) {
        self.summary.rejected += 1;
        self.rejects.truncate(KEPT_REJECTS - 1);
        let reason = clipped_reason(reason).to_owned();
        self.rejects.push_front(RecentReject { time: SystemTime::now(), source, url, reason });
    }
}
