//! Tests on real Apache Kafka, which they fetch and start: `cargo test --test kafka`.

mod client;
mod peers;
mod pipeline;
mod restore;
#[path = "../support/mod.rs"]
mod support;
mod topics;

mod dead_letters;
mod results;
