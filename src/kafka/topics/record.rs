//! What our records look like. Names here are part of the stored format.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Header};

use super::lanes::Lane;
use crate::codec::{Decoder, FirstFetchTime, Format, MissingText};
use crate::documents::ACTOR_BYTES;
use crate::kafka::client::ffi;
use crate::model::{Action, Arrival, Command, Digest, Document, JobChoice, Marker, TRACEPARENT, TraceParent};
use crate::support::error::{Error, Result};

const OUR_HEADERS: &str = "docfold-";
/// How the headers start in which Confluent's and Apicurio's serializers name a record's schema.
const SCHEMA_HEADERS: [&str; 4] =
    ["__value_schema_id", "__key_schema_id", "apicurio.value.", "apicurio.key."];
/// On outputs.
pub(crate) const CHANGE: &str = "docfold-change";
pub(crate) const DIGEST: &str = "docfold-text-digest";
/// On routed records and dead letters: `TOPIC/PARTITION/OFFSET`.
pub(crate) const SOURCE: &str = "docfold-source";
/// On routed records and dead letters: one of the seven below.
pub(crate) const KIND: &str = "docfold-kind";
pub(crate) const JSON: &str = "json";
pub(crate) const PROTOBUF: &str = "protobuf";
const IMPORT: &str = "import";
const RESTORE: &str = "restore";
const REPLACE: &str = "replace";
/// A repair that was written in format 2 has this byte before its protobuf, where no message can have it.
const REPAIR_MARK: &[u8] = b"\x07";
/// The value of these two is a Url.
const PURGE: &str = "purge";
const UNBLOCK: &str = "unblock";
/// On forwarded records, from format 3 on. In JSON that was forwarded without it, a missing Text is an empty one.
/// Likewise on outputs, unless their text is inherited from an earlier format.
pub(crate) const FORMAT: &str = "docfold-format";
/// On a routed import, and on its output: the priority of its change job, or `none`.
pub(crate) const JOB: &str = "docfold-job";
const NO_JOB: &str = "none";
/// On dead letters.
pub(crate) const REASON: &str = "docfold-reason";
pub(crate) const PART: &str = "docfold-part";
/// On a record of the dead-letter topic that is no letter: the offset of a letter that has been redriven.
pub(crate) const RECEIPT: &str = "docfold-redriven";

pub(crate) type Headers<'a> = Vec<Header<'a, &'a [u8]>>;

pub(crate) fn header<'a>(key: &'a str, value: &'a str) -> Header<'a, &'a [u8]> {
    Header { key, value: Some(value.as_bytes()) }
}

/// The producer's own headers, such as trace context.
pub(crate) fn passed_headers<'a>(message: &'a BorrowedMessage<'_>) -> Headers<'a> {
    let mut headers = ffi::headers(message);
    headers.retain(|header| !header.key.starts_with(OUR_HEADERS));
    headers
}

pub(crate) fn text_header<'a>(message: &'a BorrowedMessage<'_>, key: &str) -> Option<&'a str> {
    str::from_utf8(ffi::headers(message).iter().find(|header| header.key == key)?.value?).ok()
}

/// The Url of a rejected record, of any kind that holds a document.
pub(crate) fn url_in(value: &[u8], input: &Decoder) -> Option<String> {
    let value = value.strip_prefix(REPAIR_MARK).unwrap_or(value);
    input.clone().format(Format::of_message(value)).url_in(value)
}

/// Whether a record of this kind came from the input topic.
pub(crate) fn is_update(kind: &str) -> bool {
    ![IMPORT, RESTORE, REPLACE, PURGE, UNBLOCK].contains(&kind)
}

/// Whether the value of a record of this kind is only a Url.
pub(crate) fn is_command(kind: &str) -> bool {
    [PURGE, UNBLOCK].contains(&kind)
}

/// The kind of a routed record that asks for `action`.
pub(crate) fn kind_of(action: Action) -> &'static str {
    match action {
        Action::Update | Action::Import => IMPORT,
        Action::Restore => RESTORE,
        Action::Replace => REPLACE,
        Action::Purge => PURGE,
        Action::Unblock => UNBLOCK,
    }
}

/// The value of the header `JOB`, if one is needed.
pub(crate) fn job_header(choice: JobChoice) -> Option<String> {
    match choice {
        JobChoice::Usual => None,
        JobChoice::Priority(priority) => Some(priority.to_string()),
        JobChoice::NoJob => Some(NO_JOB.to_owned()),
    }
}

/// What the header `JOB` says.
pub(crate) fn job_choice(header: Option<&str>) -> JobChoice {
    match header {
        Some(NO_JOB) => JobChoice::NoJob,
        Some(priority) => priority.parse().map_or(JobChoice::Usual, JobChoice::Priority),
        None => JobChoice::Usual,
    }
}

pub(crate) fn trace_of(message: &BorrowedMessage<'_>) -> Option<TraceParent> {
    let headers = ffi::headers(message);
    TraceParent::parse(headers.iter().rfind(|header| header.key.eq_ignore_ascii_case(TRACEPARENT))?.value?)
}

/// Whether the text of `output` was stored in format 1 or 2.
pub(crate) fn is_inherited(output: &BorrowedMessage<'_>) -> bool {
    text_header(output, FORMAT).is_none()
}

fn command(url: &[u8], action: Action) -> Result<Arrival> {
    let url = str::from_utf8(url).ok().filter(|url| !url.is_empty());
    url.map(|url| Arrival::of_url(url, action)).ok_or_else(|| Error::Invalid("it names no Url".into()))
}

/// The partition that Java's clients choose for this key. The marker of a blocked prefix names its own.
pub(crate) fn partition_of(url: &str, partitions: i32) -> i32 {
    if let Some(marker) = Marker::parse(url) {
        return (marker.partition % partitions.cast_unsigned()).cast_signed();
    }
    (murmur2::murmur2(url.as_bytes(), murmur2::KAFKA_SEED) & 0x7FFF_FFFF) as i32 % partitions
}

/// A record to produce.
pub(crate) struct Outgoing<'a> {
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub headers: Headers<'a>,
    /// In milliseconds since 1970. Without one, it is the present.
    pub timestamp: Option<i64>,
}

impl<'a> Outgoing<'a> {
    pub fn new(key: Option<&'a [u8]>, value: &'a [u8], headers: Headers<'a>) -> Self {
        Self { key, value, headers, timestamp: None }
    }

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
pub(crate) struct Incoming<'a> {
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

    pub fn value(&self) -> &[u8] {
        self.message.payload().unwrap_or_default()
    }

    /// In milliseconds since 1970, when it entered Kafka.
    pub fn timestamp(&self) -> Option<i64> {
        self.message.timestamp().to_millis()
    }

    /// `value` is the record's own, or one of the records in its envelope. A header gives `None`.
    pub fn decode(&self, value: &[u8], input: &Decoder) -> Result<Option<Arrival>> {
        let sent = || {
            let milliseconds = self.timestamp().and_then(|time| u64::try_from(time).ok());
            let sent =
                milliseconds.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(time)));
            sent.unwrap_or_else(SystemTime::now)
        };
        let update = |decoder: &Decoder| {
            Ok(decoder.decode_sent(value, sent)?.map(|update| Arrival::new(update, input.command())))
        };
        match self.ours(KIND) {
            None => update(input),
            Some(JSON) if self.ours(FORMAT).is_none() => {
                let missing_text = input.missing_text.unwrap_or(MissingText::Empty);
                update(&input.clone().format(Format::Json).missing_text(missing_text))
            }
            Some(JSON) => update(&input.clone().format(Format::Json)),
            Some(IMPORT) => self.import(value, input, Action::Import).map(Some),
            Some(REPLACE) => self
                .import(value.strip_prefix(REPAIR_MARK).unwrap_or(value), input, Action::Replace)
                .map(Some),
            Some(RESTORE) => self.import(value, input, Action::Restore).map(Some),
            Some(PURGE) => command(value, Action::Purge).map(Some),
            Some(UNBLOCK) => command(value, Action::Unblock).map(Some),
            Some(_) => update(&input.clone().format(Format::Protobuf)),
        }
    }

    fn import(&self, value: &[u8], input: &Decoder, action: Action) -> Result<Arrival> {
        let job = job_choice(self.ours(JOB));
        let decoder = input.of_decoded(Format::Protobuf).first_fetch_time(FirstFetchTime::Exact);
        Ok(Arrival::new(decoder.decode(value)?, Command { action, job, ..input.command() }))
    }
}

/// The digest that one of our outputs has in its header.
pub(crate) fn text_digest(output: &BorrowedMessage<'_>) -> Option<Digest> {
    Digest::from_hex(text_header(output, DIGEST)?)
}

/// Reads our own outputs, in either format and whatever the limits have become since.
pub(crate) fn decode_state(value: &[u8]) -> Result<Document> {
    static JSON: LazyLock<Decoder> = LazyLock::new(|| Decoder::of_states(Format::Json));
    static PROTOBUF: LazyLock<Decoder> = LazyLock::new(|| Decoder::of_states(Format::Protobuf));
    if Format::of_message(value) == Format::Json { JSON.decode(value) } else { PROTOBUF.decode(value) }
}
