//! Frames that are held together, so that several cores can decode them.

use std::ops::Range;

use rayon::prelude::*;

use crate::codec::{Flaw, Frame};
use crate::support::cores;
use crate::support::error::Result;

const BATCH_BYTES: usize = 1 << 20;
const BATCH_FRAMES: usize = 1200;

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

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Empties the batch, and returns what `decode` makes of its frames, in their order. This thread
    /// runs `meanwhile`.
    pub fn decode<T: Send>(
        &mut self,
        decode: impl Fn(Frame<'_>) -> Option<T> + Sync,
        meanwhile: impl FnOnce(),
    ) -> Result<Vec<T>> {
        let decode = |Held { position, bytes, flaw }: &Held| {
            decode(Frame { position: *position, bytes: &self.bytes[bytes.clone()], flaw: *flaw })
        };
        let mut decoded = Vec::new();
        cores::pool()?.in_place_scope(|scope| {
            scope.spawn(|_| decoded = self.frames.par_iter().filter_map(decode).collect());
            meanwhile();
        });
        self.frames.clear();
        self.bytes.clear();
        // A very large record is rare, so its room is not kept.
        self.bytes.shrink_to(2 * BATCH_BYTES);
        Ok(decoded)
    }
}
