//! What must hold for any input file.

use std::io::{self, Cursor, Read};

use super::{Decoder, FirstFetchTime, Format, Reader, TimeUnit, decode_job, whole_records};
use crate::model::{Document, Limits};

/// Gives at most so many bytes a read, as a pipe might.
struct Trickle(Cursor<Vec<u8>>, usize);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.1.min(buffer.len());
        self.0.read(&mut buffer[..wanted])
    }
}

/// The documents, and the positions of the rejects.
fn read(bytes: &[u8], decoder: &Decoder, step: usize) -> Vec<Result<Document, u64>> {
    let reader = Reader::new("input".into(), Trickle(Cursor::new(bytes.to_vec()), step), decoder.clone());
    let records = reader.into_iter().flat_map(|mut reader| std::iter::from_fn(move || reader.next().ok()?));
    records.take(10_000).map(|record| record.map_err(|reject| reject.position)).collect()
}

/// What is read does not depend on how the bytes arrive, and is written so that it reads back.
pub(crate) fn check(bytes: &[u8]) {
    let _ = (decode_job(bytes), whole_records(bytes));
    for format in [Format::Json, Format::Protobuf] {
        let exact = Decoder::new(format).first_fetch_time(FirstFetchTime::Exact).time_unit(TimeUnit::Seconds);
        let _ = exact.decode(bytes);
        let _ = Decoder::new(format).extended_fields(true).keep_fields("x=6".parse()).decode(bytes);
        let records = read(bytes, &exact, usize::MAX);
        // A damaged compressed stream yields more or less before it fails.
        if !matches!(bytes, [0x1F, 0x8B, ..] | [0x28 | 0x50..=0x5F, 0xB5 | 0x2A, ..]) {
            assert_eq!(records, read(bytes, &exact, 3));
        }
        for document in records.into_iter().flatten() {
            let mut encoded = Vec::new();
            format.encode(&document, &mut encoded);
            assert_eq!(exact.decode(&encoded), Ok(document));
        }
        let narrow = Decoder::new(format).limits(Limits::default().record_bytes(40));
        assert!(read(bytes, &narrow, 7).iter().flatten().all(|document| document.size() <= 40));
    }
}

pub(crate) fn samples() -> Vec<Vec<u8>> {
    let line =
        r#"{"Url":"u\u00e9\\","fetch_time":"1.7e1","PubDate":"2024-05-01T12:00:00Z","Text":null,"x":[{}]}"#;
    let pretty = "\u{feff}[\r\n  {\n    \"url\": \"u\",\n    \"FetchTime\": 2\n  },\n  {\"Url\":\"v\",\"FetchTime\":3}\n]";
    let state = r#"{"Url":"u","FetchTime":2,"Meta":{"a":[1]},"Deleted":true,"Generation":1,"Blocked":false}"#;
    let job = r#"{"id":"01900000-0000-7000-8000-000000000000","labels":{"a":"b"},"payload_base64":"aGk="}"#;
    let (document, mut framed, mut registered) =
        (Document::new("u", 7, "text").with_meta("a", "b"), Vec::new(), vec![0; 6]);
    (0..2).for_each(|_| Format::Protobuf.encode_framed(&document, &mut framed));
    Format::Protobuf.encode(&document, &mut registered);
    let wide = pretty.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let packed = zstd::encode_all(line.as_bytes(), 1).unwrap_or_default();
    let deep = format!("{{\"x\":{}\n{line}", "[".repeat(127));
    vec![
        format!("{line}\n{line}").into(),
        pretty.into(),
        state.into(),
        job.into(),
        deep.into(),
        framed,
        registered,
        wide,
        packed,
    ]
}
