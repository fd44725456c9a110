//! `docfold serve` and `docfold check`.

pub(crate) mod lifecycle;
pub(crate) mod serve;
pub(crate) mod server;
