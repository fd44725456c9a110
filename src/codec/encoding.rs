//! The step from a document to a message.

use super::format::Format;
#[cfg(feature = "kafka")]
use super::format::largest_encoding;
use super::{json, protobuf};
use crate::model::Document;

impl Format {
    /// Appends `document` as one message.
    pub fn encode(self, document: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => json::record::encode(document, out),
            Self::Protobuf => protobuf::message::encode(document, false, out),
        }
    }

    /// As `encode`, in a way that tells an empty Text from a missing one.
    pub(crate) fn encode_update(self, update: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => json::record::encode(update, out),
            Self::Protobuf => protobuf::message::encode_update(update, out),
        }
    }

    /// Whether `document` takes at most `bytes` as one message. Few need encoding to tell.
    #[cfg(feature = "kafka")]
    pub(crate) fn fits(self, document: &Document, bytes: usize) -> bool {
        largest_encoding(document.size()) <= bytes || {
            let mut message = Vec::new();
            self.encode(document, &mut message);
            message.len() <= bytes
        }
    }

    /// Appends `document` as one record of a stream.
    pub fn encode_framed(self, document: &Document, out: &mut Vec<u8>) {
        match self {
            Self::Json => {
                json::record::encode(document, out);
                out.push(b'\n');
            }
            Self::Protobuf => protobuf::message::encode(document, true, out),
        }
    }
}
