//! Threads for short work that divides evenly, such as the decoding of many records.
//!
//! They are not rayon's global ones, which an application may keep busy for long.

use std::num::NonZeroUsize;
use std::sync::OnceLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::error::{Error, Result};

/// What feeds them has one thread, and could not keep more of them busy.
const MOST_THREADS: usize = 8;

/// The threads start at the first call.
pub(crate) fn pool() -> Result<&'static ThreadPool> {
    static POOL: OnceLock<ThreadPool> = OnceLock::new();
    if let Some(pool) = POOL.get() {
        return Ok(pool);
    }
    let threads = std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_THREADS);
    let pool = ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "decoder".into()).build();
    let pool =
        pool.map_err(|error| Error::Unavailable(format!("cannot start the decoder threads: {error}")))?;
    Ok(POOL.get_or_init(|| pool))
}

/// Maps `items` in their order. It uses the pool if that is `worthwhile`, and if the pool has its threads.
pub(crate) fn map<T: Sync, U: Send>(items: &[T], worthwhile: bool, work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    match worthwhile.then(pool) {
        Some(Ok(pool)) => pool.install(|| items.par_iter().map(&work).collect()),
        _ => items.iter().map(work).collect(),
    }
}
