//! Connections: the URL, TLS and the pool.

pub(crate) mod connection;
pub(crate) mod connector;
pub(crate) mod tls;
pub(crate) mod url;
