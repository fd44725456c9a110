//! Tests on real PostgreSQL, which they start: `cargo test --test postgres`.

#[path = "../support/mod.rs"]
mod support;

mod deployments;
mod failures;
mod nodes;
mod setup;
mod upgrade;

mod one_node {
    use crate::support::jobs::{Place, conforms};
    use crate::support::postgres::POSTGRES;

    crate::scheduler_suite!(POSTGRES.database());
    crate::scheduler_suite!(POSTGRES.database(); scheduler_suite: finished_jobs_expire_and_free_their_keys);
    crate::scheduler_suite!(POSTGRES.database(); many_jobs_suite: failed_jobs_outlast_the_others_until_they_are_deleted);
    crate::scheduler_suite!(POSTGRES.database(); queues_suite: events_outlast_a_restart_and_a_deletion_until_they_expire);

    #[tokio::test]
    async fn a_job_that_is_finished_through_the_storage_wakes_its_waiters() {
        let storage = POSTGRES.database().with_lease(30).await;
        crate::support::scheduler_suite::a_job_that_is_finished_through_the_storage_wakes_its_waiters(
            storage,
        )
        .await;
    }

    #[tokio::test]
    async fn the_storage_conforms() {
        conforms(POSTGRES.database().open().await).await;
    }
}
