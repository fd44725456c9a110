//! The settings by which records are read.

use std::time::Duration;

use clap::{ArgAction, Args};

use super::{duration, record_size};
use crate::cli::Usage;
use crate::codec::{
    BadPubDate, Decoder, FieldSource, Format, KeptField, MissingFetchTime, MissingText, TimeUnit, TimeZone,
};
use crate::documents::Limits;

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub(crate) struct RecordSettings {
    /// Take a field from another JSON key or a dotted path, as in Text=maintext or Meta.title=page.title
    #[arg(long, value_name = "FIELD=KEY", value_delimiter = ',')]
    field: Vec<FieldSource>,
    /// Take the records from the JSON array at this dotted path, such as data or hits.hits
    #[arg(long, value_name = "PATH", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    records: Option<String>,
    /// The FetchTime of records that have none: a time, or now
    #[arg(long, value_name = "TIME")]
    fetch_time: Option<String>,
    /// The HTTP statuses that delete a page; any other outside 2xx keeps its text [default: 404,410]
    #[arg(long, value_name = "LIST", value_parser = statuses)]
    gone_status: Vec<Statuses>,
    /// Take a Text of fewer characters, not counting white space, for a missing one
    #[arg(long, value_name = "N")]
    min_text: Option<usize>,
    /// What a record with no Text does: keep the page's text, empty it, skip or reject [default: keep; in protobuf, empty]
    #[arg(long, value_name = "ACTION")]
    missing_text: Option<MissingText>,
    /// Convert dates to this unit since 1970, and drop fractions of it: s, ms, us or ns
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// The zone of dates that have no offset, such as UTC, +02:00 or Europe/Berlin
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// What a PubDate does that cannot be read or lies before 1970: reject or zero [default: reject]
    #[arg(long, value_name = "ACTION")]
    bad_pub_date: Option<BadPubDate>,
    /// Reject updates fetched before this time
    #[arg(long, value_name = "TIME")]
    min_fetch_time: Option<u64>,
    /// Reject updates fetched after this time
    #[arg(long, value_name = "TIME")]
    max_fetch_time: Option<u64>,
    /// Reject updates whose FetchTime is this far ahead of the clock; needs --time-unit [default: 1d]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_future: Option<Duration>,
    /// Read each update's Meta and Deleted; give =false if the input's own keys have those names [default: true]
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    extended_fields: Option<bool>,
    /// Copy these JSON keys into Meta, such as title,lang; in protobuf, title=6 takes string field 6
    #[arg(long, value_name = "LIST", value_parser = kept_fields)]
    keep_fields: Vec<KeptFields>,
    /// The most that a page's Meta may hold
    #[arg(long, value_name = "SIZE", default_value = "64KiB", value_parser = record_size)]
    max_meta_size: usize,
    /// The longest Url
    #[arg(long, value_name = "SIZE", default_value = "16KiB", value_parser = record_size)]
    max_url_size: usize,
    /// The largest record
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = record_size)]
    max_record_size: usize,
}

#[derive(Clone)]
struct KeptFields(Vec<KeptField>);

fn kept_fields(list: &str) -> crate::Result<KeptFields> {
    list.split(',').map(str::parse).collect::<crate::Result<_>>().map(KeptFields)
}

#[derive(Clone)]
struct Statuses(Vec<u16>);

/// An empty list has no status delete a page.
fn statuses(list: &str) -> Result<Statuses, &'static str> {
    let status = |text: &str| text.trim().parse().ok().filter(|status| (100..=599).contains(status));
    let statuses: Option<_> = list.split_terminator(',').map(status).collect();
    statuses.map(Statuses).ok_or("give HTTP statuses from 100 to 599, such as 301,404,410")
}

impl RecordSettings {
    /// Whether any setting is given that changes how a record is read. The limits only refuse records.
    #[cfg(feature = "cli")]
    pub fn shape_the_input(&self) -> bool {
        let has_list = !(self.field.is_empty() && self.keep_fields.is_empty() && self.gone_status.is_empty());
        let is_about_times = self.time_unit.is_some()
            || self.time_zone.is_some()
            || self.bad_pub_date.is_some()
            || self.fetch_time.is_some();
        let is_about_texts = self.missing_text.is_some() || self.min_text.is_some();
        has_list
            || is_about_times
            || is_about_texts
            || self.records.is_some()
            || self.extended_fields.is_some()
    }

    pub fn limits(&self) -> Result<Limits, Usage> {
        let window = self.min_fetch_time.unwrap_or(0)..=self.max_fetch_time.unwrap_or(u64::MAX);
        if window.is_empty() {
            return Err(Usage("min-fetch-time is above max-fetch-time".into()));
        }
        let limits = Limits::default()
            .url_bytes(self.max_url_size)
            .record_bytes(self.max_record_size)
            .meta_bytes(self.max_meta_size)
            .fetch_times(window);
        match (self.max_future, self.time_unit) {
            (Some(ahead), Some(unit)) => {
                Ok(limits.max_future(ahead, Duration::from_nanos(unit.scale().nanoseconds())))
            }
            (Some(_), None) => {
                Err(Usage("--max-future needs --time-unit, to compare fetch times with the clock".into()))
            }
            (None, _) => Ok(limits),
        }
    }

    pub fn decoder(&self, format: Format) -> Result<Decoder, Usage> {
        let mut decoder = Decoder::default()
            .limits(self.limits()?)
            .extended_fields(self.extended_fields.unwrap_or(true))
            .min_text(self.min_text.unwrap_or(0))
            .keep_fields(self.keep_fields.iter().flat_map(|list| list.0.iter().cloned()))
            .fields(self.field.iter().cloned())
            .bad_pub_date(self.bad_pub_date.unwrap_or_default());
        if let Some(unit) = self.time_unit {
            decoder = decoder.time_unit(unit);
        }
        if let Some(zone) = &self.time_zone {
            decoder = decoder.time_zone(zone.clone());
        }
        if let Some(missing_text) = self.missing_text {
            decoder = decoder.missing_text(missing_text);
        }
        if let Some(path) = &self.records {
            decoder = decoder.records(path);
        }
        if !self.gone_status.is_empty() {
            decoder = decoder.gone_statuses(self.gone_status.iter().flat_map(|list| list.0.iter().copied()));
        }
        if let Some(text) = &self.fetch_time {
            let time = match text.eq_ignore_ascii_case("now") {
                true => Ok(MissingFetchTime::Now),
                false => decoder.typed_time("--fetch-time", text).map(MissingFetchTime::At),
            };
            decoder = decoder.fetch_time(time.map_err(|error| Usage(error.to_string()))?);
        }
        for_format(decoder, format)
    }
}

/// `decoder` for input in `format`, if its settings can apply to that.
pub(crate) fn for_format(decoder: Decoder, format: Format) -> Result<Decoder, Usage> {
    if format == Format::Protobuf && decoder.kept_fields.iter().any(|field| field.number.is_none()) {
        return Err(Usage(
            "protobuf has no field names, so give --keep-fields each one's number, as in title=6".into(),
        ));
    }
    let reads_json = decoder.records.is_some() || decoder.reads_other_keys();
    if format == Format::Protobuf && reads_json {
        return Err(Usage(
            "--records and --field read JSON keys, and the input is protobuf, which takes only a status's number, as \
             in Status=6; on Kafka, give --kafka-format json"
                .into(),
        ));
    }
    Ok(decoder.format(format))
}
