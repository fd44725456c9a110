//! The names of the cursors that are kept with the jobs, and how a queue gets its first ones.
//!
//! | Name | Holds |
//! |---|---|
//! | `follower/` follower | 1 for a queue that inherits the pages of formats 1 and 2, and otherwise 0 |
//! | `position/` log `/` follower `/` partition | how far the follower has come; without it, it starts at 0 |
//! | `term/` log `/` partition | how often an instance has begun to speak for the partition |
//!
//! A follower is `changes/` or `repairs/` and the name of a queue, or `purges`.

use std::collections::BTreeMap;

use super::log::ChangeLog;
use crate::jobs::Backend;
use crate::support::error::Result;

pub(crate) const PURGES: &str = "purges";
pub(super) const CHANGES: &str = "changes/";
pub(super) const REPAIRS: &str = "repairs/";
const FOLLOWER: &str = "follower/";

pub(super) fn position_prefix(log: &dyn ChangeLog, follower: &str) -> String {
    format!("position/{}/{follower}/", log.name())
}

pub(super) fn term_name(log: &dyn ChangeLog, partition: u32) -> String {
    format!("term/{}/{partition}", log.name())
}

/// Each queue that has ever been fed, and whether it inherits the pages of formats 1 and 2.
pub(crate) async fn fed_queues(backend: &dyn Backend) -> Result<BTreeMap<String, bool>> {
    let prefix = format!("{FOLLOWER}{CHANGES}");
    let followers = backend.cursors(prefix.clone()).await?;
    Ok(followers
        .into_iter()
        .map(|(name, inherits)| (name[prefix.len()..].to_owned(), inherits == 1))
        .collect())
}

/// Has each of `followers` that is new start at the present end of the log.
///
/// The first queues that are ever fed are taken to be those of the release before, and so inherit its pages.
/// A storage that forgets its cursors may have lost jobs too, so its followers always start at the beginning.
pub(super) async fn register(
    backend: &dyn Backend,
    log: &dyn ChangeLog,
    followers: Vec<String>,
) -> Result<()> {
    let known = backend.cursors(FOLLOWER.into()).await?;
    let inherits = fed_queues(backend).await?.is_empty();
    let new: Vec<String> =
        followers.into_iter().filter(|name| !known.contains_key(&format!("{FOLLOWER}{name}"))).collect();
    if !new.is_empty() {
        let starts = if backend.keeps_cursors() { log.starts().await? } else { BTreeMap::new() };
        let mut cursors = Vec::new();
        for name in new {
            let prefix = position_prefix(log, &name);
            cursors.extend(starts.iter().map(|(partition, start)| (format!("{prefix}{partition}"), *start)));
            cursors.push((format!("{FOLLOWER}{name}"), inherits.into()));
        }
        backend.set_cursors(cursors, false).await?;
    }
    log.confirm_starts().await
}
