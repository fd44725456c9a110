//! Connections and sign-in.

pub(crate) mod managed;
pub(crate) mod network;
pub(crate) mod oidc;
pub(crate) mod setup;
