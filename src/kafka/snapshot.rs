//! State that has one owner, and that other threads read in snapshots.

use std::sync::Arc;

use tokio::sync::watch;

/// The owner's side. A snapshot holds no lock, so no reader can hold the owner up.
#[derive(Default)]
pub(crate) struct Owned<T>(watch::Sender<Arc<T>>);

pub(crate) struct Published<T>(watch::Receiver<Arc<T>>);

impl<T: Clone> Owned<T> {
    /// Readers see all of `change`, or none of it.
    pub fn update(&self, change: impl FnOnce(&mut T)) {
        self.0.send_modify(|state| change(Arc::make_mut(state)));
    }

    pub fn snapshot(&self) -> Arc<T> {
        self.0.borrow().clone()
    }

    pub fn publish(&self) -> Published<T> {
        Published(self.0.subscribe())
    }
}

impl<T> Published<T> {
    /// It wakes at each later update.
    pub fn watch(&self) -> watch::Receiver<Arc<T>> {
        let mut updates = self.0.clone();
        updates.mark_unchanged();
        updates
    }
    pub fn snapshot(&self) -> Arc<T> {
        self.0.borrow().clone()
    }
}
