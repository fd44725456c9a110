//! A set of strings in bounded memory: sorted runs in a temporary file, merged when they are read.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;

/// What a short string costs in the set, beyond its bytes.
const ENTRY_BYTES: usize = 64;
/// Ends each string in the file. It is in no UTF-8 string.
const END: u8 = 0xFF;

pub(crate) struct SortedSet {
    recent: BTreeSet<Box<str>>,
    bytes: usize,
    budget: usize,
    file: File,
    runs: Vec<Range<u64>>,
}

impl SortedSet {
    pub fn new(directory: &Path, budget: usize) -> io::Result<Self> {
        Ok(Self {
            recent: BTreeSet::new(),
            bytes: 0,
            budget,
            file: tempfile::tempfile_in(directory)?,
            runs: Vec::new(),
        })
    }

    pub fn insert(&mut self, text: &str) -> io::Result<()> {
        if self.recent.insert(text.into()) {
            self.bytes += text.len() + ENTRY_BYTES;
        }
        if self.bytes > self.budget { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut writer = BufWriter::new(&self.file);
        let start = writer.stream_position()?;
        for text in std::mem::take(&mut self.recent) {
            writer.write_all(text.as_bytes())?;
            writer.write_all(&[END])?;
        }
        self.runs.push(start..writer.stream_position()?);
        self.bytes = 0;
        Ok(())
    }

    /// Each string once, in byte order.
    pub fn sorted(mut self) -> io::Result<impl Iterator<Item = io::Result<String>>> {
        self.spill()?;
        let file = Arc::new(self.file);
        let runs = self.runs.into_iter().map(|run| BufReader::new(FilePart(file.clone(), run)).split(END));
        // An error sorts first, and so ends the merge at once.
        let merged = runs.kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok());
        let distinct = merged.dedup_by(|a, b| matches!((a, b), (Ok(a), Ok(b)) if a == b));
        Ok(distinct.map(|text| String::from_utf8(text?).map_err(io::Error::other)))
    }
}

/// Reads a range of a file that has other readers.
pub(crate) struct FilePart(pub Arc<File>, pub Range<u64>);

impl Read for FilePart {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.1.end - self.1.start).min(buffer.len() as u64) as usize;
        let read = self.0.read_at(&mut buffer[..wanted], self.1.start)?;
        self.1.start += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_url_comes_back_once_however_many_runs_it_is_in() {
        let mut set = SortedSet::new(&std::env::temp_dir(), 500).unwrap();
        let texts: Vec<String> = (0..300).map(|n| format!("é\n{}", n * 7 % 40)).collect();
        texts.iter().for_each(|text| set.insert(text).unwrap());
        assert!(set.runs.len() > 10);
        assert!(set.sorted().unwrap().map(Result::unwrap).eq(texts.into_iter().collect::<BTreeSet<_>>()));
    }
}
