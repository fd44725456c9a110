//! sled, made safe to rely on: its durability, its recovery, and values of any size.

mod audit;
pub(super) mod body;
pub(super) mod database;
mod durable;
pub(super) mod recovery;
pub(super) mod segment;
mod syncs_file;
