//! The ways in which a command ends that have an exit status of their own.

/// How a command that did not fail ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Done,
    SomeRejected,
    /// This signal stopped it with work left.
    Interrupted(u8),
}

/// An error in how docfold was called.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(pub String);
