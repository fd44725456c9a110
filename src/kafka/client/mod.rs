//! librdkafka: its settings, sign-in, and deadlines for its calls.

mod connection;
mod deadline;
pub(crate) mod ffi;
mod logging;
mod oidc;
mod probe;
mod sending;

pub(crate) use self::connection::{Connection, Kind, cap_batches, create, is_passing};
pub(crate) use self::deadline::{ClosedAside, REQUEST_TIMEOUT, within};
pub(crate) use self::ffi::Permission;
pub(crate) use self::logging::Logging;
pub(crate) use self::probe::{Offsets, Probe, extents, offsets, partition_list};
pub(crate) use self::sending::{LastingProducer, Place, SharedProducer, is_too_large, send};
