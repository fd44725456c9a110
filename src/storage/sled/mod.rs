//! sled, made safe to rely on: its durability, its recovery, and values of any size.

pub(super) mod audit;
pub(super) mod body;
pub(super) mod database;
mod durable;
mod recovery;
mod syncs_file;
