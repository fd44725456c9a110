//! What a check reports.

/// One line of a check's report.
pub(crate) enum Finding {
    Fine(String),
    /// docfold runs, and may lose records or refuse some.
    Risk(String),
    /// docfold does not run.
    Failure(String),
}
