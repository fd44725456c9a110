//! The scheduler on sled.

#[path = "../../support/backend_suite.rs"]
mod backend_suite;
#[allow(clippy::duplicate_mod, reason = "the suite is included once for each storage")]
#[path = "../../support/scheduler_suite/mod.rs"]
mod scheduler_suite;

use std::time::Duration;

use docfold::Error;
use docfold::jobs::{BackendStorage, JobBackend, JobRecord, Queue, Scheduler, SledJobs, Storage};

use crate::support::jobs::{Place, echo, with_default, within_patience};

impl Place for tempfile::TempDir {
    async fn open(&self) -> impl Storage<JobRecord> + Clone {
        SledJobs::open(self).await.unwrap()
    }
}

fn run(test: impl AsyncFnOnce(tempfile::TempDir)) {
    within_patience(test(tempfile::tempdir().unwrap()));
}

#[tokio::test]
async fn a_nearly_full_disk_refuses_jobs() {
    let directory = tempfile::tempdir().unwrap();
    let storage = SledJobs::builder().min_free_disk(u64::MAX).open(&directory).await.unwrap();
    let refusal = Scheduler::builder().start(storage).await.unwrap().queue("").await;
    assert!(matches!(refusal, Err(Error::Overloaded(message)) if message.contains("min-free-disk")));
}

#[test]
fn jobs_expire_through_a_wrapper_and_a_box() {
    struct Wrapper(SledJobs);
    impl BackendStorage for Wrapper {
        fn backend(&self) -> &JobBackend {
            self.0.backend()
        }
    }
    run(async |place| {
        let storage: Box<dyn Storage<JobRecord>> = Box::new(Wrapper(SledJobs::open(&place).await.unwrap()));
        let queue = Queue::new().processor(echo, 1).retention(Duration::ZERO);
        let scheduler = with_default(queue).start(storage).await.unwrap();
        let id = scheduler.queue("").await.unwrap();
        while scheduler.job(id).await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    });
}
