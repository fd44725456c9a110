//! `docfold dead-letters`.

use std::io;
use std::ops::ControlFlow;

use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use crate::cli::settings::kafka::KafkaSettings;
use crate::cli::settings::{RecordSettings, duration};
use crate::cli::terminal::{show, stderr};
use crate::cli::{Ending, Usage};
use crate::codec::Format;
use crate::kafka::dead_letters::{Filter, Letter};
use crate::kafka::{KafkaOptions, dead_letters};
use crate::support::error::{Error, MAX_REASON, excerpt};
use crate::support::runtime::blocking;

/// Read the records that were rejected on Kafka, or send them again
///
/// Each command stops at the end that the topic had when it started.
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold dead-letters list --config docfold.toml --since 2h
  docfold dead-letters export --config docfold.toml > rejected.jsonl
  docfold dead-letters redrive --config docfold.toml --reason time-unit")]
pub(crate) struct DeadLetters {
    #[command(subcommand)]
    command: DeadLetterCommand,
}

#[derive(Subcommand)]
enum DeadLetterCommand {
    /// Show a line for each: when it was rejected, its source, its Url and the reason
    List(Choice),
    /// Write each as a line of JSON, with its original bytes
    Export(Choice),
    /// Send each to the input again, unless an earlier redrive has
    Redrive(Choice),
}

#[derive(Args)]
struct Choice {
    /// Only those whose reason contains this text, in any letter case
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = reason)]
    reason: Option<String>,
    /// Only those rejected since then: 2h, 2024-05-01 in UTC, or 2024-05-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<i64>,
    #[command(flatten)]
    kafka: KafkaSettings,
    #[command(flatten)]
    records: RecordSettings,
}

/// A redrive stores its filter, in little room.
fn reason(text: &str) -> Result<String, String> {
    if text.len() <= MAX_REASON {
        Ok(text.to_owned())
    } else {
        Err(format!("no reason is longer than {MAX_REASON} bytes"))
    }
}

/// In milliseconds since 1970.
fn since(text: &str) -> Result<i64, String> {
    if let Ok(ago) = duration(text) {
        return Ok((jiff::Timestamp::now().as_millisecond() - ago.as_millis() as i64).max(0));
    }
    match text.parse::<jiff::Timestamp>().or_else(|_| format!("{text}T00:00Z").parse()) {
        Ok(time) => Ok(time.as_millisecond().max(0)),
        Err(_) => Err("give a time ago such as 2h, a day such as 2024-05-01, or 2024-05-01T12:00:00Z".into()),
    }
}

impl DeadLetters {
    pub async fn run(self) -> anyhow::Result<Ending> {
        match self.command {
            DeadLetterCommand::List(choice) => choice.write_each(summary).await,
            DeadLetterCommand::Export(choice) => choice.write_each(exported).await,
            DeadLetterCommand::Redrive(choice) => choice.redrive().await,
        }
    }
}

impl Choice {
    fn resolve(&self) -> Result<(KafkaOptions, Filter), Usage> {
        let options = self.kafka.options(self.records.decoder(Format::Json)?, false)?;
        let options = options
            .ok_or_else(|| Usage("give --brokers and --output-topic, or the daemon's --config".into()))?;
        Ok((options, Filter::new(self.reason.as_deref().unwrap_or_default(), self.since.unwrap_or(0))))
    }

    async fn write_each(self, line: fn(&Letter) -> String) -> anyhow::Result<Ending> {
        let (options, filter) = self.resolve()?;
        let write_all = move || {
            let mut count = 0;
            dead_letters::for_each(&options, &filter, |letter| {
                count += 1;
                let is_read = show::lines(&(line(&letter) + "\n")).map_err(output_error)?;
                Ok(if is_read { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            Ok(count)
        };
        let count: u64 = blocking(write_all).await?;
        stderr::note(format_args!("found {count}"));
        Ok(Ending::Done)
    }

    async fn redrive(self) -> anyhow::Result<Ending> {
        let (options, filter) = self.resolve()?;
        if !self.kafka.names_the_input() {
            return Err(Usage("a redrive needs --input-topic".into()).into());
        }
        let done = blocking(move || dead_letters::redrive(&options, &filter)).await?;
        let mut line = format!("sent {}", done.sent);
        for (name, count) in [("incomplete", done.incomplete), ("purged", done.purged)] {
            if count > 0 {
                line += &format!(", {name} {count}");
            }
        }
        stderr::note(line);
        Ok(if done.incomplete > 0 { Ending::SomeRejected } else { Ending::Done })
    }
}

fn output_error(error: io::Error) -> Error {
    Error::Adapter(format!("cannot write to standard output: {error}"))
}

fn date(letter: &Letter) -> String {
    show::date(letter.time.try_into().unwrap_or(0))
}

fn summary(letter: &Letter) -> String {
    let url = letter.url.as_deref().map_or_else(|| "-".into(), excerpt);
    let one_line = |text: &str| text.replace(['\n', '\t'], " ");
    format!("{}  {}  {url}  {}", date(letter), one_line(&letter.source), one_line(&letter.reason))
}

/// The names that it shares with a line of `--rejects` mean the same.
fn exported(letter: &Letter) -> String {
    let mut headers = Vec::new();
    for (name, value) in &letter.headers {
        let mut header = json!({"name": name});
        add_bytes(&mut header, "value", value.as_deref());
        headers.push(header);
    }
    let Letter { source, url, reason, kind, truncated, purged, .. } = letter;
    let mut line = json!({
        "time": date(letter), "source": source, "url": url, "reason": reason, "kind": kind,
        "headers": headers, "truncated": truncated, "purged": purged,
    });
    add_bytes(&mut line, "key", letter.key.as_deref());
    add_bytes(&mut line, "original", Some(&letter.value[..]).filter(|_| !purged));
    line.to_string()
}

/// Under `name` if they are UTF-8, and under `name_base64` if not.
fn add_bytes(object: &mut Value, name: &str, bytes: Option<&[u8]>) {
    let Some(bytes) = bytes else { return };
    match str::from_utf8(bytes) {
        Ok(text) => object[name] = text.into(),
        Err(_) => object[format!("{name}_base64")] = BASE64_STANDARD.encode(bytes).into(),
    }
}
