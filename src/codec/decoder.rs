//! The settings by which input is read, and the warnings about what they leave out.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::json::keys::{FieldSource, Key, Target};
use super::json::time::{BadPubDate, TimeUnit, TimeZone, Times};
use super::{Format, KeptField, largest_encoding};
use crate::model::{Action, Command, Limits};
use crate::support::error::{Error, Result, excerpt};

/// Past this many, warnings are left out, so that unknown keys cannot fill the memory.
const MAX_WARNINGS: usize = 1000;

/// What becomes of a record with no Text, or a null one, that is not a deletion.
///
/// In protobuf an empty Text is a missing one, unless the producer declares the field `optional`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MissingText {
    /// `keep`: it is a [sighting](crate::Document::sighting), so the page keeps its text.
    Keep,
    /// `empty`: it is a version with an empty text.
    Empty,
    /// `skip`: it decodes to a document that a fold counts and drops.
    Skip,
    /// `reject`
    Reject,
}

impl FromStr for MissingText {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "keep" => Ok(Self::Keep),
            "empty" => Ok(Self::Empty),
            "skip" => Ok(Self::Skip),
            "reject" => Ok(Self::Reject),
            _ => Err(Error::Invalid("the choices are keep, empty, skip and reject".into())),
        }
    }
}

/// The fetch time of records that have none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum MissingFetchTime {
    /// When the record is read, or on Kafka when it was sent. It is in the decoder's unit, or else in seconds.
    Now,
    /// This time.
    At(u64),
}

/// What becomes of an incoming FirstFetchTime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FirstFetchTime {
    /// It is ignored, as a fold requires.
    #[default]
    Ignore,
    /// It counts, unless it is 0, which many producers write for "unset".
    UnlessZero,
    /// It counts, 0 included.
    Exact,
}

/// Turns one message into a valid document.
///
/// ```
/// use docfold::codec::{Decoder, Format};
///
/// let document = Decoder::new(Format::Json).decode(br#"{"url": "u", "fetch_time": "7"}"#)?;
/// assert_eq!(document.fetch_time(), 7);
/// # Ok::<(), docfold::Error>(())
/// ```
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Decoder {
    pub(crate) format: Format,
    pub(crate) limits: Limits,
    pub(crate) times: Times,
    pub(crate) first_fetch_time: FirstFetchTime,
    ignores_extended_fields: bool,
    pub(crate) kept_fields: Vec<KeptField>,
    pub(crate) sources: Vec<FieldSource>,
    pub(crate) missing_text: Option<MissingText>,
    pub(crate) missing_fetch_time: Option<MissingFetchTime>,
    pub(super) min_text: usize,
    /// `None` stands for the usual ones.
    gone_statuses: Option<Vec<u16>>,
    /// The dotted path of the array that holds the records.
    pub(crate) records: Option<String>,
    /// Shared by clones, so that each warning is given once.
    #[serde(skip)]
    warned: Arc<Mutex<HashSet<String>>>,
}

impl Decoder {
    /// A decoder with the default limits.
    pub fn new(format: Format) -> Self {
        Self { format, ..Self::default() }
    }

    /// Reads another format.
    #[must_use]
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Rejects documents outside `limits`.
    #[must_use]
    pub fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Converts dates to this unit since 1970, and drops a number's fraction. Without it both are rejected.
    ///
    /// A fetch time is then rejected if it is a date only in another unit, or is over a day ahead of the clock.
    /// [`Limits::max_future`] changes the day.
    #[must_use]
    pub fn time_unit(mut self, unit: TimeUnit) -> Self {
        self.times.unit = Some(unit);
        self
    }

    /// Reads dates that have no offset in this zone. Without it they are rejected, except a PubDate that
    /// is only a day, which is in UTC.
    #[must_use]
    pub fn time_zone(mut self, zone: TimeZone) -> Self {
        self.times.zone = Some(zone);
        self
    }

    /// Chooses what becomes of a record whose PubDate cannot be read.
    #[must_use]
    pub fn bad_pub_date(mut self, bad_pub_date: BadPubDate) -> Self {
        self.times.bad_pub_date = bad_pub_date;
        self
    }

    /// Takes fields of JSON input from other keys. Of several sources for one field, the first that the
    /// record has, and that is not null, counts.
    #[must_use]
    pub fn fields(self, sources: impl IntoIterator<Item = FieldSource>) -> Self {
        Self { sources: sources.into_iter().collect(), ..self }
    }

    /// Chooses what becomes of a record with no Text. By default it is a sighting in JSON, and has an empty text
    /// in protobuf, but a file is refused if its first records all have unknown keys and no Text.
    #[must_use]
    pub fn missing_text(self, missing_text: MissingText) -> Self {
        Self { missing_text: Some(missing_text), ..self }
    }

    /// Takes a text that has fewer than this many characters, other than white space, for a missing one.
    #[must_use]
    pub fn min_text(self, min_text: usize) -> Self {
        Self { min_text, ..self }
    }

    /// Gives records that have no FetchTime this one. Without it they are rejected.
    #[must_use]
    pub fn fetch_time(self, fetch_time: MissingFetchTime) -> Self {
        Self { missing_fetch_time: Some(fetch_time), ..self }
    }

    /// The HTTP statuses that make a record a deletion. The default is 404 and 410. Any other status outside
    /// 2xx makes it a [sighting](crate::Document::sighting).
    #[must_use]
    pub fn gone_statuses(self, statuses: impl IntoIterator<Item = u16>) -> Self {
        Self { gone_statuses: Some(statuses.into_iter().collect()), ..self }
    }

    /// Takes the records from the JSON array at this dotted path, such as `hits.hits`, in a file, a batch or a
    /// Kafka message. [`decode`](Self::decode) always takes one record.
    #[must_use]
    pub fn records(self, path: impl Into<String>) -> Self {
        Self { records: Some(path.into()), ..self }
    }

    /// Whether to read an update's `Meta` and `Deleted`. They are read by default. Turn that off for input whose
    /// own keys have those names.
    #[must_use]
    pub fn extended_fields(self, extended_fields: bool) -> Self {
        Self { ignores_extended_fields: !extended_fields, ..self }
    }

    /// Copies these fields of each record into its metadata.
    #[must_use]
    pub fn keep_fields(self, fields: impl IntoIterator<Item = KeptField>) -> Self {
        Self { kept_fields: fields.into_iter().collect(), ..self }
    }

    /// Chooses what becomes of an incoming FirstFetchTime. Unless it is ignored, records are whole states,
    /// so their `Meta`, `Deleted`, `Generation` and `Blocked` are read too.
    #[must_use]
    pub fn first_fetch_time(self, first_fetch_time: FirstFetchTime) -> Self {
        Self { first_fetch_time, ..self }
    }

    /// Reads what docfold itself has written, whatever the limits have become since.
    #[cfg(any(feature = "http", feature = "kafka"))]
    pub(crate) fn of_states(format: Format) -> Self {
        let decoder = Self::new(format).limits(Limits::none()).missing_text(MissingText::Empty);
        decoder.first_fetch_time(FirstFetchTime::Exact)
    }

    /// Reads documents that another decoder has read, and docfold has written again. Only the checks are left.
    #[cfg(any(feature = "http", feature = "kafka"))]
    pub(crate) fn of_decoded(&self, format: Format) -> Self {
        let Self { limits, times, first_fetch_time, warned, .. } = self.clone();
        let checking = Self { format, limits, times, first_fetch_time, warned, ..Self::default() };
        checking.missing_text(MissingText::Empty).gone_statuses([])
    }

    /// Reads a time as a user types it. Messages call it `name`.
    #[cfg(any(feature = "http", feature = "cli-fold"))]
    pub(crate) fn typed_time(&self, name: &str, text: &str) -> Result<u64> {
        let time = self.times.read(name, name, &serde_json::Value::from(text.trim()).to_string());
        time.map(Option::unwrap_or_default).map_err(Error::Invalid)
    }

    /// The fetch time of a record that has none, and has arrived at `now`.
    pub(super) fn fetch_time_at(&self, now: impl FnOnce() -> SystemTime) -> Option<u64> {
        match self.missing_fetch_time? {
            MissingFetchTime::At(time) => Some(time),
            MissingFetchTime::Now => {
                let unit = self.times.unit.unwrap_or(TimeUnit::Seconds).scale().nanoseconds();
                let elapsed = now().duration_since(SystemTime::UNIX_EPOCH).ok()?;
                u64::try_from(elapsed.as_nanos() / u128::from(unit)).ok()
            }
        }
    }

    pub(super) fn is_gone(&self, status: u16) -> bool {
        self.gone_statuses.as_deref().unwrap_or(&[404, 410]).contains(&status)
    }

    /// What the fold is to do with the documents that this decodes.
    pub(crate) fn command(&self) -> Command {
        let action = if self.reads_states() { Action::Import } else { Action::Update };
        Command { is_in_named_unit: self.times.unit.is_some(), ..Command::new(action) }
    }

    pub(crate) fn reads_extended_fields(&self) -> bool {
        !self.ignores_extended_fields
    }

    /// Whether JSON input has a shape of its own. A status's protobuf field, or none, gives it no such shape.
    pub(crate) fn reads_other_keys(&self) -> bool {
        self.sources.iter().any(FieldSource::names_a_key)
    }

    pub(super) fn has_source(&self, key: Key) -> bool {
        self.sources.iter().any(|source| source.target == Target::Field(key))
    }

    pub(super) fn reads_states(&self) -> bool {
        self.first_fetch_time != FirstFetchTime::Ignore
    }

    /// An export adds times and escapes to what was accepted, and must still be fit to import.
    pub(crate) fn max_message(&self) -> usize {
        match self.first_fetch_time {
            FirstFetchTime::Ignore => self.limits.record_bytes,
            _ => largest_encoding(self.limits.record_bytes),
        }
    }

    /// Warns of a key that is ignored, once. One that is `extended` would be read with that setting.
    pub(super) fn warn_of_unknown_key(&self, key: &str, extended: bool) {
        let advice = if extended { "; --extended-fields reads it" } else { "" };
        self.warn_unless_past(MAX_WARNINGS, format!("ignoring the unknown key {}{advice}", excerpt(key)));
    }

    /// These warnings matter more than those of unknown keys, and so have room beyond them.
    pub(super) fn warn_once(&self, warning: String) {
        self.warn_unless_past(2 * MAX_WARNINGS, warning);
    }

    fn warn_unless_past(&self, most: usize, warning: String) {
        let mut warned = self.warned.lock();
        if warned.len() < most && !warned.contains(&warning) {
            tracing::warn!("{warning}");
            warned.insert(warning);
        }
    }
}
