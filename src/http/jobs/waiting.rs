//! Requests that wait for a job: how many there may be, and noticing a client that has left.

use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use actix_web::HttpRequest;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;

use crate::support::error::{Error, Result};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

/// How many files and sockets this process may have open.
pub(crate) fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20) as usize
}

/// The socket of a connection, which a server puts into that connection's data.
///
/// actix-web keeps a handler running when its client has closed the connection. That is what lets a
/// write finish, and it would let a wait hold the descriptor for minutes.
pub(crate) struct ClientSocket(RawFd);

impl ClientSocket {
    #[cfg_attr(not(feature = "cli"), allow(dead_code))]
    pub fn of(socket: &impl AsRawFd) -> Self {
        Self(socket.as_raw_fd())
    }

    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    fn is_closed(&self) -> bool {
        let mut watched = libc::pollfd { fd: self.0, events: libc::POLLRDHUP, revents: 0 };
        // SAFETY: it is given one valid entry, and takes any number for a descriptor.
        unsafe { libc::poll(&mut watched, 1, 0) > 0 }
    }

    #[cfg(not(target_os = "linux"))]
    fn is_closed(&self) -> bool {
        false
    }
}

/// Lets waiting requests have half of the descriptors, so that others still get a connection.
pub(crate) struct Waiters {
    places: Semaphore,
    limit: usize,
}

impl Waiters {
    pub fn new() -> Self {
        let limit = descriptor_limit() / 2;
        Self { places: Semaphore::new(limit), limit }
    }

    /// The outcome of `event`, or `None` once `limit` has passed or the client has left.
    pub async fn wait<T>(
        &self,
        request: &HttpRequest,
        limit: Duration,
        event: impl Future<Output = T>,
    ) -> Result<Option<T>> {
        let _place = self.places.try_acquire().map_err(|_| {
            Error::Overloaded(format!(
                "{} requests are waiting, which is half of the limit on open files",
                self.limit
            ))
        })?;
        Ok(tokio::select! {
            outcome = event => Some(outcome),
            () = tokio::time::sleep(limit) => None,
            () = departure(request) => None,
        })
    }
}

async fn departure(request: &HttpRequest) {
    let Some(socket) = request.conn_data::<ClientSocket>() else { return std::future::pending().await };
    loop {
        tokio::time::sleep(LOOK_INTERVAL).await;
        if socket.is_closed() {
            return;
        }
    }
}
