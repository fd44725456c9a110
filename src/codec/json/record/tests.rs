use super::*;
use crate::codec::{FirstFetchTime, Format};

fn read(json: &str) -> Result<Document, String> {
    Decoder::new(Format::Json).decode(json.as_bytes()).map_err(|error| error.to_string())
}

#[test]
fn keys_are_read_in_any_case_and_written_in_one() {
    let document =
        read(r#"{"URL":" u","pub_date":2,"fetchTime":"3","text":"é\n","_url":1,"FirstFetchTime":"x"}"#);
    let mut out = Vec::new();
    encode(&document.unwrap(), &mut out);
    assert_eq!(out, r#"{"Url":" u","PubDate":2,"FetchTime":3,"Text":"é\n","FirstFetchTime":3}"#.as_bytes());
}

#[test]
fn a_null_date_is_zero_and_a_null_text_makes_a_sighting() {
    assert_eq!(
        read(r#"{"Url":"u","FetchTime":0,"PubDate":null,"Text":null}"#),
        Ok(Document::sighting("u", 0))
    );
}

#[test]
fn a_rejection_names_the_field() {
    let deep = format!(r#"{{"Url":"u","FetchTime":1,"x":{}{}}}"#, "[".repeat(128), "]".repeat(128));
    for (json, reason) in [
        (r#"{"FetchTime":1}"#, "Url is missing"),
        (r#"{"Url":"","FetchTime":1}"#, "Url is missing or empty"),
        (r#"{"Url":"u","FetchTime":null}"#, "FetchTime is missing"),
        (r#"{"Url":"u","url":"v","FetchTime":1}"#, "Url is given twice"),
        (r#"{"Url":"u","FetchTime":1,"Text":7}"#, "a string for Text"),
        (r#"{"Url":"u","FetchTime":1} x"#, "trailing"),
        (&deep, "nesting"),
    ] {
        assert!(read(json).unwrap_err().contains(reason), "{json}");
    }
}

#[test]
fn meta_and_deleted_are_read_unless_that_is_turned_off() {
    let json =
        br#"{"Url":"u","FetchTime":1,"Text":"t","meta":{"a":1,"b":null},"Deleted":true,"Generation":3}"#;
    let plain = Decoder::new(Format::Json);
    assert_eq!(plain.clone().extended_fields(false).decode(json), Ok(Document::new("u", 1, "t")));
    let extended = plain.decode(json);
    assert_eq!(extended, Ok(Document::deletion("u", 1).with_meta("a", "1")));
    let imported = plain.first_fetch_time(FirstFetchTime::Exact).decode(json);
    assert_eq!(imported, Ok(Document { generation: 3, ..Document::deletion("u", 1).with_meta("a", "1") }));
}

#[test]
fn kept_fields_are_text_in_any_letter_case() {
    let kept = ["title", "tags", "lang"].map(|name| name.parse().unwrap());
    let json = br#"{"Url":"u","FetchTime":1,"Text":"","Title":"a\n","tags":[1, "x"],"lang":null}"#;
    let expected = Document::new("u", 1, "").with_meta("title", "a\n").with_meta("tags", r#"[1, "x"]"#);
    assert_eq!(Decoder::new(Format::Json).keep_fields(kept).decode(json), Ok(expected));
}

#[test]
fn a_bad_extended_field_is_named() {
    for (member, reason) in [
        (r#""Deleted":"yes""#.to_owned(), "must be true or false"),
        (format!(r#""Meta":{{"a":"{}"}}"#, "x".repeat(64 << 10)), "max-meta-size"),
        (format!(r#""Meta":{{"a":"{}"}}"#, "x".repeat(1 << 20)), "max-meta-size"),
    ] {
        let json = format!(r#"{{"Url":"u","FetchTime":1,{member}}}"#);
        let error = Decoder::new(Format::Json).decode(json.as_bytes()).unwrap_err();
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[test]
fn a_meta_past_its_limit_is_too_large_in_either_format() {
    let limits = crate::model::Limits::default().meta_bytes(4);
    let document =
        (0..999).fold(Document::new("u", 1, ""), |page, name| page.with_meta(name.to_string(), "x"));
    for format in [Format::Json, Format::Protobuf] {
        let mut message = Vec::new();
        format.encode(&document, &mut message);
        let refusal = Decoder::new(format).limits(limits.clone()).decode(&message);
        assert!(matches!(refusal, Err(Error::TooLarge(_))), "{refusal:?}");
    }
}

#[test]
fn an_import_reads_first_fetch_time() {
    let first = |mode, time: u64| {
        let json = format!(r#"{{"Url":"u","FetchTime":5,"FirstFetchTime":{time}}}"#);
        Decoder::new(Format::Json).first_fetch_time(mode).decode(json.as_bytes()).map(|d| d.first_fetch_time)
    };
    assert_eq!(first(FirstFetchTime::UnlessZero, 3), Ok(3));
    assert_eq!(first(FirstFetchTime::UnlessZero, 0), Ok(5));
    assert_eq!(first(FirstFetchTime::Exact, 0), Ok(0));
    assert!(first(FirstFetchTime::Exact, 6).is_err());
}

fn with_sources(sources: &str) -> Decoder {
    Decoder::new(Format::Json).fields(sources.split(' ').map(|source| source.parse().unwrap()))
}

#[test]
fn a_field_comes_from_the_first_of_its_paths_that_has_a_value() {
    let decoder =
        with_sources("Url=after.link Url=before.link FetchTime=at.$date Text=Body Deleted=gone Meta.t=a.b.c");
    let json =
        br#"{"after":null,"before":{"link":"u"},"at":{"$date":7},"body":"new","text":"html","a.b":{"c":1}}"#;
    assert_eq!(decoder.decode(json), Ok(Document::new("u", 7, "new").with_meta("t", "1")));
    let deletion = br#"{"after":{"link":"v"},"before":{"link":"u"},"at.$date":8,"gone":"true"}"#;
    assert_eq!(decoder.decode(deletion), Ok(Document::deletion("v", 8)));
}

#[test]
fn where_a_path_is_absent_only_our_own_spelling_of_the_field_counts() {
    let decoder = with_sources("Text=body FetchTime=FetchTime.$date");
    assert_eq!(
        decoder.decode(br#"{"url":"u","FetchTime":1,"Text":"own"}"#),
        Ok(Document::new("u", 1, "own"))
    );
    for textless in [r#""text":"html""#, r#""Text":"html","body":null"#] {
        let json = format!(r#"{{"url":"u","FetchTime":{{"$date":1}},{textless}}}"#);
        assert!(decoder.decode(json.as_bytes()).unwrap().is_sighting(), "{textless}");
    }
}

#[test]
fn a_missing_field_is_reported_with_the_keys_and_a_flag() {
    let problem = read(r#"{"op":"c","row":{"url":"u","n":1}}"#).unwrap_err();
    assert!(
        problem.contains("the keys op, row.url, row.n") && problem.contains("--field Url=KEY"),
        "{problem}"
    );
}

#[test]
fn what_python_writes_is_read_unless_it_is_in_the_url_or_the_fetch_time() {
    let json = br#"{"Url":"u","FetchTime":1,"PubDate":NaN,"x":[-Infinity],"Text":"NaN \udcff","Meta":{"\ud800":"\ud801"}}"#;
    let expected = Document::new("u", 1, "NaN \u{fffd}").with_meta("\u{fffd}", "\u{fffd}");
    assert_eq!(Decoder::new(Format::Json).decode(json), Ok(expected));
    for (json, reason) in [
        (r#"{"Url":"u\udcff","FetchTime":1}"#, "Url has a lone surrogate"),
        (r#"{"Url":"u","FetchTime":Infinity}"#, "FetchTime Infinity is not"),
        (r#"{"Url":"u","FetchTime":NaN}"#, "FetchTime is missing"),
        (r#"{"Url":"u","FetchTime":1,"x":NaN,"Text":"\q"}"#, "invalid escape"),
    ] {
        assert!(read(json).unwrap_err().contains(reason), "{json}");
    }
}

#[test]
fn the_url_of_a_refused_record_is_found_before_or_after_the_fault() {
    for json in [&br#"{"FetchTime":"x","y":NaN,"url":"u"}"#[..], b"{\"Url\":\"u\",\"Text\":\"\xff and cut"] {
        assert_eq!(Decoder::new(Format::Json).url_in(json).as_deref(), Some("u"));
    }
    assert_eq!(with_sources("Url=a.b").url_in(br#"{"url":"x","a":{"b":"u"}}"#).as_deref(), Some("u"));
}

/// Text with escapes at every distance from the end of a block of bytes.
fn awkward_text(rng: &mut fastrand::Rng) -> String {
    let pieces = ["a", "plain text", "\"", "\\", "\n", "\u{1}", "\u{7f}", "é", "😀", "/"];
    (0..rng.usize(..60)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
}

#[test]
fn a_document_is_written_as_it_serializes() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut document = Document {
            deleted: rng.bool(),
            blocked: rng.bool(),
            generation: rng.u64(..2),
            last_seen: rng.u64(..2),
            ..Document::new(awkward_text(&mut rng), rng.u64(..), awkward_text(&mut rng))
                .with_pub_date(rng.u64(..))
        };
        if rng.bool() {
            document = document.with_meta(awkward_text(&mut rng), awkward_text(&mut rng));
        }
        let mut out = Vec::new();
        encode(&document, &mut out);
        assert_eq!(String::from_utf8(out).unwrap(), serde_json::to_string(&document).unwrap());
    }
}

#[test]
fn both_readers_agree_on_whole_and_on_damaged_records() {
    let (mut rng, decoder, mut plain) = (fastrand::Rng::with_seed(1), Decoder::new(Format::Json), 0);
    for _ in 0..20_000 {
        let text = serde_json::to_string(&awkward_text(&mut rng)).unwrap();
        let mut members = [
            r#""\u0055rl" : "u\ud83d\ude00""#.to_owned(),
            r#""FetchTime": 12 "#.to_owned(),
            format!(r#""Text":{text}"#),
            format!(r#" "Meta":{{"a":[1,{text}]}}"#),
        ];
        rng.shuffle(&mut members);
        let mut record = format!("{{{}}}", members.join(",")).into_bytes();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(1..record.len());
            record[at] = *rng.choice(b"\"\\,:{}[] 0e-\n\xff").unwrap();
        }
        let Some(fields) = read_plain(&record, &decoder) else { continue };
        let expected = super::read(str::from_utf8(&record).unwrap(), &decoder, &mut None).unwrap();
        assert_eq!(decoder.document(fields, &record), decoder.document(expected, &record));
        plain += 1;
    }
    assert!(plain > 6000, "{plain}");
}
