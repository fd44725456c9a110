//! The framing that Confluent's serializers put before a message: a zero byte, and the id of its schema.

use crate::codec::Format;

const MAGIC: u8 = 0;

/// What follows the id, if `message` is framed. No JSON or protobuf message starts with a zero byte.
pub(crate) fn after_id(message: &[u8]) -> Option<&[u8]> {
    message.strip_prefix(&[MAGIC])?.get(size_of::<u32>()..)
}

impl Format {
    /// Appends the framing for a message of the schema `id`.
    #[cfg(feature = "kafka")]
    pub(crate) fn encode_schema_id(self, id: u32, out: &mut Vec<u8>) {
        /// Chooses the first message of a protobuf schema.
        const FIRST_MESSAGE: u8 = 0;
        out.push(MAGIC);
        out.extend(id.to_be_bytes());
        if self == Self::Protobuf {
            out.push(FIRST_MESSAGE);
        }
    }

    /// The format of a message, framed or not, going by its first byte.
    #[cfg(feature = "kafka")]
    pub(crate) fn of_message(message: &[u8]) -> Self {
        if after_id(message).unwrap_or(message).starts_with(b"{") { Self::Json } else { Self::Protobuf }
    }
}
