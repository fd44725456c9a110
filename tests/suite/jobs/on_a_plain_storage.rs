//! Plain storages, and the scheduler in front of one.

#[allow(clippy::duplicate_mod, reason = "the suite is included once for each storage")]
#[path = "../../support/scheduler_suite/mod.rs"]
mod scheduler_suite;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use docfold::jobs::{
    Field, FieldValue, FindOperator, Id, JobRecord, JobState, MemoryStorage, NewJob, Scheduler, Searchable,
    SledStorage, Status, Storage,
};
use docfold::{Error, Result, async_trait};

use crate::support::PATIENCE;
use crate::support::jobs::{Gate, Place, conforms, echo, find, succeeded, within_patience};

/// A user's storage: the three methods, and nothing else.
#[derive(Clone, Default)]
struct Plain {
    records: MemoryStorage<JobRecord>,
    down: Arc<AtomicBool>,
}

#[async_trait]
impl Storage<JobRecord> for Plain {
    async fn store(&self, value: JobRecord, id: Option<Id>) -> Result<Id> {
        let outcome = value.result.as_deref().or(value.job.error.as_deref().map(str::as_bytes));
        if self.down.load(SeqCst) || value.payload == "never" || outcome == Some(b"unstorable") {
            return Err(Error::Storage("down".into()));
        }
        self.records.store(serde_json::from_slice(&serde_json::to_vec(&value).unwrap()).unwrap(), id).await
    }

    async fn get(&self, id: Id) -> Result<Option<JobRecord>> {
        self.records.get(id).await
    }

    async fn find_ids(&self, criteria: &[FindOperator]) -> Result<Vec<Id>> {
        self.records.find_ids(criteria).await
    }
}

impl Place for Plain {
    async fn open(&self) -> impl Storage<JobRecord> + Clone {
        self.clone()
    }
}

fn run(test: impl AsyncFnOnce(Plain)) {
    within_patience(test(Plain::default()));
}

#[tokio::test]
async fn every_storage_conforms() {
    let directory = tempfile::tempdir().unwrap();
    conforms(MemoryStorage::new()).await;
    conforms(SledStorage::open(directory.path().join("plain")).await.unwrap()).await;
    conforms(directory.open().await).await;
}

#[tokio::test]
async fn a_plain_storage_that_fails_for_a_while_yields_no_id_and_loses_no_result() {
    let (storage, mut gate) = (Plain::default(), Gate::new());
    let scheduler = gate.scheduler(1, &storage).await;
    let id = scheduler.queue("kept").await.unwrap();
    let call = gate.next().await;
    storage.down.store(true, SeqCst);
    drop(call);
    assert_eq!(scheduler.queue("refused").await, Err(Error::Storage("down".into())));
    storage.down.store(false, SeqCst);
    assert_eq!(scheduler.wait(id).await, succeeded("kept"));
    assert_eq!(storage.get(id).await.unwrap().unwrap().result.unwrap(), "kept");
    assert!(scheduler.queue("never").await.is_err());
    scheduler.queue("one refusal holds up no other job").await.unwrap();
}

#[tokio::test]
async fn an_outcome_that_a_plain_storage_always_refuses_fails_its_job_and_stops_no_other() {
    let processor =
        |payload: &[u8]| if payload == b"error" { Err("unstorable") } else { Ok(payload.to_vec()) };
    let storage = Plain::default();
    let scheduler = Scheduler::new(processor, 2, storage.clone()).await.unwrap();
    for payload in ["unstorable", "error"].repeat(20) {
        let (refused, other) = tokio::try_join!(scheduler.queue(payload), scheduler.queue("other")).unwrap();
        let status = tokio::time::timeout(PATIENCE, scheduler.wait(refused)).await.unwrap();
        assert!(
            matches!(&status, Ok(Some(Status::Failed(error))) if error.contains("storage refuses")),
            "{status:?}"
        );
        assert_eq!(storage.get(refused).await.unwrap().unwrap().job.status, JobState::Failed);
        assert_eq!(scheduler.wait(other).await, succeeded("other"));
    }
}

#[tokio::test]
async fn a_job_that_was_running_in_a_plain_storage_runs_again() {
    let (storage, mut gate) = (Plain::default(), Gate::new());
    let crashed = gate.scheduler(1, &storage).await;
    let id = crashed.queue("").await.unwrap();
    let _first = gate.next().await;
    drop(crashed);
    let _restarted = gate.scheduler(1, &storage).await;
    let context = gate.next().await.context;
    assert_eq!((context.id(), context.attempt()), (id, 2));
}

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Person {
    birthplace: String,
    birthdate: String,
    height: f64,
}

impl Searchable for Person {
    const FIELDS: &[Field] = &[Field::text("birthplace"), Field::text("birthdate"), Field::number("height")];

    fn field(&self, key: &str) -> Option<FieldValue<'_>> {
        Some(match key {
            "birthplace" => FieldValue::Text(&self.birthplace),
            "birthdate" => FieldValue::Text(&self.birthdate),
            _ => FieldValue::Float(self.height),
        })
    }
}

#[tokio::test]
async fn a_users_own_type_is_found_after_a_restart() {
    let directory = tempfile::tempdir().unwrap();
    let person =
        |birthdate: &str| Person { birthplace: "Moscow".into(), birthdate: birthdate.into(), height: 99.5 };
    let storage = SledStorage::open(&directory).await.unwrap();
    storage.store(person("1999-12-31"), None).await.unwrap();
    let id = storage.store(person("2000-01-02"), None).await.unwrap();
    drop(storage);
    let storage = SledStorage::<Person>::open(&directory).await.unwrap();
    assert_eq!(
        storage.find_ids(&find(&["birthplace = Moscow", "birthdate > 2000-01-01", "height < 100"])).await,
        Ok(vec![id])
    );
    assert_eq!(storage.get(id).await, Ok(Some(person("2000-01-02"))));
}

#[tokio::test]
async fn a_version_that_a_plain_storage_refuses_replaces_nothing() {
    let storage: Box<dyn Storage<JobRecord>> = Box::new(Plain::default());
    let scheduler = Scheduler::new(echo, 1, storage).await.unwrap();
    scheduler.pause().await.unwrap();
    let id = scheduler.submit(NewJob::new("kept").key("k", 2)).await.unwrap().id;
    assert!(scheduler.submit(NewJob::new("never").key("k", 3)).await.is_err());
    assert_eq!(scheduler.submit(NewJob::new("stale").key("k", 1)).await.unwrap().id, id);
    scheduler.resume().await.unwrap();
    assert_eq!(scheduler.wait(id).await, succeeded("kept"));
}

#[actix::test]
async fn a_plain_storages_refusals_do_not_announce_a_job_early_or_twice() {
    let scheduler = Scheduler::new(echo, 1, Plain::default()).await.unwrap();
    let (subscriber, mut finished) = crate::probe::probe::<docfold::jobs::Finished>();
    scheduler.subscribe(subscriber);
    scheduler.pause().await.unwrap();
    let kept = scheduler.submit(NewJob::new("kept").key("k", 2)).await.unwrap().id;
    assert!(scheduler.submit(NewJob::new("never").key("k", 3)).await.is_err());
    let refused = scheduler.queue("unstorable").await.unwrap();
    scheduler.resume().await.unwrap();
    scheduler.wait(refused).await.unwrap();
    let last = scheduler.queue("last").await.unwrap();
    for id in [kept, refused, last] {
        assert_eq!(finished.recv().await.unwrap().id(), id);
    }
}

#[tokio::test]
async fn a_stored_type_can_gain_a_field() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Later {
        #[serde(default)]
        age: u8,
        height: f64,
    }
    impl Searchable for Later {
        const FIELDS: &[Field] = &[];
        fn field(&self, _: &str) -> Option<FieldValue<'_>> {
            None
        }
    }
    let directory = tempfile::tempdir().unwrap();
    let person = Person { birthplace: "Moscow".into(), birthdate: "2000-01-02".into(), height: 99.5 };
    let id = SledStorage::open(&directory).await.unwrap().store(person, None).await.unwrap();
    let later: Later = SledStorage::open(&directory).await.unwrap().get(id).await.unwrap().unwrap();
    assert_eq!((later.age, later.height), (0, 99.5));
}
