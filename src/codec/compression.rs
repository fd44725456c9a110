//! Drives gzip and zstd so that damage costs nothing that lies before it.
//!
//! The libraries' own readers drop what they have decoded in the call that meets the damage.

use std::io::{self, BufRead, Read};

use zstd::stream::raw::Operation;

/// What one call of a library did.
pub(super) struct Progress {
    consumed: usize,
    produced: usize,
    /// Whether the input may end here.
    is_whole: bool,
    /// What it met after that.
    failure: Option<String>,
}

pub(super) trait Compression {
    const NAME: &str;

    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Progress;
}

pub(super) struct Gzip(flate2::Decompress);

impl Gzip {
    pub fn new() -> Self {
        const WINDOW_BITS: u8 = 15;
        Self(flate2::Decompress::new_gzip(WINDOW_BITS))
    }
}

impl Compression for Gzip {
    const NAME: &str = "gzip";

    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Progress {
        let (read, written) = (self.0.total_in(), self.0.total_out());
        let status = self.0.decompress(input, output, flate2::FlushDecompress::None);
        let progress = Progress {
            consumed: (self.0.total_in() - read) as usize,
            produced: (self.0.total_out() - written) as usize,
            is_whole: matches!(status, Ok(flate2::Status::StreamEnd)),
            failure: status.err().map(|error| format!("is damaged: {error}")),
        };
        if progress.is_whole {
            // Another member may follow.
            *self = Self::new();
        }
        progress
    }
}

pub(super) struct Zstd(zstd::stream::raw::Decoder<'static>);

impl Zstd {
    pub fn new() -> io::Result<Self> {
        zstd::stream::raw::Decoder::new().map(Self)
    }
}

impl Compression for Zstd {
    const NAME: &str = "zstd";

    /// zstd does not say what it wrote in a call that fails. So it gets either input or room, and never both.
    fn run(&mut self, input: &[u8], output: &mut [u8]) -> Progress {
        let status = if input.is_empty() {
            self.0.run_on_buffers(&[], output)
        } else {
            self.0.run_on_buffers(input, &mut [])
        };
        let failure = match status {
            Ok(status) => {
                let (consumed, produced) = (status.bytes_read, status.bytes_written);
                return Progress { consumed, produced, is_whole: status.remaining == 0, failure: None };
            }
            Err(error) if error.to_string().contains("too much memory") => {
                "has a window over the limit of 128 MiB; pipe it through `zstd -dc --long=31`".to_owned()
            }
            Err(error) => format!("is damaged: {error}"),
        };
        Progress { consumed: 0, produced: 0, is_whole: false, failure: Some(failure) }
    }
}

pub(super) struct Decompressed<R, C> {
    input: R,
    compression: C,
    /// Whether the library may hold output for which it needs no more input.
    has_pending: bool,
    is_whole: bool,
    failure: Option<String>,
}

impl<R, C> Decompressed<R, C> {
    pub fn new(input: R, compression: C) -> Self {
        Self { input, compression, has_pending: false, is_whole: false, failure: None }
    }
}

impl<R: BufRead, C: Compression> Read for Decompressed<R, C> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() {
            if let Some(failure) = &self.failure {
                return Err(io::Error::other(format!("the {} stream {failure}", C::NAME)));
            }
            let input = if self.has_pending { &[] } else { self.input.fill_buf()? };
            if input.is_empty() && !self.has_pending {
                if self.is_whole {
                    break;
                }
                self.failure = Some("is truncated".into());
                continue;
            }
            let was_fed = !input.is_empty();
            let Progress { consumed, produced, is_whole, failure } = self.compression.run(input, buffer);
            self.input.consume(consumed);
            self.has_pending = !is_whole && (was_fed || produced > 0);
            (self.is_whole, self.failure) = (is_whole || (self.is_whole && !was_fed), failure);
            if produced > 0 {
                return Ok(produced);
            }
        }
        Ok(0)
    }
}
