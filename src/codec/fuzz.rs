//! What must hold for any input file.

use std::io::{self, Cursor, Read};

use super::{
    BadPubDate, Decoder, FirstFetchTime, Format, MissingText, Reader, TimeUnit, decode_job, whole_records,
};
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
        let _ = Decoder::new(format).keep_fields("x=6".parse()).decode(bytes);
        check_other_shapes(bytes, format);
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
        assert!(
            read(bytes, &narrow, 7)
                .iter()
                .flatten()
                .all(|document| document.url.len() + document.text.len() <= 40)
        );
    }
}

/// An update that is passed on, as `doc put` and HTTP on Kafka do, still says whether it had a Text.
fn check_other_shapes(bytes: &[u8], format: Format) {
    let sources =
        ["Url=a.url", "Url=b", "FetchTime=FetchTime.$date", "Text=a.b.c", "Deleted=gone", "Meta.x=x"];
    let mut decoder = Decoder::new(format).fields(sources.iter().flat_map(|source| source.parse()));
    decoder = decoder.time_unit(TimeUnit::Nanoseconds).bad_pub_date(BadPubDate::Zero);
    if let Ok(zone) = "CET-1CEST,M3.5.0,M10.5.0/3".parse() {
        decoder = decoder.time_zone(zone);
    }
    let _ = decoder.clone().missing_text(MissingText::Reject).decode(bytes);
    for update in read(bytes, &decoder.missing_text(MissingText::Skip), usize::MAX).into_iter().flatten() {
        let mut encoded = Vec::new();
        format.encode_update(&update, &mut encoded);
        let again = Decoder::new(format).decode(&encoded);
        // A record that is to be skipped is never passed on.
        assert!(update.is_skipped() || again.as_ref() == Ok(&update), "{update:?} became {again:?}");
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
    let shaped = r#"{"a":{"url":"u","b.c":"\ud83d"},"FetchTime":{"$date":"2024-10-27 02:30:00"},"x":NaN,"gone":"false"}"#;
    let dated =
        r#"[{"b":"u","FetchTime":1.5,"PubDate":"Wed, 01 May 2024 12:00:00 GMT","y":-Infinity}[{"b":"v"}]"#;
    let mut gzipped = Vec::new();
    let _ =
        flate2::read::GzEncoder::new(line.as_bytes(), flate2::Compression::fast()).read_to_end(&mut gzipped);
    vec![
        shaped.into(),
        dated.into(),
        gzipped,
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
