//! sled, made safe to rely on: its durability, its recovery, and values of any size.

mod audit;
pub(crate) mod body;
pub(crate) mod copies;
pub(crate) mod database;
mod durable;
pub(crate) mod recovery;
mod rewrite;
pub(crate) mod segment;
mod syncs_file;
mod usage;
