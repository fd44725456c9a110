use super::*;

/// The keys that are left once a start has cleaned up, and the journal has been applied.
fn reopened(store: JobStore) -> Vec<Value> {
    let mut store = JobStore::open(store.kv).unwrap();
    store.flush().unwrap();
    Journal::open(store.kv).unwrap().first(b"", 9).unwrap()
}

#[test]
fn a_removed_job_leaves_nothing_behind() {
    let mut store = JobStore::in_memory();
    let noise = || std::iter::repeat_with(fastrand::alphanumeric).take(9000).collect::<String>();
    let mut job =
        Job { id: Id::now_v7(), key: Some(noise()), idempotency_key: Some("i".into()), ..Job::default() };
    job.labels.insert("a".into(), "b".into());
    store.insert(&JobRecord { job: job.clone(), payload: noise().into(), result: None }, false).unwrap();
    store.set_idempotent(Digest::of("i"), job.id).unwrap();
    store
        .set_key_state(&job.queue, job.key_digest().unwrap(), Some(&crate::model::KeyState::of(&job)))
        .unwrap();
    let (done, result) = (Job { status: JobState::Succeeded, ..job.clone() }, noise());
    store.update(&job, &done, Some(result.as_bytes())).and_then(|()| store.boundary()).unwrap();
    assert_eq!(
        (store.job(job.id).unwrap().unwrap(), store.result(job.id).unwrap().unwrap()),
        (done.clone(), result.into())
    );
    store.remove(&done).and_then(|()| store.flush()).unwrap();
    assert_eq!(reopened(store), [TOTALS]);
}

#[test]
fn chunks_whose_job_was_never_written_are_removed_at_the_next_start() {
    let mut store = JobStore::in_memory();
    let payload = std::iter::repeat_with(|| fastrand::u8(..)).take(9000).collect();
    store.insert(&JobRecord { payload, ..JobRecord::default() }, false).unwrap();
    assert!(!store.kv.scan(b"b", None, 9).unwrap().is_empty());
    assert!(reopened(store).is_empty());
}

#[test]
fn the_jobs_of_format_1_gain_the_new_indexes() {
    let mut store = JobStore::in_memory();
    let job = Job { id: Id::now_v7(), key: Some("k".into()), status: JobState::Failed, ..Job::default() };
    store.insert(&JobRecord { job: job.clone(), ..JobRecord::default() }, false).unwrap();
    let entry = |prefix: Vec<u8>| [&prefix[..], job.id.as_bytes()].concat();
    store.journal.set(entry(key_prefix("k")), None);
    store.journal.set(entry(end_prefix(b"f", &job)), None);
    store.journal.add(entry(end_prefix(b"x", &job)));
    store.totals.is_format_2 = false;
    store.flush().unwrap();
    let store = JobStore::open(store.kv).unwrap();
    assert_eq!(store.newest(&Index::Key("k"), None, 9), Ok(vec![job.id]));
    assert_eq!(
        (store.failed(&job.queue, 9), store.finished(&job.queue, 9)),
        (Ok(vec![(job.id, 0)]), Ok(Vec::new()))
    );
}
