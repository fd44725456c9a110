//! Documents as protobuf.

pub(crate) mod extension;
pub(crate) mod message;
pub(crate) mod registry;

/// The field numbers that are left to users.
pub(crate) const USER_NUMBERS: std::ops::RangeInclusive<u32> = 6..=99;
