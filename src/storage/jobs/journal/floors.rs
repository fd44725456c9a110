//! Remembers where the keys of each index begin.
//!
//! A queue's index loses its keys from the front, and the store keeps those until the next checkpoint.
//! Without a floor, each look at the front would walk over thousands of them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Bound;

/// By prefix, a key that is below every key with that prefix. No prefix may start with another.
#[derive(Default)]
pub(super) struct Floors(RefCell<BTreeMap<Vec<u8>, Vec<u8>>>);

impl Floors {
    pub fn of(&self, prefix: &[u8]) -> Option<Vec<u8>> {
        self.0.borrow().get(prefix).cloned()
    }

    /// `lowest` is the first key with `prefix`. Without its last byte, it is just below itself.
    pub fn raise(&self, prefix: &[u8], lowest: &[u8]) {
        if let Some((_, floor)) = lowest.split_last().filter(|(_, floor)| floor.len() >= prefix.len()) {
            self.0.borrow_mut().insert(prefix.to_vec(), floor.to_vec());
        }
    }

    /// Forgets the floor that would hide the new `key`.
    pub fn admit(&mut self, key: &[u8]) {
        let floors = self.0.get_mut();
        let nearest = floors.range::<[u8], _>((Bound::Unbounded, Bound::Included(key))).next_back();
        if let Some((prefix, floor)) = nearest
            && key <= &floor[..]
        {
            let prefix = prefix.clone();
            floors.remove(&prefix);
        }
    }
}
