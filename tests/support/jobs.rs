//! Tools for scheduler tests, and the conformance suite for storages.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use docfold::jobs::{
    FindOperator, Id, JobContext, JobEvent, JobRecord, JobState, NewJob, Processor, Queue, Scheduler,
    SchedulerBuilder, Status, Storage, Sweep, with_context,
};
use docfold::{Error, Result};
use tokio::sync::mpsc;

/// Where one test's jobs are kept. It can be opened again after a drain.
pub trait Place {
    async fn open(&self) -> impl Storage<JobRecord> + Clone;
}

/// Runs a test, and fails it if it hangs.
#[tokio::main(flavor = "current_thread")]
pub async fn within_patience(test: impl Future<Output = ()>) {
    tokio::time::timeout(super::PATIENCE, test).await.expect("it hangs");
}

pub fn with_default(queue: Queue) -> SchedulerBuilder {
    Scheduler::builder().with_queue("default", queue)
}

pub fn echo(payload: &[u8]) -> Result<Vec<u8>, String> {
    Ok(payload.to_vec())
}

pub fn succeeded(result: &str) -> Result<Option<Status>> {
    Ok(Some(Status::Succeeded(result.to_owned().into())))
}

pub async fn state(scheduler: &Scheduler, id: Id) -> JobState {
    scheduler.job(id).await.unwrap().unwrap().status
}

pub fn find(criteria: &[&str]) -> Vec<FindOperator> {
    criteria.iter().map(|criterion| criterion.parse().unwrap()).collect()
}

/// Fails with the payload as its error, unless that is "fine".
pub fn fail(payload: &[u8]) -> Result<Vec<u8>, String> {
    if payload == b"fine" { Ok(Vec::new()) } else { Err(String::from_utf8_lossy(payload).into()) }
}

/// Runs a job for each of `payloads` to its end.
pub async fn finish(scheduler: &Scheduler, payloads: impl Iterator<Item = String>) -> Vec<Id> {
    let accepted = scheduler.submit_all(payloads.map(NewJob::new)).await.unwrap();
    for job in &accepted {
        scheduler.wait(job.id).await.unwrap();
    }
    accepted.iter().map(|job| job.id).collect()
}

pub async fn counts(scheduler: &Scheduler, sweep: Sweep) -> (u64, u64) {
    scheduler.sweep(sweep).await.map(|swept| (swept.matched, swept.done)).unwrap()
}

/// Every event after `cursor`, and the cursor after those.
pub async fn all_events(scheduler: &Scheduler, mut cursor: Option<u64>) -> (Vec<JobEvent>, u64) {
    let mut events = Vec::new();
    loop {
        let page = scheduler.events(cursor, 7).await.unwrap();
        if page.events.is_empty() {
            return (events, page.next);
        }
        cursor = Some(page.next);
        events.extend(page.events);
    }
}

/// A call of the gate's processor, which echoes its payload once this is dropped.
pub struct Call {
    pub payload: String,
    pub context: JobContext,
    _hold: std::sync::mpsc::Sender<()>,
}

/// A processor that hands each call to the test, and ignores cancellation.
pub struct Gate {
    sender: mpsc::UnboundedSender<Call>,
    calls: mpsc::UnboundedReceiver<Call>,
    /// Live calls, and the most there have been.
    live: Arc<[AtomicUsize; 2]>,
}

impl Gate {
    pub fn new() -> Self {
        let (sender, calls) = mpsc::unbounded_channel();
        Self { sender, calls, live: Arc::default() }
    }

    pub fn processor(&self) -> impl Processor {
        let (sender, live) = (self.sender.clone(), self.live.clone());
        with_context(move |payload, context| {
            live[1].fetch_max(live[0].fetch_add(1, SeqCst) + 1, SeqCst);
            let (_hold, held) = std::sync::mpsc::channel();
            drop(sender.send(Call {
                payload: String::from_utf8_lossy(payload).into(),
                context: context.clone(),
                _hold,
            }));
            let _ = held.recv();
            live[0].fetch_sub(1, SeqCst);
            Ok(payload.to_vec())
        })
    }

    pub async fn scheduler(&self, threads: usize, place: &impl Place) -> Scheduler {
        Scheduler::new(self.processor(), threads, place.open().await).await.unwrap()
    }

    pub async fn next(&mut self) -> Call {
        self.calls.recv().await.unwrap()
    }

    pub fn most_at_once(&self) -> usize {
        self.live[1].load(SeqCst)
    }
}

/// What every storage must do.
pub async fn conforms(storage: impl Storage<JobRecord>) {
    let record = |priority: i32, city: &str| {
        let mut record = JobRecord::default();
        record.job.priority = priority;
        record.job.labels.extend((!city.is_empty()).then(|| ("city".to_owned(), city.to_owned())));
        record.payload = std::iter::repeat_with(|| fastrand::u8(..))
            .take(priority.unsigned_abs() as usize * 900)
            .collect();
        record
    };
    let (long, hostile) = ("ж".repeat(255), "'); DROP TABLE jobs; --");
    let chosen = Id::from_u128(7);
    assert_eq!(storage.get(chosen).await, Ok(None));
    assert_eq!(storage.store(record(500, "Old"), Some(chosen)).await, Ok(chosen));
    let replacement = record(9, "Moscow");
    assert_eq!(storage.store(replacement.clone(), Some(chosen)).await, Ok(chosen));
    assert!(storage.get(chosen).await.unwrap().is_some_and(
        |found| found.payload == replacement.payload && found.job.labels == replacement.job.labels
    ));
    let mut ids = vec![chosen];
    for (priority, city) in [(10, "moscow"), (-1, long.as_str()), (100, ""), (0, hostile)] {
        ids.push(storage.store(record(priority, city), None).await.unwrap());
    }

    let cases: [(&[&str], &[usize]); 14] = [
        (&[], &[0, 1, 2, 3, 4]),
        (&["label.city = Moscow"], &[0]),
        (&["label.city = Old"], &[]),
        (&["label.city != Moscow"], &[1, 2, 4]),
        (&["label.city > Z"], &[1, 2]),
        (&[&format!("label.city = {long}")], &[2]),
        (&[&format!("label.city = {hostile}")], &[4]),
        (&["label.'-- = x"], &[]),
        (&["priority > 9"], &[1, 3]),
        (&["priority >= 9", "priority <= 10.0"], &[0, 1]),
        (&["priority < -0.5"], &[2]),
        (&["priority < 99999999999999999999999", "status = queued", "label.city <= Moscow"], &[0, 4]),
        (&["status = QUEUED", "priority > 99"], &[3]),
        (&["finished_at != 0"], &[]),
    ];
    for (criteria, expected) in cases {
        let found = storage.find_ids(&find(criteria)).await.unwrap();
        let mut found: Vec<_> =
            found.iter().map(|id| ids.iter().position(|known| known == id).unwrap()).collect();
        found.sort_unstable();
        assert_eq!(found, expected, "{criteria:?}");
    }
    for wrong in [
        "birthplace = Moscow",
        "label. = x",
        "priority = high",
        "priority < NaN",
        "status = nonsense",
        "error.contains > a",
    ] {
        assert!(matches!(storage.find_ids(&find(&[wrong])).await, Err(Error::Invalid(_))), "{wrong}");
    }
}
