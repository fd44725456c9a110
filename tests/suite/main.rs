//! Tests of the library and the binary that need no other service.

mod cli;
mod codec;
mod documents;
mod http;
mod jobs;
mod service;
mod storage;
#[path = "../support/mod.rs"]
mod support;

#[path = "../../src/support/probe.rs"]
mod probe;
