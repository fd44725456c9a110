//! Named numbers, which the followers of changes keep with the jobs.

use std::collections::BTreeMap;

use super::JobStore;
use crate::support::error::Result;

fn key(name: &str) -> Vec<u8> {
    [b"c", name.as_bytes()].concat()
}

impl JobStore {
    pub fn cursors(&self, prefix: &str) -> Result<BTreeMap<String, u64>> {
        let mut cursors = BTreeMap::new();
        for key in self.journal.after(&key(prefix), None, usize::MAX)? {
            let name = String::from_utf8_lossy(&key[1..]).into_owned();
            cursors.extend(self.get(&key)?.map(|cursor| (name, cursor)));
        }
        Ok(cursors)
    }

    pub fn set_cursor(&mut self, name: &str, cursor: u64, replace: bool) -> Result<()> {
        if replace || self.journal.get(&key(name))?.is_none() { self.set(key(name), &cursor) } else { Ok(()) }
    }
}
