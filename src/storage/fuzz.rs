//! What must hold for any stored bytes.

use std::sync::Arc;

use super::kv::{Kv, MemoryKv, Value};
use super::sled::segment;
use super::{DocumentStore, Index, JobStore};
use crate::error::Result;
use crate::model::{Document, Head, Id, Job, JobRecord, JobState, KeyState};

fn long_url() -> String {
    "u".repeat(300)
}

/// A store with every kind of record in it. The two halves' keys do not clash.
fn filled() -> Result<Arc<MemoryKv>> {
    let kv = Arc::new(MemoryKv::default());
    let noise: String = (0..900u32).map(|number| format!("{:x}", number.wrapping_mul(0x9E37_79B9))).collect();
    let documents = DocumentStore::new(kv.clone());
    for (url, text) in [("u", "text"), (&long_url(), &noise)] {
        documents.put(url, Head::of(&Document::new(url, 1, text)), text)?;
    }
    for (number, payload) in [(1, "small"), (2, &noise[..2000])] {
        // Opening writes out the journal, so the first job is in place and the second is not.
        let mut jobs = JobStore::open(kv.clone())?;
        let (id, key) = (Id::from_u128(number), Some("key".to_owned()));
        let job = Job { id, key, labels: [("a".into(), "b".into())].into(), ..Job::default() };
        jobs.set_key_state("key", &KeyState::of(&job))?;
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
    let _ = (jobs.reserved(), jobs.key_state("key"), jobs.ready(9), jobs.delayed(9), jobs.finished(9));
    for id in jobs.newest(&Index::All, None, 9)? {
        let Some(JobRecord { job, .. }) = jobs.record(id)? else { continue };
        let finished = Job { status: JobState::Succeeded, ..job.clone() };
        jobs.update(&job, &finished, Some(b"result"))?;
        jobs.remove(&finished)?;
    }
    jobs.flush()
}

/// The first byte chooses a record, and the rest replaces it. That is an error at worst, and never
/// yields another text.
pub(crate) fn check(bytes: &[u8]) {
    let (Some((&choice, value)), Ok(kv)) = (bytes.split_first(), filled()) else { return };
    segment::flaw(bytes, 0);
    segment::pages_of_torn(bytes, 0);
    let (entries, documents) = (entries(&kv), DocumentStore::new(kv.clone()));
    let _ = kv.set(&entries[usize::from(choice) % entries.len()].0, Some(value.into()));
    for url in ["u", &long_url()] {
        if let (Ok(Some(document)), Ok(Some(head))) = (documents.get(url), documents.head(url)) {
            assert_eq!(Head::of(&document).digest, head.digest);
        }
    }
    let _ = (documents.page(&mut None), use_jobs(kv));
}

pub(crate) fn samples() -> Vec<Vec<u8>> {
    let entries = filled().map(|kv| entries(&kv)).unwrap_or_default();
    (0..).zip(entries).map(|(choice, (_, value))| [&[choice], &value[..]].concat()).collect()
}
