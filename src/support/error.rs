//! The library's error, typed by what the caller does next.

/// A result whose error is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The input or a setting is wrong. Correct it: a retry fails the same way.
    #[error("{0}")]
    Invalid(String),
    /// The input is past a size limit, which the message names.
    #[error("{0}")]
    TooLarge(String),
    /// The request contradicts what is stored, as a reused idempotency key does.
    #[error("{0}")]
    Conflict(String),
    /// The backlog or the disk is full. Nothing was stored; retry later.
    #[error("{0}")]
    Overloaded(String),
    /// A part that the call needs cannot serve now, such as an instance that is restoring. Retry soon.
    #[error("{0}")]
    Unavailable(String),
    /// The handle has been closed.
    #[error("docfold is stopping")]
    Stopping,
    /// An earlier staged batch rolled back, and this one with it. Stage both again.
    #[error("an earlier batch was rolled back, and this one with it")]
    RolledBack,
    /// An actor panicked. The call had no effect, and committed state is intact.
    #[error("{0}")]
    Panicked(String),
    /// The storage failed, and the call may or may not have taken effect. An embedded store refuses
    /// every later call until it is reopened.
    #[error("{0}")]
    Storage(String),
    /// A source, a sink or a broker failed.
    #[error("{0}")]
    Adapter(String),
}

impl From<actix::MailboxError> for Error {
    fn from(_: actix::MailboxError) -> Self {
        Self::Stopping
    }
}

impl From<tokio::sync::oneshot::error::RecvError> for Error {
    fn from(_: tokio::sync::oneshot::error::RecvError) -> Self {
        Self::Stopping
    }
}

/// Runs `work`, and returns the message of its panic if it has one.
pub(crate) fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message").to_owned()
    })
}

/// The start of `text`, quoted, with control characters escaped: safe in a log or a terminal.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// The most bytes of a reject's reason that are kept, in a dead letter or for the dashboard.
pub(crate) const MAX_REASON: usize = 512;

pub(crate) fn clipped_reason(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(MAX_REASON)]
}
