//! Documents as protobuf.

pub(crate) mod extension;
pub(crate) mod message;
pub(crate) mod registry;
