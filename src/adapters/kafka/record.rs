//! What our records look like. Names here are part of the stored format.

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Header};

use super::ffi;
use super::group::Lane;
use crate::codec::{Decoder, FirstFetchTime, Format, MissingText};
use crate::documents::ACTOR_BYTES;
use crate::error::{Error, Result};
use crate::model::{Action, Digest, Document, ImportOptions, JobChoice, TRACEPARENT, TraceParent};

const OUR_HEADERS: &str = "docfold-";
/// How the headers start in which Confluent's and Apicurio's serializers name a record's schema.
const SCHEMA_HEADERS: [&str; 4] =
    ["__value_schema_id", "__key_schema_id", "apicurio.value.", "apicurio.key."];
/// On outputs.
pub(super) const CHANGE: &str = "docfold-change";
pub(super) const DIGEST: &str = "docfold-text-digest";
/// On routed records and dead letters: `TOPIC/PARTITION/OFFSET`.
pub(super) const SOURCE: &str = "docfold-source";
/// On routed records and dead letters: one of the six below.
pub(super) const KIND: &str = "docfold-kind";
pub(super) const JSON: &str = "json";
pub(super) const PROTOBUF: &str = "protobuf";
const IMPORT: &str = "import";
const REPLACE: &str = "replace";
/// A repair's value has this byte before its protobuf, where no message can have it. An instance of format 1
/// reads a kind that it does not know as an update, and so makes a dead letter instead of merging the repair.
pub(super) const REPAIR_MARK: &[u8] = b"\x07";
/// The value of these two is a Url.
const PURGE: &str = "purge";
const UNBLOCK: &str = "unblock";
/// On a routed import: the priority of its change job, or `none`.
pub(super) const JOB: &str = "docfold-job";
const NO_JOB: &str = "none";
/// On dead letters.
pub(super) const REASON: &str = "docfold-reason";
pub(super) const PART: &str = "docfold-part";

pub(super) type Headers<'a> = Vec<Header<'a, &'a [u8]>>;

pub(super) fn header<'a>(key: &'a str, value: &'a str) -> Header<'a, &'a [u8]> {
    Header { key, value: Some(value.as_bytes()) }
}

/// The producer's own headers, such as trace context.
pub(super) fn passed_headers<'a>(message: &'a BorrowedMessage<'_>) -> Headers<'a> {
    let mut headers = ffi::headers(message);
    headers.retain(|header| !header.key.starts_with(OUR_HEADERS));
    headers
}

pub(super) fn text_header<'a>(message: &'a BorrowedMessage<'_>, key: &str) -> Option<&'a str> {
    str::from_utf8(ffi::headers(message).iter().find(|header| header.key == key)?.value?).ok()
}

/// The Url of a rejected record, of any kind that holds a document.
pub(super) fn url_in(value: &[u8], input: &Decoder) -> Option<String> {
    let value = value.strip_prefix(REPAIR_MARK).unwrap_or(value);
    input.clone().format(Format::of_message(value)).url_in(value)
}

/// Whether a record of this kind came from the input topic.
pub(super) fn is_update(kind: &str) -> bool {
    ![IMPORT, REPLACE, PURGE, UNBLOCK].contains(&kind)
}

/// The kind of a routed record that asks for `action`.
pub(super) fn kind_of(action: Action) -> &'static str {
    match action {
        Action::Merge => IMPORT,
        Action::Replace => REPLACE,
        Action::Purge => PURGE,
        Action::Unblock => UNBLOCK,
    }
}

/// The value of the header `JOB`, if one is needed.
pub(super) fn job_header(choice: JobChoice) -> Option<String> {
    match choice {
        JobChoice::Usual => None,
        JobChoice::Priority(priority) => Some(priority.to_string()),
        JobChoice::NoJob => Some(NO_JOB.to_owned()),
    }
}

fn command(url: &[u8], action: Action) -> Result<Document> {
    let url = str::from_utf8(url).ok().filter(|url| !url.is_empty());
    url.map(|url| Document::command(url, action)).ok_or_else(|| Error::Invalid("it names no Url".into()))
}

/// The partition that Java's clients choose for this key.
pub(super) fn partition_of(url: &str, partitions: i32) -> i32 {
    (murmur2::murmur2(url.as_bytes(), murmur2::KAFKA_SEED) & 0x7FFF_FFFF) as i32 % partitions
}

/// A record to produce.
pub(super) struct Outgoing<'a> {
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub headers: Headers<'a>,
}

impl Outgoing<'_> {
    pub fn size(&self) -> usize {
        envelope_bytes(self.key, &self.headers) + self.value.len()
    }
}

fn envelope_bytes(key: Option<&[u8]>, headers: &Headers<'_>) -> usize {
    const FRAMING_PER_HEADER: usize = 10;
    let mut bytes = key.map_or(0, <[u8]>::len);
    for header in headers {
        bytes += FRAMING_PER_HEADER + header.key.len() + header.value.map_or(0, <[u8]>::len);
    }
    bytes
}

/// A record of the input topic, or of the routing topic.
pub(super) struct Incoming<'a> {
    pub message: BorrowedMessage<'a>,
    /// Only a routed record's `docfold-` headers are believed.
    pub routed: bool,
    /// The size of its key and headers.
    pub envelope_bytes: usize,
}

impl<'a> Incoming<'a> {
    pub fn new(message: BorrowedMessage<'a>, routed: bool) -> Self {
        let envelope_bytes = envelope_bytes(message.key(), &ffi::headers(&message));
        Self { message, routed, envelope_bytes }
    }

    fn ours(&self, key: &str) -> Option<&str> {
        if self.routed { text_header(&self.message, key) } else { None }
    }

    pub fn passed_headers(&self) -> Headers<'_> {
        passed_headers(&self.message)
    }

    /// Those of the producer's headers that are still true of an output.
    pub fn headers_for_output(&self) -> Headers<'_> {
        let mut headers = self.passed_headers();
        headers.retain(|header| !SCHEMA_HEADERS.iter().any(|start| header.key.starts_with(start)));
        headers
    }

    pub fn trace(&self) -> Option<TraceParent> {
        let headers = ffi::headers(&self.message);
        TraceParent::parse(
            headers.iter().rfind(|header| header.key.eq_ignore_ascii_case(TRACEPARENT))?.value?,
        )
    }

    pub fn lane(&self) -> Lane {
        Lane { routed: self.routed, partition: self.message.partition() }
    }

    /// No less than the memory that the record holds, or the permits that its update takes.
    pub fn weight(&self) -> usize {
        self.message.payload_len() + self.envelope_bytes + ACTOR_BYTES
    }

    /// Where it entered Kafka.
    pub fn source(&self) -> String {
        let own =
            || format!("{}/{}/{}", self.message.topic(), self.message.partition(), self.message.offset());
        self.ours(SOURCE).map_or_else(own, str::to_owned)
    }

    /// The header that chooses an import's change job, to pass on.
    pub fn job_choice(&self) -> Option<Header<'_, &[u8]>> {
        self.ours(JOB).map(|choice| header(JOB, choice))
    }

    pub fn kind(&self, input: &Decoder) -> &str {
        self.ours(KIND).unwrap_or(if input.format == Format::Json { JSON } else { PROTOBUF })
    }

    /// `None` for a null value.
    pub fn decode(&self, input: &Decoder) -> Option<Result<Document>> {
        let value = self.message.payload()?;
        Some(match self.ours(KIND) {
            None => input.decode(value),
            Some(JSON) => input.clone().format(Format::Json).decode(value),
            Some(IMPORT) => self.import(value, input, Action::Merge),
            Some(REPLACE) => {
                self.import(value.strip_prefix(REPAIR_MARK).unwrap_or(value), input, Action::Replace)
            }
            Some(PURGE) => command(value, Action::Purge),
            Some(UNBLOCK) => command(value, Action::Unblock),
            Some(_) => input.clone().format(Format::Protobuf).decode(value),
        })
    }

    fn import(&self, value: &[u8], input: &Decoder, action: Action) -> Result<Document> {
        let job = match self.ours(JOB) {
            Some(NO_JOB) => JobChoice::NoJob,
            Some(priority) => priority.parse().map_or(JobChoice::Usual, JobChoice::Priority),
            None => JobChoice::Usual,
        };
        // Its sender has judged a missing Text already.
        let decoder = input
            .clone()
            .missing_text(MissingText::Empty)
            .format(Format::Protobuf)
            .first_fetch_time(FirstFetchTime::Exact);
        Ok(decoder.decode(value)?.into_import(ImportOptions { action, job }))
    }
}

/// The digest that one of our outputs has in its header.
pub(super) fn text_digest(output: &BorrowedMessage<'_>) -> Option<Digest> {
    let hex = text_header(output, DIGEST)?;
    Some(Digest(blake3::Hash::from_hex(hex).ok()?.into()))
}

/// Reads our own outputs, in either format and whatever the limits have become since.
pub(super) struct StateDecoder {
    json: Decoder,
    protobuf: Decoder,
}

impl StateDecoder {
    pub fn new() -> Self {
        Self { json: Decoder::of_states(Format::Json), protobuf: Decoder::of_states(Format::Protobuf) }
    }

    pub fn decode(&self, value: &[u8]) -> Result<Document> {
        if Format::of_message(value) == Format::Json { &self.json } else { &self.protobuf }.decode(value)
    }
}
