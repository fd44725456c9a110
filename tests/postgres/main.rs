//! Tests on real PostgreSQL, which they start: `cargo test --test postgres`.

#[path = "../support/mod.rs"]
mod support;

mod batches;
mod deployments;
mod failures;
mod in_step;
mod nodes;
mod one_node;
mod setup;
mod upgrade;
