use std::io::{Cursor, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn read(bytes: Vec<u8>, format: Format) -> Result<Vec<Record>> {
    let limits = crate::model::Limits::default().record_bytes(200);
    let mut reader = Reader::new("in".into(), Cursor::new(bytes), Decoder::new(format).limits(limits))?;
    std::iter::from_fn(|| reader.next().transpose()).collect()
}

fn documents() -> Vec<Document> {
    vec![Document::new("é", u64::MAX, "😀\r\n"), Document::new("b", 0, "").with_pub_date(3)]
}

fn encoded(format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    documents().iter().for_each(|document| format.encode_framed(document, &mut bytes));
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn compression_and_utf16_are_recognised_by_content() {
    let json = format!("\u{feff}{}", String::from_utf8(encoded(Format::Json)).unwrap());
    for (format, plain) in [
        (Format::Protobuf, encoded(Format::Protobuf)),
        (Format::Json, json.clone().into_bytes()),
        (Format::Json, json.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (Format::Json, json.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ] {
        let two_members = [gzip(&plain[..9]), gzip(&plain[9..])].concat();
        for bytes in [two_members, zstd::encode_all(&plain[..], 1).unwrap(), plain] {
            assert!(read(bytes, format).unwrap().into_iter().map(Result::unwrap).eq(documents()));
        }
    }
}

#[test]
fn the_wrong_format_is_one_error_that_names_the_flag() {
    for (written, read_as) in [(Format::Json, Format::Protobuf), (Format::Protobuf, Format::Json)] {
        let error = read(encoded(written).repeat(50), read_as).unwrap_err().to_string();
        assert!(error.contains("--format"), "{error}");
    }
}

#[test]
fn a_file_of_another_kind_is_one_error_even_if_it_has_some_json_in_it() {
    let archive = "WARC/1.0\r\nWARC-Type: response\r\n\r\n<script>\n{\"url\":\"u\"}\n</script>\n".repeat(50);
    let unmarked =
        String::from_utf8(lines(0..50)).unwrap().encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let noises = (0..30).map(|_| (0..200_000).map(|_| random.u8(..)).collect());
    for bytes in [archive.into_bytes(), unmarked].into_iter().chain(noises) {
        let mut reader = Reader::new("in".into(), Cursor::new(bytes), Decoder::new(Format::Json)).unwrap();
        assert!(reader.next().unwrap_err().to_string().contains("is not JSON"));
    }
}

#[test]
fn a_byte_that_is_not_utf8_is_rejected_after_a_byte_order_mark_too() {
    let bytes = b"\xEF\xBB\xBF{\"Url\":\"caf\xE9\",\"FetchTime\":1}".to_vec();
    assert!(read(bytes, Format::Json).unwrap()[0].as_ref().unwrap_err().reason.contains("not UTF-8"));
}

#[test]
fn a_broken_first_line_is_only_a_reject() {
    let records = read([b"a,b,c\n".to_vec(), encoded(Format::Json)].concat(), Format::Json).unwrap();
    assert!(records.iter().map(Result::is_ok).eq([false, true, true]));
}

#[test]
fn an_oversized_or_torn_protobuf_record_costs_only_itself() {
    let mut bytes = Vec::new();
    Format::Protobuf.encode_framed(&Document::new("u", 1, "x".repeat(99_999)), &mut bytes);
    bytes.extend(encoded(Format::Protobuf));
    bytes.pop();
    assert!(read(bytes, Format::Protobuf).unwrap().iter().map(Result::is_ok).eq([false, true, false]));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_line_of_noise_hides_no_later_record(noise in r#"[\[\]{}",:\\ a1]{0,12}"#) {
        let bytes = [format!("{noise}\n").into_bytes(), encoded(Format::Json)].concat();
        prop_assert!(read(bytes, Format::Json).unwrap().into_iter().flatten().eq(documents()));
    }

    #[test]
    fn damaged_input_yields_only_valid_documents(edits in prop::collection::vec(any::<(usize, u8)>(), 0..9)) {
        for format in [Format::Json, Format::Protobuf] {
            let mut bytes = encoded(format).repeat(3);
            let length = bytes.len();
            edits.iter().for_each(|(at, byte)| bytes[at % length] = *byte);
            let records = read(bytes, format).unwrap_or_default();
            prop_assert!(records.iter().flatten().all(|document| !document.url().is_empty()));
        }
    }
}

fn lines(pages: std::ops::Range<u64>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for page in pages {
        Format::Json.encode_framed(&Document::new(page.to_string(), page, "some words of text"), &mut bytes);
    }
    bytes
}

#[test]
fn a_torn_stream_is_read_up_to_a_cut_or_to_near_the_damage_and_then_fails() {
    for pages in [3, 5000] {
        let mut gzipping = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzipping.write_all(&lines(0..pages)).and_then(|()| gzipping.flush()).unwrap();
        let mut zstd = zstd::Encoder::new(Vec::new(), 1).unwrap();
        zstd.write_all(&lines(0..pages)).and_then(|()| zstd.flush()).unwrap();
        for torn in [gzipping.get_ref(), zstd.get_ref()] {
            for rest in [Vec::new(), gzip(&lines(9000..9009)), vec![0xFF; 99]] {
                let input = Cursor::new([&torn[..], &rest].concat());
                let mut reader = Reader::new("in".into(), input, Decoder::new(Format::Json)).unwrap();
                let mut next_page = 0;
                let error = loop {
                    match reader.next() {
                        Ok(record) => assert_eq!(record.unwrap().unwrap().fetch_time(), next_page),
                        Err(error) => break error.to_string(),
                    }
                    next_page += 1;
                };
                assert!(error.contains("the gzip stream") || error.contains("the zstd stream"), "{error}");
                // A decoder drops what it has decoded in the read that meets the damage.
                let may_be_lost = if rest.is_empty() { 0 } else { 129 << 10 };
                assert!(lines(next_page..pages).len() <= may_be_lost, "{next_page} of {pages}: {error}");
            }
        }
    }
}

#[test]
fn a_zstd_window_past_the_limit_is_refused() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(28).and_then(|()| encoder.write_all(&lines(0..2))).unwrap();
    let error = read(encoder.finish().unwrap(), Format::Json).unwrap_err().to_string();
    assert!(error.contains("zstd") && error.contains("too much memory"), "{error}");
}

#[test]
fn an_array_that_is_cut_anywhere_hides_none_of_the_next() {
    let array =
        |pages| format!("[\n{}\n]", String::from_utf8(lines(pages)).unwrap().trim().replace('\n', ",\n"));
    let first = array(0..2);
    for cut in 1..first.len() {
        let records = read((first[..cut].to_owned() + &array(7..10)).into(), Format::Json).unwrap();
        let times: Vec<u64> = records.iter().flatten().map(Document::fetch_time).collect();
        assert!(times.ends_with(&[7, 8, 9]) && records.iter().any(Result::is_err), "{cut}: {records:?}");
    }
}

#[test]
fn a_file_with_its_text_under_another_key_is_refused_before_its_first_record() {
    let textless = r#"{"Url":"u","FetchTime":1,"lang":"en","body":"the text"}"#.to_owned() + "\n";
    let first =
        |input: String, decoder| Reader::new("in".into(), Cursor::new(input), decoder).unwrap().next();
    let (json, with_text) = (Decoder::new(Format::Json), String::from_utf8(lines(0..1)).unwrap());
    for input in [
        textless.clone(),
        textless.replace('}', r#","text":null}"#),
        format!("broken\n{textless}"),
        textless.repeat(100) + &with_text,
    ] {
        let error = first(input, json.clone()).unwrap_err().to_string();
        assert!(error.contains("lang, body") && error.contains("--field Text=KEY"), "{error}");
    }
    assert!(first(textless.clone(), json.clone().fields("Text=bdy".parse())).is_err());
    assert!(first(textless.repeat(99) + &with_text, json.clone()).is_ok());
    assert!(first(r#"{"Url":"u","FetchTime":1}"#.into(), json.clone()).is_ok());
    assert!(first(textless, json.missing_text(crate::codec::MissingText::Empty)).is_ok());
}
