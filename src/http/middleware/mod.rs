//! What all routes share: access, queries, bounds on bodies and answers, and errors.

pub(crate) mod body;
pub(crate) mod guard;
pub(crate) mod problem;
pub(crate) mod query;
pub(crate) mod response;
pub(crate) mod tokens;
