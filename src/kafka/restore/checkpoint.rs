//! Checkpoints: the cache on disk, with the offsets that it reflects.
//!
//! They have a thread of their own that never calls the broker, so a slow broker delays none.

use std::time::Duration;

use futures::executor::block_on;

use super::cache::{Cache, CachePositions};
use super::release::Release;
use crate::documents::Documents;
use crate::kafka::client::Offsets;
use crate::kafka::{Every, Shared};
use crate::support::error::{Error, Result};
use crate::support::failpoint;

const CHECKPOINT: &str = "kafka-checkpoint";
const INSTANCE: &str = "kafka-instance";
const TICK: Duration = Duration::from_millis(50);
const RELEASE_INTERVAL: Duration = Duration::from_secs(1);

/// Returns this data directory's name among the instances, and how far its cache has come.
pub(crate) fn load(documents: &Documents, input: &str) -> Result<(String, Cache)> {
    let store = documents.store()?;
    let instance = store.note(INSTANCE)?.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
    store.set_note(INSTANCE, &instance)?;
    store.sync()?;
    let input_read: Offsets = store.note(&input_note(input))?.unwrap_or_default();
    let cache = Cache::default();
    cache.reach(&store.note(CHECKPOINT)?.unwrap_or_default(), input_read);
    Ok((instance, cache))
}

fn input_note(input: &str) -> String {
    format!("kafka-input-read {input}")
}

/// Writes the state, and after it the offsets that were reflected before the writing began.
pub(crate) fn write(shared: &Shared) -> Result<()> {
    let store = shared.documents.store()?;
    let input_note = input_note(shared.options.input());
    let CachePositions { reflected, input_read } = &*shared.cache.positions();
    if store.note(CHECKPOINT)?.as_ref() == Some(reflected)
        && store.note(&input_note)?.as_ref() == Some(input_read)
    {
        return Ok(());
    }
    store.check_space()?;
    block_on(shared.documents.write_all())?;
    failpoint::hit("kafka::checkpointing");
    let _step = shared.documents.watchdog().watch("writing a checkpoint");
    store.set_note(CHECKPOINT, reflected)?;
    store.set_note(&input_note, input_read)?;
    store.sync()
}

/// The release of former partitions runs here too, so that no older checkpoint can overtake the one that it needs.
pub(crate) fn run(shared: &Shared, erase_within: Duration) {
    let (mut due, mut release) = (Every::new(shared.options.checkpoint_interval), Release::new(erase_within));
    let mut release_due = Every::new(RELEASE_INTERVAL);
    while !shared.stop.is_cancelled() {
        std::thread::sleep(TICK);
        let mut result = if due.tick() { write(shared) } else { Ok(()) };
        if !shared.options.standby && release_due.tick() {
            result = result.and_then(|()| release.advance(shared, || write(shared)));
        }
        match result {
            Err(Error::Overloaded(reason)) => tracing::warn!(reason, "cannot write a checkpoint"),
            Err(error) if !shared.stop.is_cancelled() => shared.fail(error),
            _ => {}
        }
    }
}
