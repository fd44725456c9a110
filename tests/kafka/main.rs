//! Tests on real Apache Kafka, which they fetch and start: `cargo test --test kafka`.

#[path = "../support/mod.rs"]
mod support;

mod continuity;
mod crashes;
mod daemon;
mod dead_letters;
mod fleet;
mod format;
mod index;
mod input;
mod instances;
mod managed;
mod oidc;
mod pages;
mod records;
mod restore;
mod results;
mod setup;
mod stalls;
mod standby;
