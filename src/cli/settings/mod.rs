//! The settings that several commands share. `config/docfold.toml` explains each at length.

#[cfg(feature = "cli")]
pub(crate) mod access;
#[cfg(feature = "cli")]
pub(crate) mod jobs;
#[cfg(feature = "cli")]
pub(crate) mod kafka;
pub(crate) mod layers;
pub(crate) mod misspelt;
#[cfg(feature = "cli")]
pub(crate) mod queue;
#[cfg(feature = "cli")]
pub(crate) mod queue_tables;
mod records;

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{Args, ValueEnum};

pub(crate) use self::records::RecordSettings;
#[cfg(feature = "cli")]
pub(crate) use self::records::for_format;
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
    /// The time within which a purged text leaves every file of the data directory
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = duration)]
    pub erase_within: Duration,
    /// Threads for document actors [default: one per core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    shards: Option<u16>,
}

/// A directory for state that lasts for one command.
pub(crate) fn scratch() -> anyhow::Result<tempfile::TempDir> {
    anyhow::Context::context(
        tempfile::Builder::new().prefix("docfold-").permissions(Permissions::from_mode(0o700)).tempdir(),
        "cannot make temporary state",
    )
}

impl StorageSettings {
    pub fn documents(&self, limits: Limits) -> DocumentsBuilder {
        let budget = usize::try_from(self.memory_budget).unwrap_or(usize::MAX);
        let builder = Documents::builder()
            .memory_budget(budget)
            .min_free_disk(self.min_free_disk)
            .erase_within(self.erase_within)
            .limits(limits);
        match self.shards {
            Some(shards) => builder.shards(shards.into()),
            None => builder,
        }
    }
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
