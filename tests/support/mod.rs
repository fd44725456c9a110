//! What the test binaries share. Each uses only a part.
#![allow(dead_code)]

pub mod daemon;
pub mod deployment;
pub mod format;
pub mod index;
pub mod jobs;
pub mod kafka;
pub mod lives;
pub mod load;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod service;
pub mod small_disk;
pub mod updates;
pub mod web;

use std::time::{Duration, Instant};

/// Long enough that only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// What each release stored, for every later one to read.
pub fn fixture(path: &str) -> String {
    format!("{}/tests/fixtures/{path}", env!("CARGO_MANIFEST_DIR"))
}

/// Text that does not compress.
pub fn noise(bytes: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect()
}

/// Polls for a state of another process that sends no event.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Loopback ports that were free a moment ago. They lie below those that the system hands to
/// clients, so that a server can leave one and come back to it.
pub fn free_ports<const N: usize>() -> [u16; N] {
    let bind = || std::net::TcpListener::bind(("127.0.0.1", fastrand::u16(15_000..30_000))).ok();
    let listeners = [(); N].map(|()| eventually("a port is free", bind));
    listeners.map(|listener| listener.local_addr().unwrap().port())
}
