//! The outbox: the latest changes of a store that is the only copy, and the count of its live pages.
//!
//! Both are written ahead of the documents of their commit, and share its fsync. So a crash can leave the
//! record of a change that was not stored, which does no harm, and never a change without its record.
//!
//! The changes fill a ring of slots, so that the outbox has a fixed size and nothing need be removed from it.
//! A *position* is a slot's number times `PER_SLOT`, plus an index in that slot.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{DocumentStore, layout};
use crate::model::{Id, LoggedChange, MAX_LISTING, Output, Scan, UrlRange};
use crate::storage::record;
use crate::support::error::Result;

/// Together they hold about a million changes of usual Urls.
const SLOTS: u64 = 16_384;
const SLOT_BYTES: usize = 4096;
/// More than a slot can have.
const PER_SLOT: u64 = 1024;
#[cfg(any(feature = "files", test))]
const CHANGES_AT_ONCE: usize = 512;
const NOTE: &str = "outbox";

#[derive(Serialize, Deserialize)]
struct Slot {
    number: u64,
    changes: Vec<LoggedChange>,
}

/// The outbox as the last commit has left it.
#[derive(Serialize, Deserialize)]
struct Note {
    id: Id,
    end: u64,
    /// The live pages before that commit.
    live: u64,
    /// The Urls that it brought to life or deleted, and whether each was live before. A crash may have kept
    /// only some of those documents, so the next start looks at each.
    flips: HashMap<String, bool>,
}

pub(crate) struct OutboxWriter {
    /// It tells this outbox from that of another store, such as a salvaged one.
    pub id: Id,
    pub live: u64,
    last: Slot,
}

impl OutboxWriter {
    pub fn open(store: &DocumentStore) -> Result<Self> {
        let Some(Note { id, end, mut live, flips }) = store.note(NOTE)? else {
            // Pages that are there already, as after a salvage, have no records. So the first slot counts as lost.
            let live = count_live(store)?;
            let writer =
                Self { id: Id::new_v4(), live, last: Slot { number: live.min(1), changes: Vec::new() } };
            return writer.write_note(store, HashMap::new()).map(|()| writer);
        };
        for (url, was_live) in flips {
            let is_live = store.head(&url)?.is_some_and(|head| !head.deleted);
            live = live.saturating_add_signed(i64::from(is_live) - i64::from(was_live));
        }
        let number = end / PER_SLOT;
        let mut last = store.slot(number)?.unwrap_or(Slot { number, changes: Vec::new() });
        last.changes.truncate((end % PER_SLOT) as usize);
        Ok(Self { id, live, last })
    }

    pub fn end(&self) -> u64 {
        self.last.number * PER_SLOT + self.last.changes.len() as u64
    }

    /// Records the outputs of one commit, without syncing them.
    pub fn append<'a>(
        &mut self,
        store: &DocumentStore,
        outputs: impl Iterator<Item = &'a Output>,
    ) -> Result<()> {
        let (end_before, mut flips, mut live) = (self.end(), HashMap::new(), self.live);
        let mut bytes: usize = self.last.changes.iter().map(LoggedChange::size).sum();
        for output in outputs {
            if output.live_change() != 0 {
                flips.entry(output.document.url().to_owned()).or_insert(output.was_live);
                live = live.saturating_add_signed(output.live_change());
            }
            let Some(change) = LoggedChange::of(output) else { continue };
            bytes += change.size();
            self.last.changes.push(change);
            if bytes >= SLOT_BYTES {
                store.set_slot(&self.last)?;
                self.last = Slot { number: self.last.number + 1, changes: Vec::new() };
                bytes = 0;
            }
        }
        if self.end() != end_before && !self.last.changes.is_empty() {
            store.set_slot(&self.last)?;
        }
        if self.end() != end_before || !flips.is_empty() {
            self.write_note(store, flips)?;
        }
        self.live = live;
        Ok(())
    }

    fn write_note(&self, store: &DocumentStore, flips: HashMap<String, bool>) -> Result<()> {
        store.set_note(NOTE, &Note { id: self.id, end: self.end(), live: self.live, flips })
    }
}

fn count_live(store: &DocumentStore) -> Result<u64> {
    let (mut live, mut after) = (0, Some(String::new()));
    while let Some(url) = after {
        let scanned = store.list(&Scan::listing(UrlRange::default().after(url), MAX_LISTING), |_| true)?;
        if live == 0 && scanned.next.is_some() {
            tracing::info!("counting the live pages, which is done only once");
        }
        live += scanned.pages.len() as u64;
        after = scanned.next;
    }
    Ok(live)
}

impl DocumentStore {
    /// Some of the changes from the position `from` up to `end`, and where the next ones start. It is `None` if
    /// the outbox lacks that position, as once newer changes have taken its place.
    #[cfg(any(feature = "files", test))]
    pub(crate) fn changes(&self, mut from: u64, end: u64) -> Result<Option<(Vec<LoggedChange>, u64)>> {
        let mut changes = Vec::new();
        while from < end && changes.len() < CHANGES_AT_ONCE {
            let Some(slot) = self.slot(from / PER_SLOT)? else { return Ok(None) };
            let next = end.min((slot.number + 1) * PER_SLOT);
            changes.extend(
                slot.changes.into_iter().skip((from % PER_SLOT) as usize).take((next - from) as usize),
            );
            from = next;
        }
        Ok((from <= end).then_some((changes, from)))
    }

    fn slot(&self, number: u64) -> Result<Option<Slot>> {
        let Some(bytes) = self.records.get(&layout::slot_key(number % SLOTS))? else { return Ok(None) };
        Ok(Some(record::decode::<Slot>(&bytes)?).filter(|slot| slot.number == number))
    }

    fn set_slot(&self, slot: &Slot) -> Result<()> {
        self.records.put(&layout::slot_key(slot.number % SLOTS), &record::encode(slot)?)
    }
}
