//! What must hold for any stored bytes.

use std::sync::Arc;

use super::documents::lsm::intact_records;
use super::jobs::kv::{Kv, MemoryKv, Value};
use super::jobs::sled::segment;
use super::{DocumentStore, Index, JobStore};
use crate::model::{
    Digest, Document, Head, Id, Job, JobRecord, JobState, KeyState, QueueName, Scan, UrlRange,
};
use crate::support::error::Result;

fn long_url() -> String {
    "u".repeat(1100)
}

fn noise() -> String {
    (0..900u32).map(|number| format!("{:x}", number.wrapping_mul(0x9E37_79B9))).collect()
}

/// A document store with every kind of record in it.
fn documents() -> Result<DocumentStore> {
    let store = DocumentStore::in_memory();
    for document in [Document::new("u", 1, "text").with_meta("a", "b"), Document::new(long_url(), 1, noise())]
    {
        store.put(document.url(), Head::of(&document), &document.text, &document.meta)?;
    }
    Ok(store)
}

/// A job store with every kind of record in it.
fn filled() -> Result<Arc<MemoryKv>> {
    let (kv, noise) = (Arc::new(MemoryKv::default()), noise());
    for (number, payload) in [(1, "small"), (2, &noise[..2000])] {
        // Opening writes out the journal, so the first job is in place and the second is not.
        let mut jobs = JobStore::open(kv.clone())?;
        let (id, key) = (Id::from_u128(number), Some("key".to_owned()));
        let job = Job { id, key, labels: [("a".into(), "b".into())].into(), ..Job::default() };
        jobs.set_key_state(&job.queue, Digest::of("key"), Some(&KeyState::of(&job)))?;
        jobs.add_event(&job)?;
        jobs.insert(&JobRecord { job, payload: payload.to_owned().into(), result: None }, false)?;
        jobs.set_reserved(&[id])?;
        jobs.flush()?;
    }
    Ok(kv)
}

fn entries(kv: &MemoryKv) -> Vec<(Value, Value)> {
    kv.scan(b"", None, usize::MAX).unwrap_or_default()
}

fn use_jobs(kv: Arc<MemoryKv>) -> Result<()> {
    let mut jobs = JobStore::open(kv)?;
    let queue = &QueueName::default();
    let _ = (jobs.reserved(), jobs.key_state(Digest::of("key")), jobs.events(0, 9));
    let _ = (jobs.ready(queue, 9), jobs.delayed(queue, 9), jobs.finished(queue, 9));
    for id in jobs.newest(&Index::All, None, 9)? {
        let Some(JobRecord { job, .. }) = jobs.record(id)? else { continue };
        let finished = Job { status: JobState::Succeeded, ..job.clone() };
        jobs.update(&job, &finished, Some(b"result"))?;
        jobs.remove(&finished)?;
    }
    jobs.flush()
}

/// The first byte chooses a record in each store, and the rest replaces it. That is an error at worst.
pub(crate) fn check(bytes: &[u8]) {
    let (Some((&choice, value)), Ok(kv), Ok(documents)) = (bytes.split_first(), filled(), documents()) else {
        return;
    };
    segment::flaw(bytes, 0);
    segment::pages_of_torn(bytes, 0);
    intact_records(bytes);

    let entries = entries(&kv);
    let _ = kv.set(&entries[usize::from(choice) % entries.len()].0, Some(value.into()));
    let _ = use_jobs(kv);

    let records = documents.records.scan(&[], usize::MAX).unwrap_or_default();
    let _ = documents.records.put(&records[usize::from(choice) % records.len()].0, value);
    for url in ["u", &long_url()] {
        if let (Ok(Some(document)), Ok(Some(head))) = (documents.get(url), documents.head(url)) {
            assert_eq!(document.fetch_time(), head.fetch_time);
        }
    }
    let _ = documents.list(&Scan::export(UrlRange::default()), |_| true);
}

pub(crate) fn samples() -> Vec<Vec<u8>> {
    let jobs = filled().map(|kv| entries(&kv)).unwrap_or_default();
    let records = documents().and_then(|store| store.records.scan(&[], usize::MAX)).unwrap_or_default();
    let jobs = (0..).zip(jobs).map(|(choice, (_, value))| [&[choice], &value[..]].concat());
    let documents = (0..).zip(records).map(|(choice, (_, value))| [&[choice], &value[..]].concat());
    jobs.chain(documents).collect()
}
