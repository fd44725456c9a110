//! The scheduler on PostgreSQL, with no other node.

#[path = "../support/backend_suite.rs"]
mod backend_suite;
#[path = "../support/scheduler_suite/mod.rs"]
mod scheduler_suite;

use crate::support::jobs::{Place, conforms, within_patience};
use crate::support::postgres::{Database, POSTGRES};

fn run(test: impl AsyncFnOnce(Database)) {
    within_patience(test(POSTGRES.database()));
}

#[test]
fn the_storage_conforms() {
    run(async |place| conforms(place.open().await).await);
}
