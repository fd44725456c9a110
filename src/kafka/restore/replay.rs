//! Reads partitions of the changelog to their end, in parallel: on assignment, and for an export.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use futures::executor::block_on;
use parking_lot::Mutex;

use super::changelog::{ChangelogCopy, ChangelogReader, POLL, Placement};
use crate::documents::{Documents, DocumentsBuilder};
use crate::kafka::client::Offsets;
use crate::kafka::topics::Topics;
use crate::kafka::{Every, Halt, KafkaOptions, Step};
use crate::support::error::Result;
use crate::support::failpoint;
use crate::support::runtime::spawn_scoped;
use crate::support::watchdog::WatchedStep;

/// Each reader fetches ahead, and all write to one store.
const MOST_READERS: usize = 8;
const FETCH_WAIT: Duration = Duration::from_millis(10);
const LOG_INTERVAL: Duration = Duration::from_secs(2);
/// A former owner that is alive ends its transaction sooner than this.
const ABANDONED_AFTER: Duration = Duration::from_secs(1);
const SUSPICIOUS_WAIT: Duration = Duration::from_secs(60);
const FETCH_PATIENCE: Duration = Duration::from_secs(20);

/// How far a replay has come.
#[derive(Clone, Default)]
pub(crate) struct Progress {
    pub reached: Offsets,
    /// The leaders' high watermarks when the replay began.
    ends: Offsets,
    /// The partitions that wait for a transaction which its owner seems to have left open.
    pub held_up: BTreeSet<i32>,
    records: usize,
}

impl Progress {
    pub fn offsets_left(&self) -> u64 {
        self.reached.iter().map(|(partition, at)| (self.ends[partition] - at).max(0) as u64).sum()
    }
}

/// What the readers of one replay share.
struct Replay<'a> {
    copy: ChangelogCopy<'a>,
    progress: Mutex<Progress>,
    cancelled: AtomicBool,
}

/// One thread's share of the partitions.
struct Reading<'a> {
    replay: &'a Replay<'a>,
    reader: ChangelogReader<'a>,
    ends: Offsets,
    step: WatchedStep,
}

/// Brings the store up to the end of the changelog in each partition of `from`.
///
/// `report` is called often, on this thread. An error from it ends the replay.
pub(crate) fn replay(
    copy: ChangelogCopy<'_>,
    from: Offsets,
    mut report: impl FnMut(&Progress) -> Step<()>,
) -> Step<()> {
    let span = tracing::info_span!("restore", topic = copy.topics.options.changelog());
    let (_entered, started) = (span.enter(), Instant::now());
    let (reached, ends) = copy.bounds(from)?;
    let progress = Progress { reached, ends, ..Progress::default() };
    report(&progress)?;
    let shares = shares(&progress);
    if shares.is_empty() {
        return Ok(());
    }
    let replay = &Replay { copy, progress: Mutex::new(progress), cancelled: false.into() };
    std::thread::scope(|scope| {
        let (sender, results) = mpsc::channel();
        let spawned = shares.into_iter().try_for_each(|share| {
            let (sender, span) = (sender.clone(), span.clone());
            let read = move || drop(sender.send(span.in_scope(|| replay.read(share))));
            spawn_scoped(scope, "kafka-restore", read).map(drop)
        });
        drop(sender);
        let result = spawned.map_err(Halt::from).and_then(|()| replay.supervise(&results, &mut report));
        replay.cancelled.store(true, Relaxed);
        result
    })?;
    let records = replay.progress.lock().records;
    tracing::info!(records, took = ?started.elapsed(), "restored {records} records");
    Ok(())
}

/// The partitions that have something to read, dealt out to one reader for each core.
fn shares(progress: &Progress) -> Vec<Offsets> {
    let readers = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_READERS);
    let mut shares = vec![Offsets::new(); readers];
    let unfinished = progress.reached.iter().filter(|(partition, at)| **at < progress.ends[partition]);
    for (index, (partition, at)) in unfinished.enumerate() {
        shares[index % readers].insert(*partition, *at);
    }
    shares.retain(|share| !share.is_empty());
    shares
}

impl Replay<'_> {
    /// Reports the progress until every reader has ended, or one has failed.
    fn supervise(
        &self,
        results: &mpsc::Receiver<Step<()>>,
        report: &mut impl FnMut(&Progress) -> Step<()>,
    ) -> Step<()> {
        let (total, mut log) = (self.progress.lock().offsets_left(), Every::new(LOG_INTERVAL));
        loop {
            let received = results.recv_timeout(POLL);
            let progress = self.progress.lock().clone();
            report(&progress)?;
            match received {
                Ok(result) => result?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            if log.tick() {
                let read = total - progress.offsets_left();
                tracing::info!(read, total, "restoring: reading the changelog");
            }
        }
    }

    fn read(&self, from: Offsets) -> Step<()> {
        let mut ends = self.progress.lock().ends.clone();
        ends.retain(|partition, _| from.contains_key(partition));
        let step = self.copy.documents.watchdog().watch("restoring state");
        Reading { replay: self, reader: self.copy.reader(from, FETCH_WAIT)?, ends, step }.read_all()
    }
}

impl Reading<'_> {
    /// Publishes the progress, and fails if the replay is over.
    fn report(&self) -> Step<()> {
        self.step.next("restoring state");
        self.replay.progress.lock().reached.extend(&self.reader.reached);
        if self.replay.cancelled.load(Relaxed) { Err(Halt::Interrupted) } else { Ok(()) }
    }

    fn unfinished(&self) -> BTreeSet<i32> {
        let is_unfinished = |partition: &i32| self.reader.reached[partition] < self.ends[partition];
        self.ends.keys().copied().filter(is_unfinished).collect()
    }

    /// A broker can report the end of a partition short of `ends`. Either compaction has removed the
    /// rest, or it is a new leader that does not yet know how far its log is committed. So such an end
    /// counts only if a second pass, after the leader has confirmed `ends`, finds nothing more.
    fn read_all(&mut self) -> Step<()> {
        let mut first_pass = true;
        while !self.unfinished().is_empty() {
            self.await_open_transactions()?;
            let before = self.reader.reached.clone();
            self.read_to_reported_ends()?;
            for partition in self.unfinished() {
                if !first_pass && self.reader.reached[&partition] == before[&partition] {
                    self.reader.reached.insert(partition, self.ends[&partition]);
                }
            }
            first_pass = false;
        }
        self.report()
    }

    /// Until the last stable offset reaches the watermark, the end that a consumer sees is short of a
    /// former owner's transaction that may yet commit.
    fn await_open_transactions(&self) -> Step<()> {
        let (started, mut log, mut suspicion) =
            (Instant::now(), Every::new(LOG_INTERVAL), Every::new(SUSPICIOUS_WAIT));
        loop {
            let mut waiting = self.reader.stable_ends(self.unfinished())?;
            waiting.retain(|partition, stable| *stable < self.ends[partition]);
            if waiting.is_empty() {
                return Ok(());
            }
            if started.elapsed() > ABANDONED_AFTER {
                self.replay.progress.lock().held_up.extend(waiting.keys());
            }
            if log.tick() {
                tracing::info!("restoring: waiting for an open transaction to end");
            }
            if suspicion.tick() {
                tracing::warn!(
                    waited = ?started.elapsed(),
                    "a transaction is still open; if that is past transaction.timeout.ms, the broker may have left \
                     it hanging, which `kafka-transactions.sh find-hanging` shows"
                );
            }
            self.report()?;
            std::thread::sleep(POLL);
        }
    }

    fn read_to_reported_ends(&mut self) -> Step<()> {
        let mut open = self.unfinished();
        self.reader.fetch(open.iter().copied())?;
        let mut last_progress = Instant::now();
        while !open.is_empty() {
            let before = self.reader.reached.clone();
            let copied = self.reader.copy_batch()?;
            let unfinished = self.unfinished();
            open.retain(|partition| unfinished.contains(partition) && !copied.ended.contains(partition));
            self.replay.progress.lock().records += copied.documents;
            failpoint::hit("kafka::restoring");
            self.report()?;
            if self.reader.reached != before {
                last_progress = Instant::now();
            } else if last_progress.elapsed() > FETCH_PATIENCE {
                return Err(Halt::Retry(format!(
                    "cannot restore: nothing has arrived in {FETCH_PATIENCE:?}"
                )));
            }
        }
        Ok(())
    }
}

/// Copies the whole changelog into a store in the empty directory `scratch`. It blocks.
pub(crate) fn export(options: &KafkaOptions, builder: DocumentsBuilder, scratch: &Path) -> Result<Documents> {
    let topics = Topics::connect(options)?;
    let changelog = topics.changelog()?;
    let documents = block_on(builder.open_cache(scratch, changelog.name))?;
    let merging = Mutex::new(());
    let copy =
        ChangelogCopy { topics: &topics, documents: &documents, placement: Placement::Anywhere(&merging) };
    replay(copy, (0..changelog.partitions).map(|partition| (partition, 0)).collect(), |_| Ok(()))?;
    Ok(documents)
}
