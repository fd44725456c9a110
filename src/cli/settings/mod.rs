//! The settings that several commands share. `config/docfold.toml` explains each at length.

pub(crate) mod jobs;
pub(crate) mod kafka;
pub(crate) mod layers;
pub(crate) mod misspelt;
pub(crate) mod queue;

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgAction, Args, ValueEnum};

use crate::cli::Usage;
use crate::codec::{Decoder, Format, KeptField, TimeUnit};
use crate::documents::{Documents, DocumentsBuilder, Limits};

/// Stored values carry a 32-bit length, and a record is held in memory several times over.
pub(crate) const MAX_RECORD: u64 = 512 << 20;

pub(crate) fn size(text: &str) -> Result<u64, String> {
    text.parse::<ByteSize>()
        .map(|size| size.0)
        .map_err(|_| "give a size such as 65536, 512KiB or 2GiB".into())
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    let parsed = humantime::parse_duration(text).ok().filter(|duration| *duration <= CENTURY);
    parsed.ok_or_else(|| "give a time such as 100ms, 30s, 5m or 7d".into())
}

pub(crate) fn record_size(text: &str) -> Result<usize, String> {
    let bytes = size(text)?;
    if (1..=MAX_RECORD).contains(&bytes) {
        Ok(bytes as usize)
    } else {
        Err("give a size from 1 to 512MiB".into())
    }
}

#[derive(Args)]
#[command(next_help_heading = "Storage")]
pub(crate) struct StorageSettings {
    /// The data directory [default: temporary for `fold`, and docfold-data for `serve`]
    #[arg(long, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// Memory for live documents and the store's cache
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size)]
    pub memory_budget: u64,
    /// Refuse new data while the disk has less than this free
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = size)]
    pub min_free_disk: u64,
    /// Threads for document actors [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    shards: Option<u16>,
}

/// A directory for state that lasts for one command.
pub(crate) fn scratch() -> anyhow::Result<tempfile::TempDir> {
    anyhow::Context::context(
        tempfile::Builder::new().prefix("docfold-").tempdir(),
        "cannot make temporary state",
    )
}

impl StorageSettings {
    pub fn documents(&self, limits: Limits) -> DocumentsBuilder {
        let budget = usize::try_from(self.memory_budget).unwrap_or(usize::MAX);
        let builder =
            Documents::builder().memory_budget(budget).min_free_disk(self.min_free_disk).limits(limits);
        match self.shards {
            Some(shards) => builder.shards(shards.into()),
            None => builder,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub(crate) struct RecordSettings {
    /// Convert RFC 3339 dates to this unit since 1970: s, ms, us or ns
    #[arg(long, value_name = "UNIT")]
    pub time_unit: Option<TimeUnit>,
    /// Reject updates fetched before this time
    #[arg(long, value_name = "TIME")]
    min_fetch_time: Option<u64>,
    /// Reject updates fetched after this time
    #[arg(long, value_name = "TIME")]
    max_fetch_time: Option<u64>,
    /// Reject updates whose FetchTime is this far ahead of the clock, such as 1d; needs --time-unit
    #[arg(long, value_name = "TIME", value_parser = duration)]
    max_future: Option<Duration>,
    /// Read each update's Meta and Deleted
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_value = "false", default_missing_value = "true")]
    pub extended_fields: bool,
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
                Ok(limits.max_future(ahead, Duration::from_nanos(unit.nanoseconds() as u64)))
            }
            (Some(_), None) => {
                Err(Usage("--max-future needs --time-unit, to compare fetch times with the clock".into()))
            }
            (None, _) => Ok(limits),
        }
    }

    pub fn kept_fields(&self) -> impl Iterator<Item = KeptField> {
        self.keep_fields.iter().flat_map(|list| list.0.iter().cloned())
    }

    pub fn decoder(&self, format: Format) -> Result<Decoder, Usage> {
        let decoder = Decoder::default()
            .limits(self.limits()?)
            .extended_fields(self.extended_fields)
            .keep_fields(self.kept_fields());
        match self.time_unit {
            Some(unit) => for_format(decoder.time_unit(unit), format),
            None => for_format(decoder, format),
        }
    }
}

/// `decoder` for input in `format`, if its settings can apply to that.
pub(crate) fn for_format(decoder: Decoder, format: Format) -> Result<Decoder, Usage> {
    if format == Format::Protobuf && decoder.kept_fields.iter().any(|field| field.number.is_none()) {
        return Err(Usage(
            "protobuf has no field names, so give --keep-fields each one's number, as in title=6".into(),
        ));
    }
    Ok(decoder.format(format))
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub(crate) struct LogSettings {
    /// A level, or a filter such as `warn,docfold=debug`
    #[arg(
        long,
        global = true,
        value_name = "FILTER",
        default_value = "warn,docfold=info,sled=off,deadpool=off"
    )]
    pub log: String,
    /// How logs are written to standard error
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}
