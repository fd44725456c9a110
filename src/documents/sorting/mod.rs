//! A fold that keeps no state, and gives only each Url's final document. It needs no actor and no lookup.
//!
//! The updates are sorted by Url in bounded memory, and each Url's stay in their order. The rule is then applied
//! to one Url after another. So the documents and the counts are those that the actors would give.

mod merge;
mod replay;
mod run;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver, Sender};

use xxhash_rust::xxh3::xxh3_128_with_seed;

use self::merge::Runs;
pub(crate) use self::replay::Final;
use self::replay::Replay;
use self::run::{Entry, Recency, Run};
use super::{Origin, Summary};
use crate::model::{Document, Moment, TimeScale};
use crate::support::error::{Error, Result};
use crate::support::runtime::spawn_thread;

/// A shorter text costs less to keep than its Url does to look up.
const LONG_TEXT: usize = if cfg!(test) { 2 } else { 1024 };
/// What a Url takes in `newest` beyond its letters.
const NEWEST_BYTES: usize = 96;

pub(crate) struct SortingFold {
    /// One run fills while the other is sorted and written. Each has a quarter of this, as `newest` and the merge do.
    budget: usize,
    run: Run,
    /// The newest version so far of each Url with a long text, for as many as fit.
    newest: HashMap<Box<str>, Recency>,
    newest_bytes: usize,
    /// That of the first fetch time that read as a date.
    scale: Option<TimeScale>,
    /// For the fingerprints of texts. They only decide counts, such as that of the conflicts.
    seed: u64,
    summary: Summary,
    full_runs: Sender<Run>,
    empty_runs: Receiver<Run>,
    written: Receiver<io::Result<Runs>>,
}

impl SortingFold {
    /// The runs go to a nameless file in `directory`, which not even a kill leaves behind.
    pub fn new(directory: &Path, budget: usize) -> Result<Self> {
        let mut runs = Runs::new(directory).map_err(failed)?;
        let ((full_runs, to_write), (emptied, empty_runs)) = (mpsc::channel(), mpsc::channel());
        let (done, written) = mpsc::channel();
        spawn_thread("sorter", move || {
            let _ = emptied.send(Run::default());
            let all_written = to_write.into_iter().try_for_each(|mut run| {
                runs.write(&mut run)?;
                let _ = emptied.send(run);
                Ok(())
            });
            let _ = done.send(all_written.map(|()| runs));
        })?;
        Ok(Self {
            budget,
            run: Run::default(),
            newest: HashMap::new(),
            newest_bytes: 0,
            scale: None,
            seed: RandomState::new().hash_one(()),
            summary: Summary::default(),
            full_runs,
            empty_runs,
            written,
        })
    }

    /// Takes a valid update. It blocks while both runs are full.
    pub fn add(&mut self, update: Document, origin: Origin) -> Result<()> {
        if update.is_skipped() {
            self.summary.skipped += 1;
            return Ok(());
        }
        self.summary.count_status(&update);
        let update = update.into_update();
        if let Some(Moment { scale, .. }) = Moment::of(update.fetch_time) {
            self.run.has_mixed_units |= *self.scale.get_or_insert(scale) != scale;
        }
        let text = update.text();
        let entry = Entry {
            fetch_time: update.fetch_time,
            pub_date: update.pub_date,
            meta: Cow::Borrowed(update.meta()),
            deleted: update.deleted,
            is_sighting: update.is_sighting(),
            fingerprint: (!text.is_empty()).then(|| xxh3_128_with_seed(text.as_bytes(), self.seed)),
            is_blank: text.trim_start().is_empty(),
            origin,
        };
        let is_replaced =
            text.len() >= LONG_TEXT && !self.run.has_mixed_units && self.has_seen_newer(&update);
        self.run.push(&update, &entry, if is_replaced { "" } else { text }).map_err(failed)?;
        if self.run.bytes() > self.budget / 4 { self.hand_over() } else { Ok(()) }
    }

    /// Notes `version`. `false` may also mean that a newer one was not noted.
    fn has_seen_newer(&mut self, version: &Document) -> bool {
        let recency = (version.fetch_time, version.deleted);
        match self.newest.get_mut(version.url()) {
            Some(newest) if *newest >= recency => return true,
            Some(newest) => *newest = recency,
            None if self.newest_bytes < self.budget / 4 => {
                self.newest_bytes += version.url().len() + NEWEST_BYTES;
                self.newest.insert(version.url().into(), recency);
            }
            None => {}
        }
        false
    }

    fn hand_over(&mut self) -> Result<()> {
        let Ok(mut next) = self.empty_runs.recv() else {
            return Err(self.written.recv().ok().and_then(Result::err).map_or_else(panicked, failed));
        };
        next.has_mixed_units = self.run.has_mixed_units;
        // If the thread has ended, the next call or `finish` says why.
        let _ = self.full_runs.send(std::mem::replace(&mut self.run, next));
        Ok(())
    }

    /// Gives `take` the final documents in the order of their Urls, and the updates that their pages reject. Those
    /// are left out of the summary. It blocks.
    pub fn finish(mut self, mut take: impl FnMut(Final) -> Result<()>) -> Result<Summary> {
        self.hand_over()?;
        let Self { budget, mut summary, full_runs, written, .. } = self;
        drop(full_runs);
        let runs = written.recv().map_err(|_| panicked())?;
        let mut updates = runs.and_then(|runs| runs.merge(budget / 4)).map_err(failed)?;
        let mut replay = Replay::default();
        while let Some(update) = updates.next().map_err(failed)? {
            replay.apply(update, &mut take)?;
        }
        summary += replay.finish(&mut take)?;
        Ok(summary)
    }
}

fn failed(error: io::Error) -> Error {
    Error::Storage(format!("cannot sort the updates in a temporary file (TMPDIR): {error}"))
}

fn panicked() -> Error {
    Error::Panicked("the sorting of the updates has panicked".into())
}
