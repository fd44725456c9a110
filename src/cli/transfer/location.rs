//! Where `export` reads and `import` writes.

use std::path::Path;
use std::sync::Arc;

use clap::Args;

use crate::cli::Usage;
use crate::cli::client::calls::{Client, ClientSettings};
use crate::cli::settings::StorageSettings;
use crate::cli::settings::jobs::JobStorageSettings;
use crate::cli::settings::kafka::KafkaSettings;
use crate::codec::Decoder;
use crate::jobs::Backend;
use crate::kafka::KafkaOptions;

#[derive(Args)]
pub(crate) struct LocationArgs {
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

pub(crate) enum Location<'a> {
    Documents(&'a Path),
    Kafka(Box<KafkaOptions>),
    ServerDocuments(Client),
    Jobs(Arc<dyn Backend>),
    ServerJobs(Client),
}

impl LocationArgs {
    /// Only the places that the highest layer of settings names are left by now. Among those a server
    /// comes first, then Kafka or PostgreSQL, so that the daemon's own config file names the right one.
    pub async fn open(&self, decoder: Decoder, must_exist: bool) -> anyhow::Result<Location<'_>> {
        if self.client.server.is_some() {
            let client = self.client.connect()?;
            return Ok(if self.jobs {
                Location::ServerJobs(client)
            } else {
                Location::ServerDocuments(client)
            });
        }
        if self.jobs && self.job_storage.is_shared() {
            return self.open_jobs(Path::new("")).await;
        }
        if let Some(options) = self.kafka.options(decoder, false)?.filter(|_| !self.jobs) {
            return Ok(Location::Kafka(Box::new(options)));
        }
        let Some(data) = &self.storage.data else {
            return Err(Usage(
                "say where, with --data, --server, --jobs-database or the Kafka options".into(),
            )
            .into());
        };
        let half = if self.jobs { "jobs" } else { "documents" };
        anyhow::ensure!(
            !must_exist || data.join(half).is_dir(),
            "{} holds no {half} database",
            data.display()
        );
        if self.jobs { self.open_jobs(data).await } else { Ok(Location::Documents(data)) }
    }

    async fn open_jobs(&self, data: &Path) -> anyhow::Result<Location<'_>> {
        Ok(Location::Jobs(self.job_storage.open(&self.storage, data).await?.0))
    }
}
