//! Arguments, terminal output and exit status. Not part of the library's API.

#[cfg(feature = "cli")]
pub(crate) mod client;
#[cfg(feature = "cli")]
pub(crate) mod daemon;
mod ending;
pub(crate) mod fold;
#[cfg(feature = "cli")]
mod full;
mod settings;
pub(crate) mod terminal;
#[cfg(feature = "cli")]
pub(crate) mod transfer;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::ending::{Ending, Usage};
use self::settings::{layers, misspelt};

/// Folds out-of-order updates of web pages, and runs durable jobs.
#[derive(Parser)]
#[command(name = "docfold", version, max_term_width = 110, args_override_self = true)]
#[command(after_help = "\
Settings come from flags, then DOCFOLD_* variables, then the --config file, then defaults.
Exit status: 0 done, 1 failed, 2 wrong usage, 3 done but with rejected records or pages out of step.")]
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
    Fold(Box<fold::command::Fold>),
    #[cfg(feature = "cli")]
    #[command(flatten)]
    Full(Box<full::FullCommand>),
    /// Write a completion script for a shell
    #[command(after_help = "Examples:\n  source <(docfold completions bash)")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match run() {
        Ok(Ending::Done) => ExitCode::SUCCESS,
        Ok(Ending::SomeRejected) => ExitCode::from(3),
        Ok(Ending::Interrupted(signal)) => ExitCode::from(128 + signal),
        Err(error) => {
            terminal::stderr::note(format_args!("error: {error:#}"));
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run() -> anyhow::Result<Ending> {
    #[cfg_attr(not(feature = "cli"), allow(unused_variables, reason = "only the daemon has queues"))]
    let (cli, queues) = layers::parse::<Cli>()?;
    terminal::stderr::start_logs(&cli.logs, cli.command.is_the_daemon())?;
    misspelt::warn_of_variables(&layers::variables(&Cli::command()));
    raise_descriptor_limit();
    actix_rt::System::new().block_on(async {
        match cli.command {
            Command::Fold(fold) => fold.run().await,
            #[cfg(feature = "cli")]
            Command::Full(command) => command.run(&queues).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "docfold", &mut script);
                match std::io::stdout().write_all(&script) {
                    Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
                    _ => Ok(Ending::Done),
                }
            }
        }
    })
}

impl Command {
    fn is_the_daemon(&self) -> bool {
        #[cfg(feature = "cli")]
        if let Self::Full(command) = self {
            return matches!(**command, full::FullCommand::Serve(_));
        }
        false
    }
}

/// Each client and each file of the store holds a descriptor, and the usual soft limit is 1024.
fn raise_descriptor_limit() {
    const WANTED: u64 = 1 << 16;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(u64::MAX).min(WANTED);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|now| now.max(wanted)), maximum });
}
