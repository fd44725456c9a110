//! Splits a JSON stream into records: JSON Lines, arrays and pretty-printed objects alike.
//!
//! It follows strings and brackets only, and leaves validation to the decoder. What matters here is
//! that a broken record ends where the next one starts, and that none is held beyond the limit.

use std::io::{self, Read};

use crate::codec::{Flaw, Frame, KEPT_OF_FLAWED, MAX_NESTING};

const READ_SIZE: usize = 128 << 10;
const BOM: &[u8] = "\u{feff}".as_bytes();

/// How far a scan has come through one record.
#[derive(Default)]
struct Scan {
    /// The column in which the record starts.
    column: usize,
    /// Whether it is an object, or an element of an array. Anything else ends with its line.
    structured: bool,
    depth: usize,
    /// One bit for each open bracket, innermost lowest: set for an array.
    arrays: u128,
    in_string: bool,
    escaped: bool,
    /// The last byte outside strings that is not white space.
    last: u8,
    /// The column, while only white space has come on a later line.
    indent: Option<usize>,
    multiline: bool,
    /// Its brackets cannot be trusted, so it ends before the next line that could start a record.
    broken: bool,
    /// Where the first such line is, in case the record turns out to be broken.
    next_record: Option<usize>,
}

impl Scan {
    /// Scans `bytes` from `at`, and returns the record's length if it ends in them.
    fn advance(&mut self, bytes: &[u8], at: &mut usize, in_array: bool) -> Option<usize> {
        while *at < bytes.len() {
            if self.in_string && !self.escaped {
                let Some(skip) = memchr::memchr3(b'"', b'\n', b'\r', &bytes[*at..]) else {
                    self.escaped = odd_backslashes(&bytes[std::mem::replace(at, bytes.len())..]);
                    return None;
                };
                self.escaped = odd_backslashes(&bytes[*at..*at + skip]);
                *at += skip;
            }
            if let Some(end) = self.step(bytes[*at], *at, in_array) {
                return Some(end);
            }
            *at += 1;
            if self.depth == MAX_NESTING + 1 && !self.in_string {
                return None;
            }
        }
        None
    }

    fn step(&mut self, byte: u8, at: usize, in_array: bool) -> Option<usize> {
        let escaped = std::mem::take(&mut self.escaped);
        match byte {
            b'\n' | b'\r' => return self.end_line(at),
            _ if self.in_string => self.in_string = byte != b'"' || escaped,
            b' ' | b'\t' => self.indent = self.indent.map(|column| column + 1),
            _ => return self.token(byte, at, in_array),
        }
        None
    }

    fn end_line(&mut self, at: usize) -> Option<usize> {
        self.broken |= std::mem::take(&mut self.in_string) || self.depth > MAX_NESTING;
        self.indent = Some(0);
        let single_line = !self.structured || self.depth == 0 || (self.broken && !self.multiline);
        self.next_record.filter(|_| self.broken).or(single_line.then_some(at))
    }

    fn token(&mut self, byte: u8, at: usize, in_array: bool) -> Option<usize> {
        let wants_value = matches!(self.last, b':' | b'[') || (self.last == b',' && self.arrays & 1 == 1);
        let indent = self.indent.take();
        if indent.is_some_and(|column| column <= self.column) {
            if byte == b'{' {
                self.next_record.get_or_insert(at);
            }
            let continues = !self.broken && (wants_value || matches!(byte, b'"' | b'}' | b']' | b','));
            if !continues && (byte == b'{' || !self.multiline || self.next_record.is_some()) {
                return self.next_record.or(Some(at));
            }
            if self.broken && byte == b'}' {
                return Some(at + 1);
            }
        }
        // A line that may be the next record says nothing of how this one is laid out.
        self.multiline |= indent.is_some() && self.next_record.is_none();
        self.last = byte;
        match byte {
            _ if !self.structured || self.broken => {}
            b'"' => self.in_string = true,
            b',' | b']' if self.depth == 0 && in_array => return Some(at),
            b'{' | b'[' => {
                (self.depth, self.arrays) = (self.depth + 1, self.arrays << 1 | u128::from(byte == b'['))
            }
            b'}' | b']' if self.depth <= 1 => return Some(at + 1),
            b'}' | b']' => (self.depth, self.arrays) = (self.depth - 1, self.arrays >> 1),
            _ => {}
        }
        None
    }
}

fn odd_backslashes(bytes: &[u8]) -> bool {
    bytes.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1
}

pub(crate) struct JsonFrames<R> {
    input: R,
    limit: usize,
    buffer: Vec<u8>,
    /// The unconsumed bytes are `buffer[start..end]`.
    start: usize,
    end: usize,
    line: u64,
    column: usize,
    after_carriage_return: bool,
    in_array: bool,
    /// The scan of a refused record, whose rest is still to be passed over.
    skipping: Option<Scan>,
}

impl<R: Read> JsonFrames<R> {
    pub fn new(input: R, limit: usize) -> Self {
        let (buffer, start, end, line, column) = (Vec::new(), 0, 0, 1, 0);
        Self {
            input,
            limit,
            buffer,
            start,
            end,
            line,
            column,
            after_carriage_return: false,
            in_array: false,
            skipping: None,
        }
    }

    pub fn next(&mut self) -> io::Result<Option<Frame<'_>>> {
        if let Some(scan) = self.skipping.take() {
            self.skip(scan)?;
        }
        let Some(first) = self.pass_separators()? else {
            // An array that never closes is what a download that was cut short looks like.
            let unclosed = std::mem::take(&mut self.in_array);
            return Ok(unclosed.then_some(Frame {
                position: self.line,
                bytes: &[],
                flaw: Some(Flaw::CutShort),
            }));
        };
        if first == b'[' && self.in_array && self.opens_array()? {
            self.consume(1);
            return Ok(Some(Frame { position: self.line, bytes: &[], flaw: Some(Flaw::Unclosed) }));
        }
        let mut scan =
            Scan { column: self.column, structured: first == b'{' || self.in_array, ..Scan::default() };
        let mut at = 0;
        let (length, flaw) = loop {
            match scan.advance(&self.buffer[self.start..self.end], &mut at, self.in_array) {
                Some(length) => break (length, (length > self.limit).then_some(Flaw::TooLarge)),
                None if scan.depth > MAX_NESTING || at > self.limit => match scan.next_record {
                    Some(length) => break (length, None),
                    None => {
                        let flaw = if scan.depth > MAX_NESTING { Flaw::TooDeep } else { Flaw::TooLarge };
                        self.skipping = Some(scan);
                        break (at, Some(flaw));
                    }
                },
                None if self.fill()? => {}
                None => {
                    self.in_array &= scan.next_record.is_some();
                    break (scan.next_record.unwrap_or(at), None);
                }
            }
        };
        let (position, start) = (self.line, self.start);
        self.consume(length);
        let kept = if flaw.is_some() { length.min(KEPT_OF_FLAWED) } else { length };
        Ok(Some(Frame { position, bytes: self.buffer[start..start + kept].trim_ascii_end(), flaw }))
    }

    fn skip(&mut self, mut scan: Scan) -> io::Result<()> {
        while self.start < self.end || self.fill()? {
            let mut at = 0;
            let length = scan.advance(&self.buffer[self.start..self.end], &mut at, self.in_array);
            let length = length.or(scan.next_record);
            self.consume(length.unwrap_or(at));
            if length.is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Consumes what stands between records, and returns the next record's first byte.
    fn pass_separators(&mut self) -> io::Result<Option<u8>> {
        while let Some(byte) = self.peek(0)? {
            match byte {
                b' ' | b'\t' | b'\n' | b'\r' | b',' => {}
                b']' if self.in_array => self.in_array = false,
                b'[' if !self.in_array && self.opens_array()? => self.in_array = true,
                0xEF if self.peek(1)? == Some(BOM[1]) && self.peek(2)? == Some(BOM[2]) => {
                    self.start += BOM.len();
                    continue;
                }
                _ => return Ok(Some(byte)),
            }
            self.consume(1);
        }
        Ok(None)
    }

    /// Tells an array of records from a broken line such as `[INFO] done`.
    fn opens_array(&mut self) -> io::Result<bool> {
        for offset in 1..READ_SIZE {
            match self.peek(offset)? {
                Some(b' ' | b'\t') => {}
                next => return Ok(matches!(next, Some(b'{' | b']' | b'\n' | b'\r'))),
            }
        }
        Ok(false)
    }

    fn peek(&mut self, offset: usize) -> io::Result<Option<u8>> {
        while self.start + offset >= self.end {
            if !self.fill()? {
                return Ok(None);
            }
        }
        Ok(Some(self.buffer[self.start + offset]))
    }

    fn consume(&mut self, length: usize) {
        let bytes = &self.buffer[self.start..self.start + length];
        self.column += length;
        for at in memchr::memchr2_iter(b'\n', b'\r', bytes) {
            let after_return = at.checked_sub(1).map_or(self.after_carriage_return, |at| bytes[at] == b'\r');
            self.line += u64::from(bytes[at] == b'\r' || !after_return);
            self.column = length - at - 1;
        }
        self.after_carriage_return = bytes.last() == Some(&b'\r');
        self.start += length;
    }

    /// Reads once, so that a pause in the input holds back no complete record.
    fn fill(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.buffer.len() < self.end + READ_SIZE {
            self.buffer.resize(self.end + READ_SIZE, 0);
        }
        loop {
            match self.input.read(&mut self.buffer[self.end..self.end + READ_SIZE]) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                read => {
                    let read = read?;
                    self.end += read;
                    return Ok(read > 0);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Trickle<'a>(&'a [u8]);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }

    fn collect(mut frames: JsonFrames<impl Read>) -> Vec<String> {
        let mut found = Vec::new();
        while let Some(Frame { position, bytes, flaw }) = frames.next().unwrap() {
            let text = flaw.map_or_else(|| String::from_utf8_lossy(bytes).into(), |flaw| format!("{flaw:?}"));
            found.push(format!("{position} {text}"));
        }
        found
    }

    /// The records of `input`, which must not depend on how reads divide it.
    fn split(input: &str) -> Vec<String> {
        let found = collect(JsonFrames::new(input.as_bytes(), 300));
        assert_eq!(found, collect(JsonFrames::new(Trickle(input.as_bytes()), 300)));
        found
    }

    #[test]
    fn every_layout_gives_the_same_records() {
        assert_eq!(
            split("\u{feff}{}\r\n\r\n{\"a\":\"}\\\"\\\\\"}\r{}"),
            ["1 {}", "3 {\"a\":\"}\\\"\\\\\"}", "4 {}"]
        );
        assert_eq!(split("[{\"a\":[1]}, null,{}] []"), ["1 {\"a\":[1]}", "1 null", "1 {}"]);
        assert_eq!(split("[\n {\n  \"a\": 1\n },\n {}\n]\n"), ["2 {\n  \"a\": 1\n }", "5 {}"]);
        assert_eq!(split("{\n\"a\": [\n{}\n]\n}{}"), ["1 {\n\"a\": [\n{}\n]\n}", "5 {}"]);
    }

    #[test]
    fn a_line_cut_anywhere_costs_no_other_line() {
        let line = r#"{"a":"b\"", "c":[1,{"d":2},3],"e":{"f":null}}"#;
        for cut in 1..line.len() {
            let broken = line[..cut].trim_end();
            for after in [1, 2] {
                let found = split(&format!("{{}}\n{broken}\n{}", "{\"x\":1}\n".repeat(after)));
                assert_eq!(found[..3], ["1 {}".to_owned(), format!("2 {broken}"), "3 {\"x\":1}".to_owned()]);
                assert_eq!(found.len(), 2 + after);
            }
        }
    }

    #[test]
    fn each_broken_line_is_a_record_of_its_own() {
        assert_eq!(
            split("[INFO] \"x\n{\"a\":1,\nnonsense\n{}"),
            ["1 [INFO] \"x", "2 {\"a\":1,", "3 nonsense", "4 {}"]
        );
    }

    #[test]
    fn a_broken_pretty_record_is_one_record() {
        assert_eq!(split("{\n \"a\": \"x\n \"b\": 1\n}\n{}"), ["1 {\n \"a\": \"x\n \"b\": 1\n}", "5 {}"]);
        assert_eq!(split("[\n {\n  \"a\": 1,\n {}\n]"), ["2 {\n  \"a\": 1,", "4 {}"]);
    }

    #[test]
    fn an_array_that_never_closes_is_reported() {
        assert_eq!(split("[{},\n{}"), ["1 {}", "2 {}", "2 CutShort"]);
        assert_eq!(split("[{},\n{}[\n{}]"), ["1 {}", "2 {}", "2 Unclosed", "3 {}"]);
    }

    #[test]
    fn what_is_past_a_limit_is_skipped() {
        let long = "x".repeat(999);
        assert_eq!(
            split(&format!("{{\"a\":\"{long}\"}}\n{long}\n{{}}")),
            ["1 TooLarge", "2 TooLarge", "3 {}"]
        );
        assert_eq!(split(&format!("[{{\"a\":\"{long}\"}},{{}}]")), ["1 TooLarge", "1 {}"]);
        assert_eq!(split(&format!("{{\"a\":{}\n{{}}", "[".repeat(999))), ["1 TooDeep", "2 {}"]);
    }

    #[test]
    fn an_endless_line_is_refused_at_the_limit() {
        let mut frames = JsonFrames::new((&b"{\"a\":\""[..]).chain(io::repeat(b'x')), 1 << 20);
        assert_eq!(frames.next().unwrap().unwrap().flaw, Some(Flaw::TooLarge));
        assert!(frames.buffer.len() < 2 << 20);
    }
}
