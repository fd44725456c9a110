//! The HTTP API.

pub(crate) mod access;
pub(crate) mod queries;
mod routes;
pub(crate) mod slow_clients;
