//! Makes change jobs from committed documents.
//!
//! Each commit records which pages it has changed. Each queue follows those records from a cursor of its own,
//! reads each page as it is by then, and offers the job storage a job. That adds the job unless the page's
//! newest one carried the same. So a record may be read twice, or late, without harm.

pub(crate) mod courier;
pub(crate) mod feed;
pub(crate) mod follower;
mod healing;
pub(crate) mod log;
pub(crate) mod registration;

use std::sync::Arc;

use tokio_util::sync::{CancellationToken, DropGuard};

use self::courier::Courier;
use self::follower::Follower;

/// Follows the changes and heals failed pages, until the result is dropped or either half is closed.
pub(crate) fn start(courier: &Arc<Courier>) -> DropGuard {
    let (stop, runtime) = (CancellationToken::new(), courier.log.documents().runtime());
    for interest in courier.interests() {
        runtime.spawn(stop.clone().run_until_cancelled_owned(Follower::new(courier.clone(), interest).run()));
    }
    runtime.spawn(stop.clone().run_until_cancelled_owned(healing::run(courier.clone())));
    stop.drop_guard()
}
