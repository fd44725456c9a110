//! Text files that have one item a line, however they were saved.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytes;

use super::decompress::as_utf8;

/// Lines that end in LF, CR LF or CR.
pub(crate) struct Lines<R> {
    input: BufReader<DecodeReaderBytes<R, Vec<u8>>>,
    longest: usize,
    after_carriage_return: bool,
    /// That of the last line, from 1.
    pub number: u64,
}

impl<R: Read> Lines<R> {
    pub fn new(input: R, longest: usize) -> Self {
        Self { input: BufReader::new(as_utf8(input)), longest, after_carriage_return: false, number: 0 }
    }

    /// The next line without its end. Of a line that is too long it is only a start, which is too long as well.
    pub fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        if std::mem::take(&mut self.after_carriage_return) && self.input.fill_buf()?.starts_with(b"\n") {
            self.input.consume(1);
        }
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        self.number += 1;
        let mut line = Vec::new();
        loop {
            let ready = self.input.fill_buf()?;
            let end = memchr::memchr2(b'\n', b'\r', ready);
            line.extend_from_slice(&ready[..end.unwrap_or(ready.len())]);
            self.after_carriage_return = end.is_some_and(|end| ready[end] == b'\r');
            let taken = end.map_or(ready.len(), |end| end + 1);
            self.input.consume(taken);
            if end.is_some() || taken == 0 || line.len() > self.longest {
                return Ok(Some(line));
            }
        }
    }
}

/// Whether `line` has nothing but white space.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    str::from_utf8(line).is_ok_and(|text| text.trim_start().is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_end_and_encoding_gives_the_same_lines() {
        for end in ["\n", "\r\n", "\r"] {
            let text = format!("\u{feff}a{end}{end} é {end}b");
            let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            for bytes in [text.clone().into_bytes(), text.as_bytes()[3..].to_vec(), wide] {
                let mut lines = Lines::new(&bytes[..], 9);
                let found: Vec<_> = std::iter::from_fn(|| lines.next().unwrap()).collect();
                assert_eq!(found, ["a", "", " é ", "b"].map(str::as_bytes), "{bytes:?}");
            }
        }
    }

    #[test]
    fn an_endless_line_is_cut() {
        assert!(Lines::new(io::repeat(b'x'), 99).next().unwrap().unwrap().len() > 99);
    }
}
