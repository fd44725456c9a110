//! The driver's errors as ours.

use tokio_postgres::error::SqlState;

use crate::support::error::Error;

/// The innermost cause, which says the most.
pub(super) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    // A server's error goes on, over further lines, to quote the rows that it is about.
    cause.to_string().lines().next().unwrap_or_default().to_owned()
}

pub(super) fn failed(error: impl std::error::Error + 'static) -> Error {
    failed_because(&describe(&error))
}

/// The server has rolled back a transaction that loses a deadlock, so that one can be tried again.
pub(super) fn statement_failed(error: tokio_postgres::Error) -> Error {
    match error.code() {
        Some(&SqlState::T_R_DEADLOCK_DETECTED) => {
            Error::Unavailable("the jobs database had a deadlock".into())
        }
        _ => failed(error),
    }
}

pub(super) fn failed_because(reason: &str) -> Error {
    Error::Storage(format!("the jobs database failed: {reason}"))
}

/// No reason may quote the URL, which can hold a password.
pub(super) fn invalid_url(reason: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("the jobs database's URL: {reason}"))
}
