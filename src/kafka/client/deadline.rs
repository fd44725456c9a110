//! Deadlines of our own, for librdkafka calls that can ignore theirs.

use std::ops::Deref;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::kafka::{Halt, Step};
use crate::support::runtime::spawn_thread;

/// How long one request may take before it is tried again, or a stop is noticed.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Runs `call` on a thread of its own, and gives up on it after `limit`.
///
/// `send_offsets_to_transaction` needs this: it waits without end for a group coordinator that has
/// left the cluster. A call that is given up keeps its thread and its client until it returns.
pub(crate) fn within<T: Send + 'static>(
    limit: Duration,
    what: &str,
    call: impl FnOnce() -> T + Send + 'static,
) -> Step<T> {
    let (reply, answer) = mpsc::channel();
    spawn_thread("kafka-call", move || {
        let _ = reply.send(call());
    })?;
    answer
        .recv_timeout(limit)
        .map_err(|_| Halt::Retry(format!("cannot {what}: Kafka gave no answer in {limit:?}")))
}

/// A client that is closed on another thread when it is dropped, because closing has no timeout.
pub(crate) struct ClosedAside<T: Send + Sync + 'static>(pub(super) Option<Arc<T>>);

impl<T: Send + Sync + 'static> ClosedAside<T> {
    /// Closes the client, and waits up to `limit` for that.
    pub fn close(mut self, limit: Duration) -> Step<()> {
        let client = self.0.take();
        within(limit, "close a connection", || drop(client))
    }
}

impl<T: Send + Sync + 'static> Deref for ClosedAside<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the client is taken only when this is consumed")
    }
}

impl<T: Send + Sync + 'static> Drop for ClosedAside<T> {
    fn drop(&mut self) {
        if let Some(client) = self.0.take() {
            let _ = spawn_thread("kafka-close", || drop(client));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_never_returns_becomes_a_reason_to_retry() {
        let (_hold, held) = mpsc::channel::<()>();
        let result = within(Duration::from_millis(1), "commit", move || held.recv());
        assert!(matches!(result, Err(Halt::Retry(reason)) if reason.contains("cannot commit")));
    }
}
