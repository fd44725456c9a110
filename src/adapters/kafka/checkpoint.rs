//! Checkpoints: the cache on disk, with the offsets that it reflects.
//!
//! They have a thread of their own that never calls the broker, so a slow broker delays none.

use std::time::Duration;

use futures::executor::block_on;

use super::client::Offsets;
use super::status::{Every, Shared};
use crate::documents::Documents;
use crate::error::{Error, Result};
use crate::failpoint;

const CHECKPOINT: &str = "kafka-checkpoint";
const INPUT_READ: &str = "kafka-input-read";
const INSTANCE: &str = "kafka-instance";
const TICK: Duration = Duration::from_millis(50);

/// What a data directory remembers of Kafka.
pub(super) struct Checkpoint {
    /// This directory's name among the instances.
    pub instance: String,
    /// The changelog offsets that the cache reflects.
    pub reflected: Offsets,
    /// How far the input was committed, for when the group's own offsets have expired.
    pub input_read: Offsets,
}

pub(super) fn load(documents: &Documents, input: &str) -> Result<Checkpoint> {
    let store = documents.store()?;
    let instance = store.note(INSTANCE)?.unwrap_or_else(|| uuid::Uuid::new_v4().simple().to_string());
    store.set_note(INSTANCE, &instance)?;
    store.sync()?;
    Ok(Checkpoint {
        instance,
        reflected: store.note(CHECKPOINT)?.unwrap_or_default(),
        input_read: store.note(&input_note(input))?.unwrap_or_default(),
    })
}

fn input_note(input: &str) -> String {
    format!("{INPUT_READ} {input}")
}

/// Writes the state, and after it the offsets that were reflected before the writing began.
pub(super) fn write(shared: &Shared) -> Result<()> {
    let store = shared.documents.store()?;
    let input_note = input_note(&shared.options.input);
    let status = shared.status.lock();
    let (reflected, input_read) = (status.reflected.clone(), status.input_read.clone());
    drop(status);
    if store.note(CHECKPOINT)?.as_ref() == Some(&reflected)
        && store.note(&input_note)?.as_ref() == Some(&input_read)
    {
        return Ok(());
    }
    store.check_space()?;
    block_on(shared.documents.write_all())?;
    failpoint::hit("kafka::checkpointing");
    let _step = shared.documents.watchdog().watch("writing a checkpoint");
    store.set_note(CHECKPOINT, &reflected)?;
    store.set_note(&input_note, &input_read)?;
    store.sync()
}

pub(super) fn run(shared: &Shared) {
    let mut due = Every::new(shared.options.checkpoint_interval);
    while !shared.stop.is_cancelled() {
        std::thread::sleep(TICK);
        if !due.tick() {
            continue;
        }
        match write(shared) {
            Err(Error::Overloaded(reason)) => tracing::warn!(reason, "cannot write a checkpoint"),
            Err(error) if !shared.stop.is_cancelled() => shared.fail(error),
            _ => {}
        }
    }
}
