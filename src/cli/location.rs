//! Where `export` reads and `import` writes.

use std::path::Path;

use clap::Args;

use super::Usage;
use super::client::{Client, ClientSettings};
use super::settings::StorageSettings;
use super::settings::jobs::JobStorageSettings;
use super::settings::kafka::KafkaSettings;
use crate::adapters::kafka::KafkaOptions;
use crate::codec::Decoder;
use crate::jobs::BackendHandle;

#[derive(Args)]
pub(super) struct LocationArgs {
    /// Jobs, with their payloads and results, instead of documents
    #[arg(long)]
    jobs: bool,
    #[command(flatten)]
    client: ClientSettings,
    #[command(flatten)]
    pub storage: StorageSettings,
    #[command(flatten)]
    job_storage: JobStorageSettings,
    #[command(flatten)]
    kafka: KafkaSettings,
}

pub(super) enum Location<'a> {
    Documents(&'a Path),
    Kafka(Box<KafkaOptions>),
    ServerDocuments(Client),
    Jobs(BackendHandle),
    ServerJobs(Client),
}

impl LocationArgs {
    /// Only the places that the highest layer of settings names are left by now. Among those a server
    /// comes first, then Kafka or PostgreSQL, so that the daemon's own config file names the right one.
    pub async fn open(&self, decoder: Decoder, must_exist: bool) -> anyhow::Result<Location<'_>> {
        if self.client.server.is_some() {
            return self.client.connect().map(if self.jobs {
                Location::ServerJobs
            } else {
                Location::ServerDocuments
            });
        }
        if self.jobs && self.job_storage.is_shared() {
            return Ok(Location::Jobs(self.job_storage.open(&self.storage, Path::new("")).await?));
        }
        if let Some(options) = self.kafka.options(decoder, false)?.filter(|_| !self.jobs) {
            return Ok(Location::Kafka(Box::new(options)));
        }
        let missing =
            || Usage("say where, with --data, --server, --jobs-database or the Kafka options".into());
        let (data, half) =
            (self.storage.data.as_deref().ok_or_else(missing)?, if self.jobs { "jobs" } else { "documents" });
        anyhow::ensure!(
            !must_exist || data.join(half).is_dir(),
            "{} holds no {half} database",
            data.display()
        );
        Ok(if self.jobs {
            Location::Jobs(self.job_storage.open(&self.storage, data).await?)
        } else {
            Location::Documents(data)
        })
    }
}
