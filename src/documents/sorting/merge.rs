//! Sorted runs in one temporary file, and their merge.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use super::run::{Entry, Run};
use crate::documents::Origin;
use crate::model::{Digest, Document, Fetch};
use crate::support::sorted_set::FilePart;

const SMALLEST_BUFFER: usize = 4 << 10;
const LARGEST_BUFFER: usize = 256 << 10;

/// An update, as the merge gives it back.
pub(super) struct Sorted {
    /// Its text is empty if it was sure to be replaced.
    pub update: Document,
    /// Stands for the digest of the text.
    pub digest: Digest,
    pub is_blank: bool,
    pub origin: Origin,
}

pub(super) struct Runs {
    file: BufWriter<File>,
    parts: Vec<Range<u64>>,
}

impl Runs {
    pub fn new(directory: &Path) -> io::Result<Self> {
        let file = tempfile::tempfile_in(directory)?;
        Ok(Self { file: BufWriter::with_capacity(LARGEST_BUFFER, file), parts: Vec::new() })
    }

    /// Leaves `run` empty.
    pub fn write(&mut self, run: &mut Run) -> io::Result<()> {
        run.drain_into(&mut self.file)?;
        let start = self.parts.last().map_or(0, |last| last.end);
        self.parts.push(start..self.file.stream_position()?);
        Ok(())
    }

    /// Starts the merge, whose buffers take about `buffer_bytes` together.
    pub fn merge(self, buffer_bytes: usize) -> io::Result<Merge> {
        let file = Arc::new(self.file.into_inner()?);
        let buffer = (buffer_bytes / self.parts.len().max(1)).clamp(SMALLEST_BUFFER, LARGEST_BUFFER);
        let mut merge = Merge {
            runs: Vec::new(),
            next_urls: BinaryHeap::new(),
            entry: Vec::new(),
            no_text: Digest::of(""),
        };
        for (index, part) in self.parts.into_iter().enumerate() {
            let input = BufReader::with_capacity(buffer, FilePart(file.clone(), part));
            let mut reader = RunReader { input, entry_bytes: 0, text_bytes: 0 };
            merge.next_urls.extend(reader.next_url()?.map(|url| Reverse((url, index))));
            merge.runs.push(reader);
        }
        Ok(merge)
    }
}

/// It stands after the Url of its next update, so that only one text is in memory however many runs there are.
struct RunReader {
    input: BufReader<FilePart>,
    entry_bytes: usize,
    text_bytes: usize,
}

impl RunReader {
    fn next_url(&mut self) -> io::Result<Option<String>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let url_bytes = self.length()?;
        (self.entry_bytes, self.text_bytes) = (self.length()?, self.length()?);
        self.string(url_bytes).map(Some)
    }

    fn length(&mut self) -> io::Result<usize> {
        let mut bytes = [0; size_of::<usize>()];
        self.input.read_exact(&mut bytes).map(|()| usize::from_le_bytes(bytes))
    }

    fn string(&mut self, length: usize) -> io::Result<String> {
        let mut bytes = vec![0; length];
        self.input.read_exact(&mut bytes)?;
        String::from_utf8(bytes).map_err(io::Error::other)
    }
}

/// All updates in the order of their Urls, and those of one Url in the order in which they came.
pub(super) struct Merge {
    runs: Vec<RunReader>,
    /// For each run that has not ended, its next Url and its index.
    next_urls: BinaryHeap<Reverse<(String, usize)>>,
    /// Where each entry is read to.
    entry: Vec<u8>,
    no_text: Digest,
}

impl Merge {
    pub fn next(&mut self) -> io::Result<Option<Sorted>> {
        let Some(mut first) = self.next_urls.peek_mut() else { return Ok(None) };
        let reader = &mut self.runs[first.0.1];
        self.entry.resize(reader.entry_bytes, 0);
        reader.input.read_exact(&mut self.entry)?;
        let (entry, _): (Entry<'_>, _) =
            bincode::serde::decode_from_slice(&self.entry, bincode::config::legacy())
                .map_err(io::Error::other)?;
        let text = reader.string(reader.text_bytes)?;
        let url = match reader.next_url()? {
            Some(next) => std::mem::replace(&mut first.0.0, next),
            None => PeekMut::pop(first).0.0,
        };
        let update = Document {
            pub_date: entry.pub_date,
            meta: entry.meta.into_owned().into(),
            deleted: entry.deleted,
            fetch: if entry.is_sighting { Fetch::Sighting } else { Fetch::Version },
            ..Document::of(url.into(), entry.fetch_time, text.into())
        };
        let digest = entry.fingerprint.map_or(self.no_text, |fingerprint| {
            let mut bytes = [0; 32];
            bytes[..16].copy_from_slice(&fingerprint.to_le_bytes());
            Digest(bytes)
        });
        Ok(Some(Sorted { update, digest, is_blank: entry.is_blank, origin: entry.origin }))
    }
}
