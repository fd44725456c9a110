//! Arguments, terminal output and exit status. Not part of the library's API.

mod client;
mod daemon;
mod dead_letters;
mod doc;
mod export;
mod fold;
mod import;
mod input;
mod job;
mod job_events;
mod location;
mod many_jobs;
mod output;
mod pages;
mod serve;
mod server;
mod settings;
mod show;
mod signals;
mod terminal;
mod url_set;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::settings::{layers, misspelt};

/// Folds out-of-order updates of web pages, and runs durable jobs.
#[derive(Parser)]
#[command(name = "docfold", version, max_term_width = 110, args_override_self = true)]
#[command(after_help = "\
Settings come from flags, then DOCFOLD_* variables, then the --config file, then defaults.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but some records were rejected.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// A TOML file of settings
    #[arg(long, global = true, value_name = "FILE", env = "DOCFOLD_CONFIG")]
    config: Option<PathBuf>,
    #[command(flatten)]
    logs: settings::LogSettings,
}

#[derive(Subcommand)]
enum Command {
    Fold(fold::Fold),
    /// Run the daemon
    Serve(serve::Serve),
    /// Test the options of `serve`, and change nothing
    Check(serve::Serve),
    Export(export::Export),
    Import(import::Import),
    Doc(doc::Doc),
    Job(job::JobArgs),
    DeadLetters(dead_letters::DeadLetters),
    /// Show what a running daemon is doing
    Status(doc::ClientArgs),
    /// Write a completion script for a shell
    #[command(after_help = "Examples:\n  source <(docfold completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// How a command that did not fail ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Done,
    SomeRejected,
    /// This signal stopped it with work left.
    Interrupted(u8),
}

/// An error in how docfold was called.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match run() {
        Ok(Ending::Done) => ExitCode::SUCCESS,
        Ok(Ending::SomeRejected) => ExitCode::from(3),
        Ok(Ending::Interrupted(signal)) => ExitCode::from(128 + signal),
        Err(error) => {
            terminal::note(format_args!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run() -> anyhow::Result<Ending> {
    let (mut cli, queues) = layers::parse::<Cli>()?;
    if let Command::Serve(serve) | Command::Check(serve) = &mut cli.command {
        serve.jobs.named = queues;
    }
    terminal::start_logs(&cli.logs, matches!(cli.command, Command::Serve(_)))?;
    misspelt::warn_of_variables(&layers::variables(&Cli::command()));
    server::raise_descriptor_limit();
    actix_rt::System::new().block_on(async {
        match cli.command {
            Command::Fold(fold) => fold.run().await,
            Command::Serve(serve) => daemon::run(serve).await,
            Command::Check(serve) => serve.check().await,
            Command::Doc(doc) => doc.run().await,
            Command::Job(job) => job.run().await,
            Command::DeadLetters(letters) => letters.run().await,
            Command::Status(client) => doc::status(client).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "docfold", &mut script);
                Ok(show::bytes(&script).map(|()| Ending::Done)?)
            }
            Command::Export(export) => export.run().await,
            Command::Import(import) => import.run().await,
        }
    })
}
