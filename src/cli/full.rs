//! The commands that a build with `cli-fold` alone lacks.

use clap::Subcommand;

use super::Ending;
use super::client::{doc, job, wait};
use super::daemon::{lifecycle, serve};
use super::settings::layers::QueueTables;
use super::settings::queue_tables::named_queues;
use super::transfer::{backup, dead_letters, export, import};

#[derive(Subcommand)]
pub(super) enum FullCommand {
    /// Run the daemon
    Serve(serve::Serve),
    /// Test the options of `serve`, and change nothing
    Check(serve::Serve),
    Export(export::Export),
    Import(import::Import),
    Backup(backup::Backup),
    Restore(backup::Restore),
    Doc(doc::Doc),
    Wait(wait::Wait),
    Job(job::JobArgs),
    DeadLetters(dead_letters::DeadLetters),
    /// Show what a running daemon is doing
    Status(doc::ClientArgs),
}

impl FullCommand {
    pub async fn run(mut self, queues: &QueueTables) -> anyhow::Result<Ending> {
        if let Self::Serve(serve) | Self::Check(serve) = &mut self {
            serve.jobs.named = named_queues(queues)?;
        }
        match self {
            Self::Serve(serve) => lifecycle::run(serve).await,
            Self::Check(serve) => serve.check().await,
            Self::Export(export) => export.run().await,
            Self::Import(import) => import.run().await,
            Self::Backup(backup) => backup.run().await,
            Self::Restore(restore) => restore.run().await,
            Self::Wait(wait) => wait.run().await,
            Self::Doc(doc) => doc.run().await,
            Self::Job(job) => job.run().await,
            Self::DeadLetters(letters) => letters.run().await,
            Self::Status(client) => doc::status(client).await,
        }
    }
}
