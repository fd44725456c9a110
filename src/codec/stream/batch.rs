//! Frames that are held together, so that several cores can decode them.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::LazyLock;

use crate::codec::{Flaw, Frame};
use crate::support::error::Result;
use crate::support::runtime::spawn_scoped;

const BATCH_BYTES: usize = 3 << 19;
const BATCH_FRAMES: usize = 1200;
/// Less than this is not worth the start of a thread.
const BYTES_PER_THREAD: usize = 128 << 10;

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get));

/// A frame whose bytes are in its batch.
struct Held {
    position: u64,
    bytes: Range<usize>,
    flaw: Option<Flaw>,
}

#[derive(Default)]
pub(super) struct FrameBatch {
    bytes: Vec<u8>,
    frames: Vec<Held>,
}

impl FrameBatch {
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BATCH_BYTES || self.frames.len() >= BATCH_FRAMES
    }

    pub fn push(&mut self, Frame { position, bytes, flaw }: Frame<'_>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.frames.push(Held { position, bytes: start..self.bytes.len(), flaw });
    }

    /// Empties the batch, and returns what `decode` makes of its frames, in their order.
    pub fn decode<T: Send>(&mut self, decode: impl Fn(Frame<'_>) -> Option<T> + Sync) -> Result<Vec<T>> {
        let decode_all = |frames: &[Held]| -> Vec<T> {
            let frame = |held: &Held| Frame {
                position: held.position,
                bytes: &self.bytes[held.bytes.clone()],
                flaw: held.flaw,
            };
            frames.iter().filter_map(|held| decode(frame(held))).collect()
        };
        let threads = (self.bytes.len() / BYTES_PER_THREAD).clamp(1, *CORES);
        let mut parts = self.frames.chunks(self.frames.len().div_ceil(threads).max(1));
        let decoded = std::thread::scope(|scope| {
            let own = parts.next().unwrap_or_default();
            let others = parts.map(|part| spawn_scoped(scope, "decoder", move || decode_all(part)));
            let others: Vec<_> = others.collect::<Result<_>>()?;
            let mut decoded = decode_all(own);
            for other in others {
                decoded.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            Ok(decoded)
        });
        self.frames.clear();
        self.bytes.clear();
        // A very large record is rare, so its room is not kept.
        self.bytes.shrink_to(2 * BATCH_BYTES);
        decoded
    }
}
