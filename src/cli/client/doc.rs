//! `docfold doc` and `docfold status`.

use clap::{Args, Subcommand};
use serde_json::Value;

use super::calls::{Client, ClientSettings};
use super::{in_step, pages, sweep};
use crate::cli::Ending;
use crate::cli::fold::input::InputArgs;
use crate::cli::settings::RecordSettings;
use crate::cli::terminal::show;
use crate::cli::terminal::signals::Signals;
use crate::codec::{Decoder, Format};
use crate::documents::{Document, Limits};
use crate::http::JobView;

/// What every client command takes.
#[derive(Args)]
pub(crate) struct ClientArgs {
    /// Write JSON instead of a table
    #[arg(long, global = true)]
    pub json: bool,
    #[command(flatten)]
    pub settings: ClientSettings,
}

/// Read and write the documents of a running daemon
#[derive(Args)]
#[command(after_help = "\
Examples:
  docfold doc put updates.jsonl
  docfold doc get https://example.com/tides
  docfold doc get --job https://example.com/tides
  docfold doc list --prefix https://example.com/
  docfold doc purge --prefix https://example.com/private/
  docfold doc sweep --prefix https://example.com/ --not-seen-since 1714564800 --dry-run
  docfold doc explain https://example.com/tides
  docfold doc reprocess --out-of-step --wait
  docfold doc verify --fix indexed.jsonl")]
pub(crate) struct Doc {
    #[command(subcommand)]
    command: DocCommand,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Subcommand)]
enum DocCommand {
    /// Show a document
    Get {
        /// Its Url, exactly as it was given
        url: String,
        /// Show its latest job instead
        #[arg(long)]
        job: bool,
        /// The queue of that job [default: default]
        #[arg(long, value_name = "NAME", requires = "job")]
        queue: Option<String>,
    },
    /// Send updates from files or standard input, read with the daemon's settings unless others are given
    Put {
        #[command(flatten)]
        input: InputArgs,
        #[command(flatten)]
        records: RecordSettings,
    },
    /// List documents in the order of their Urls, without their texts
    List(pages::List),
    /// Take pages down, empty their jobs, and drop their updates from now on
    Purge(pages::Purge),
    /// Let purged pages be fetched again
    Unblock(pages::Pages),
    /// Queue a job for the present state of each live page, and of each deleted one that is named
    Reprocess(pages::Reprocess),
    /// Delete the live pages that a crawl has not met
    Sweep(sweep::Sweep),
    /// Say why a page is or is not indexed
    Explain {
        /// Its Url, exactly as it was given
        url: String,
    },
    /// Compare what an index holds with the documents, and exit with 3 if they differ
    Verify(in_step::Verify),
}

impl Doc {
    pub async fn run(self) -> anyhow::Result<Ending> {
        let (client, json) = (self.client.settings.connect()?, self.client.json);
        match self.command {
            DocCommand::Get { url, job: true, queue } => {
                let request = client.get("/v1/documents/job").query(&[("url", Some(url)), ("queue", queue)]);
                show::object(&client.json::<JobView>(request).await?, json)?;
            }
            DocCommand::Get { url, job: false, .. } => {
                let mut document: Value =
                    client.json(client.get("/v1/documents").query(&[("url", url)])).await?;
                let text = document.get_mut("Text").filter(|_| !json).map(Value::take);
                show::object(&document, json)?;
                if let Some(Value::String(text)) = text {
                    show::line(format_args!("\n{text}"))?;
                }
            }
            DocCommand::Put { input, records } => return put(&client, &input, &records, json).await,
            DocCommand::List(list) => return list.run(&client, json).await,
            DocCommand::Purge(purge) => return purge.run(&client, json).await,
            DocCommand::Sweep(sweep) => return sweep.run(&client, json).await,
            DocCommand::Explain { url } => return in_step::explain(&client, &url, json).await,
            DocCommand::Verify(verify) => return verify.run(&client).await,
            DocCommand::Unblock(pages) => return pages.unblock(&client, json).await,
            DocCommand::Reprocess(reprocess) => return reprocess.run(&client, json).await,
        }
        Ok(Ending::Done)
    }
}

pub(crate) fn json_lines(documents: &[Document]) -> Vec<u8> {
    let mut body = Vec::new();
    for document in documents {
        Format::Json.encode_update(document, &mut body);
        body.push(b'\n');
    }
    body
}

/// Reads records as the daemon would, unless the command has settings of its own.
pub(crate) async fn decoder_for(
    client: &Client,
    records: &RecordSettings,
    format: Format,
) -> anyhow::Result<Decoder> {
    let own = records.decoder(format)?;
    let daemons: Decoder = client.json(client.get("/v1/documents/decoder")).await?;
    let limits = if own.limits == Limits::default() { &daemons.limits } else { &own.limits }.clone();
    Ok(if records.shape_the_input() { own } else { daemons.format(format) }.limits(limits))
}

async fn put(
    client: &Client,
    input: &InputArgs,
    records: &RecordSettings,
    json: bool,
) -> anyhow::Result<Ending> {
    let mut input = input.start(decoder_for(client, records, input.format).await?, Signals::listen()?)?;
    let (mut sent, mut refused) = (0, 0);
    while let Some(updates) = input.next_to_send().await? {
        let request = client.post("/v1/documents/batch?decoded=true").body(json_lines(&updates));
        let answers = client.send_patiently(request).await?.text().await?;
        for (update, line) in updates.iter().zip(answers.lines()) {
            let answer: Value = serde_json::from_str(line)?;
            let outcome = match (answer["error"]["detail"].as_str(), answer["changed"].as_bool()) {
                (Some(reason), _) => format!("rejected ({reason})"),
                (None, _) if answer["blocked"] == true || answer["document"]["Blocked"] == true => {
                    "blocked".into()
                }
                (None, _) if answer["skipped"] == true => "skipped".into(),
                (None, Some(changed)) => if changed { "changed" } else { "unchanged" }.into(),
                (None, None) => "accepted".into(),
            };
            if answer["error"].is_null() {
                sent += 1;
            } else {
                refused += 1;
            }
            if json {
                show::line(line)
            } else {
                show::line(format_args!("{outcome:9}  {}", update.url().escape_debug()))
            }?;
        }
    }
    Ok(input.finish_with(refused, |rejected| format!("sent {sent}, rejected {rejected}")))
}

pub(crate) async fn status(arguments: ClientArgs) -> anyhow::Result<Ending> {
    let client = arguments.settings.connect()?;
    let stats: Value = client.json(client.get("/v1/stats")).await?;
    show::object(&stats, arguments.json)?;
    Ok(Ending::Done)
}
