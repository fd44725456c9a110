//! Records that are the items of an array inside a larger JSON value, their *envelope*.
//!
//! An envelope may be of any size, so it is followed byte by byte and never held.

use std::io::{self, Read};

use crate::codec::MAX_NESTING;
use crate::support::error::excerpt;

/// No path leads through a longer key.
const LONGEST_KEY: usize = 256;

/// Follows the strings, keys and brackets of a JSON text. It validates nothing.
#[derive(Default)]
struct Outline {
    depth: usize,
    /// For each open bracket up to `MAX_NESTING`, its latest key. That of an array is empty.
    keys: Vec<Vec<u8>>,
    /// The start of the latest string.
    string: Vec<u8>,
    in_string: bool,
    escaped: bool,
}

impl Outline {
    /// Takes the next byte, and says whether it opens an array.
    fn step(&mut self, byte: u8) -> bool {
        let escaped = std::mem::take(&mut self.escaped);
        match (byte, self.in_string) {
            (b'"', true) if !escaped => self.in_string = false,
            (_, true) => {
                self.escaped = byte == b'\\' && !escaped;
                if self.string.len() < LONGEST_KEY {
                    self.string.push(byte);
                }
            }
            (b'"', false) => {
                self.in_string = true;
                self.string.clear();
            }
            (b':', false) => {
                if let Some(key) = self.keys.last_mut() {
                    key.clone_from(&self.string);
                }
            }
            (b'{' | b'[', false) => {
                self.depth += 1;
                self.keys.resize(self.depth.min(MAX_NESTING), Vec::new());
                return byte == b'[';
            }
            (b'}' | b']', false) => {
                self.depth = self.depth.saturating_sub(1);
                self.keys.truncate(self.depth);
            }
            _ => {}
        }
        false
    }

    fn path(&self) -> impl Iterator<Item = &u8> {
        let keys = self.keys.iter().filter(|key| !key.is_empty());
        keys.flat_map(|key| b".".iter().chain(key)).skip(1)
    }

    fn is_at(&self, path: &str) -> bool {
        self.path().map(u8::to_ascii_lowercase).eq(path.bytes().map(|byte| byte.to_ascii_lowercase()))
    }
}

#[cfg(any(feature = "http", feature = "kafka"))]
pub(crate) fn has_array(json: &[u8], path: &str) -> bool {
    let mut outline = Outline::default();
    json.iter().any(|byte| outline.step(*byte) && outline.is_at(path))
}

/// The end of a message about a record with no Url. It names the record's first array of objects, if it has one.
pub(crate) fn advice(json: &[u8]) -> String {
    let mut outline = Outline::default();
    for (at, byte) in json.iter().enumerate() {
        if outline.step(*byte) && outline.depth > 1 && json[at + 1..].trim_ascii_start().starts_with(b"{") {
            let path = String::from_utf8_lossy(&Vec::from_iter(outline.path().copied())).into_owned();
            return format!(
                "; if the records are the items of its array, give --records {}",
                path.escape_debug()
            );
        }
    }
    String::new()
}

/// A stream of envelopes with all but their arrays at one path blanked out. Lines keep their numbers.
pub(crate) struct Unwrapped<R> {
    input: R,
    path: String,
    outline: Outline,
    /// While the array is open, the depth outside it.
    array_depth: Option<usize>,
    /// Whether the present envelope has had the array.
    has_array: bool,
    /// It is reported once the bytes before it have been given out.
    failure: Option<String>,
}

impl<R> Unwrapped<R> {
    pub fn new(input: R, path: &str) -> Self {
        let (path, outline) = (path.to_owned(), Outline::default());
        Self { input, path, outline, array_depth: None, has_array: false, failure: None }
    }

    /// What stands for the next byte, or `None` if the input is not as expected.
    fn translate(&mut self, byte: u8) -> Option<u8> {
        let depth = self.outline.depth;
        let opens_array = self.outline.step(byte);
        if let Some(outside) = self.array_depth {
            self.array_depth = Some(outside).filter(|_| self.outline.depth > outside);
            return Some(byte);
        }
        if opens_array && self.outline.is_at(&self.path) {
            (self.array_depth, self.has_array) = (Some(depth), true);
            return Some(byte);
        }
        let is_as_expected = match (depth, self.outline.depth) {
            (0, 0) => byte.is_ascii_whitespace() || "\u{feff},".as_bytes().contains(&byte),
            (_, 0) => std::mem::take(&mut self.has_array),
            (_, depth) => depth <= MAX_NESTING,
        };
        is_as_expected.then_some(if matches!(byte, b'\n' | b'\r') { byte } else { b' ' })
    }
}

impl<R: Read> Read for Unwrapped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = if self.failure.is_some() { 0 } else { self.input.read(buffer)? };
        if length == 0 && self.outline.depth > 0 && self.array_depth.is_none() {
            self.failure.get_or_insert("it is cut short".into());
        }
        for (at, byte) in buffer[..length].iter_mut().enumerate() {
            let Some(translated) = self.translate(*byte) else {
                self.failure =
                    Some(format!("what follows has no array at {} (--records)", excerpt(&self.path)));
                length = at;
                break;
            };
            *byte = translated;
        }
        match &self.failure {
            Some(reason) if length == 0 => Err(io::Error::new(io::ErrorKind::InvalidData, reason.as_str())),
            _ => Ok(length),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unwrapped(json: &str, path: &str) -> io::Result<String> {
        let text = io::read_to_string(Unwrapped::new(json.as_bytes(), path))?;
        Ok(text.replace(' ', ""))
    }

    #[test]
    fn only_the_arrays_at_the_path_are_left_on_their_lines() {
        let page =
            r#"{"x":"\"hits\":[","other":{"hits":[1]},"Hits":{"n":1,"hits":[{"hits":["]"]}]},"z":[2]}"#;
        let items = r#"[{"hits":["]"]}]"#;
        assert_eq!(unwrapped(&format!("{page}\n{page}"), "hits.hits").unwrap(), format!("{items}\n{items}"));
        assert_eq!(unwrapped(&format!("[{page},{page}]"), "hits.hits").unwrap(), items.repeat(2));
    }

    #[test]
    fn input_without_the_array_is_an_error_and_never_an_empty_one() {
        for json in [r#"{"data":[]}{"items":[{}]}"#, r#"{"data":null}"#, "url,text", &"[".repeat(999)] {
            assert!(unwrapped(json, "data").unwrap_err().to_string().contains("no array at"), "{json}");
        }
        assert!(unwrapped(r#"{"data":[],"next":"#, "data").unwrap_err().to_string().contains("cut short"));
    }

    #[test]
    fn the_advice_names_the_first_array_of_objects_even_in_a_record_that_is_cut() {
        assert!(advice(br#"{"tags":["a"],"hits":{"hits":[ {"url":"#).ends_with("--records hits.hits"));
        assert_eq!(advice(br#"{"tags":["a"]}"#), "");
    }
}
