//! The protobuf fields past 5: those of a page's life, and a user's own.
//!
//! A user's schema may have the same numbers with other types. So each field is read only if the decoder
//! asks for it, and is otherwise skipped.

use std::collections::BTreeMap;

use prost::Message;
use prost::encoding::{self, DecodeContext, WireType};

use crate::codec::{Decoder, Fields, http_status};
use crate::model::Document;
use crate::support::error::{Error, Result};

const LAST_BASIC: u32 = 5;
const META: u32 = 100;
const DELETED: u32 = 101;
const GENERATION: u32 = 102;
const BLOCKED: u32 = 103;
pub(crate) const LAST_SEEN: u32 = 104;

#[derive(Message)]
struct Extension {
    #[prost(btree_map = "string, string", tag = "100")]
    meta: BTreeMap<String, String>,
    #[prost(bool, tag = "101")]
    deleted: bool,
    #[prost(uint64, tag = "102")]
    generation: u64,
    #[prost(bool, tag = "103")]
    blocked: bool,
    #[prost(uint64, tag = "104")]
    last_seen: u64,
}

/// Empty if every one of the fields has its default.
pub(crate) fn encode(document: &Document) -> Vec<u8> {
    let Document { deleted, generation, blocked, last_seen, .. } = *document;
    Extension { meta: document.meta().clone(), deleted, generation, blocked, last_seen }.encode_to_vec()
}

/// Reads the fields past 5 of `message`, which is known to be well formed.
pub(crate) fn decode(mut message: &[u8], decoder: &Decoder) -> Result<Fields> {
    let (mut extension, mut kept) = (Extension::default(), BTreeMap::new());
    let mut status = None;
    while !message.is_empty() {
        let (number, wire_type) = encoding::decode_key(&mut message).map_err(malformed)?;
        let is_extended = matches!(number, META | DELETED | LAST_SEEN);
        let is_of_a_state = is_extended || matches!(number, GENERATION | BLOCKED);
        let context = DecodeContext::default();
        if (is_extended && decoder.reads_extended_fields()) || (is_of_a_state && decoder.reads_states()) {
            extension.merge_field(number, wire_type, &mut message, context).map_err(malformed)?;
            // All names but one have a byte at least, so this ends a huge map early.
            if extension.meta.len() > decoder.limits.meta_bytes.saturating_add(1) {
                return Err(decoder.limits.meta_too_large());
            }
        } else if decoder.sources.iter().any(|source| source.status_number() == Some(number)) {
            let mut value = 0;
            encoding::uint64::merge(wire_type, &mut value, &mut message, context).map_err(|_| {
                Error::Invalid(format!("field {number} is not a number (--field Status={number})"))
            })?;
            status = http_status(value);
        } else if let Some(field) = decoder.kept_fields.iter().find(|field| field.number == Some(number)) {
            kept.insert(field.name.clone(), string(number, wire_type, &mut message)?);
        } else {
            if matches!(number, META | DELETED) {
                decoder
                    .warn_of_unknown_key(if number == META { "Meta (100)" } else { "Deleted (101)" }, true);
            } else if number > LAST_BASIC && !is_of_a_state {
                decoder.warn_once(format!(
                    "ignoring the unknown protobuf field {number}; if it is a string, --keep-fields NAME={number} keeps it"
                ));
            }
            encoding::skip_field(wire_type, number, &mut message, context).map_err(malformed)?;
        }
    }
    let Extension { mut meta, deleted, generation, blocked, last_seen } = extension;
    meta.extend(kept);
    Ok(Fields { meta, deleted, generation, blocked, last_seen, status, ..Fields::default() })
}

pub(super) fn malformed(error: prost::DecodeError) -> Error {
    Error::Invalid(error.to_string())
}

fn string(number: u32, wire_type: WireType, message: &mut &[u8]) -> Result<String> {
    let mut value = String::new();
    let read = encoding::string::merge(wire_type, &mut value, message, DecodeContext::default());
    read.map(|()| value)
        .map_err(|_| Error::Invalid(format!("field {number} is not a UTF-8 string (keep-fields)")))
}

#[cfg(test)]
mod tests {
    use crate::Document;
    use crate::codec::{Decoder, Format};

    const BASIC: &[u8] = b"\x0a\x01u\x18\x01\x28\x01";
    const META_AND_DELETED: &[u8] = b"\xa2\x06\x06\x0a\x01a\x12\x01b\xa8\x06\x01";

    #[test]
    fn the_later_fields_are_written_where_set_and_read_unless_that_is_turned_off() {
        let (document, mut out) = (Document::deletion("u", 1).with_meta("a", "b"), Vec::new());
        Format::Protobuf.encode(&document, &mut out);
        assert_eq!(out, [BASIC, META_AND_DELETED].concat());
        let plain = Decoder::new(Format::Protobuf).extended_fields(false);
        assert_eq!(plain.decode(&out), Ok(Document::new("u", 1, "")));
        assert_eq!(plain.extended_fields(true).decode(&out), Ok(document));
    }

    #[test]
    fn a_status_is_read_from_the_number_field_that_is_named() {
        let decoder = Decoder::new(Format::Protobuf).fields("Status=6".parse());
        let read = |field: &[u8]| decoder.decode(&[BASIC, b"\x22\x01t", field].concat());
        assert_eq!(read(b"\x30\xc8\x01"), Ok(Document::new("u", 1, "t")));
        assert_eq!(read(b"\x30\x94\x03"), Ok(Document::deletion("u", 1)));
        assert_eq!(read(b"\x30\xf7\x03").unwrap().status(), Some(503));
        assert!(read(b"\x32\x01x").unwrap_err().to_string().contains("field 6 is not a number"));
    }

    #[test]
    fn a_users_field_is_kept_by_its_number_or_skipped_whatever_its_type() {
        let message = [BASIC, b"\x32\x02hi\x38\x07\xa0\x06\x07"].concat();
        let keeping = |field: &str| {
            Decoder::new(Format::Protobuf).extended_fields(false).keep_fields(field.parse()).decode(&message)
        };
        assert_eq!(keeping("title=6"), Ok(Document::new("u", 1, "").with_meta("title", "hi")));
        assert!(keeping("count=7").unwrap_err().to_string().contains("field 7 is not a UTF-8 string"));
    }
}
