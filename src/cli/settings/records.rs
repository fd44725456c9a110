//! The settings by which records are read.

use std::time::Duration;

use clap::{ArgAction, Args};

use super::{duration, record_size};
use crate::cli::Usage;
use crate::codec::{BadPubDate, Decoder, FieldSource, Format, KeptField, MissingText, TimeUnit, TimeZone};
use crate::documents::Limits;

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub(crate) struct RecordSettings {
    /// Take a field from another JSON key or a dotted path, as in Text=maintext or Meta.title=page.title
    #[arg(long, value_name = "FIELD=KEY", value_delimiter = ',')]
    field: Vec<FieldSource>,
    /// What a record with no Text does: keep the page's text, empty it, skip or reject [default: keep; in protobuf, empty]
    #[arg(long, value_name = "ACTION")]
    missing_text: Option<MissingText>,
    /// Convert dates to this unit since 1970, and drop fractions of it: s, ms, us or ns
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<TimeUnit>,
    /// The zone of dates that have no offset, such as UTC, +02:00 or Europe/Berlin
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// What a PubDate does that cannot be read or lies before 1970: reject or zero
    #[arg(long, value_name = "ACTION", default_value = "reject")]
    bad_pub_date: BadPubDate,
    /// Reject updates fetched before this time
    #[arg(long, value_name = "TIME")]
    min_fetch_time: Option<u64>,
    /// Reject updates fetched after this time
    #[arg(long, value_name = "TIME")]
    max_fetch_time: Option<u64>,
    /// Reject updates whose FetchTime is this far ahead of the clock; needs --time-unit [default: 1d]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_future: Option<Duration>,
    /// Read each update's Meta and Deleted; give =false if the input's own keys have those names
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    extended_fields: bool,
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

impl RecordSettings {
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
            .extended_fields(self.extended_fields)
            .keep_fields(self.keep_fields.iter().flat_map(|list| list.0.iter().cloned()))
            .fields(self.field.iter().cloned())
            .bad_pub_date(self.bad_pub_date);
        if let Some(unit) = self.time_unit {
            decoder = decoder.time_unit(unit);
        }
        if let Some(zone) = &self.time_zone {
            decoder = decoder.time_zone(zone.clone());
        }
        if let Some(missing_text) = self.missing_text {
            decoder = decoder.missing_text(missing_text);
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
    if format == Format::Protobuf && !decoder.sources.is_empty() {
        return Err(Usage(
            "--field reads JSON keys, and the input is protobuf; on Kafka, give --kafka-format json".into(),
        ));
    }
    Ok(decoder.format(format))
}
