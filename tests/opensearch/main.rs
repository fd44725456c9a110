//! Tests on real OpenSearch, which they start: `cargo test --test opensearch`.

#[path = "../support/mod.rs"]
mod support;

mod failures;
mod node;
mod records;
