//! The settings by which input is read, and the warnings about what they leave out.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

use parking_lot::Mutex;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// What becomes of an incoming FirstFetchTime.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
#[derive(Clone, Debug, Default)]
pub struct Decoder {
    pub(crate) format: Format,
    pub(crate) limits: Limits,
    pub(super) times: Times,
    pub(crate) first_fetch_time: FirstFetchTime,
    ignores_extended_fields: bool,
    pub(crate) kept_fields: Vec<KeptField>,
    pub(crate) sources: Vec<FieldSource>,
    pub(crate) missing_text: Option<MissingText>,
    /// Shared by clones, so that each warning is given once.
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

    /// What the fold is to do with the documents that this decodes.
    pub(crate) fn command(&self) -> Command {
        let action = if self.reads_states() { Action::Import } else { Action::Update };
        Command { is_in_named_unit: self.times.unit.is_some(), ..Command::new(action) }
    }

    pub(crate) fn reads_extended_fields(&self) -> bool {
        !self.ignores_extended_fields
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
