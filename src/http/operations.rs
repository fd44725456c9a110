//! The routes for those who operate docfold: statistics, rejects and probes.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

use actix_web::HttpResponse;
use actix_web::web::Data;
use serde::Serialize;
use utoipa::ToSchema;

use super::api::{STORAGE_TIMEOUT, State};
use super::problem::{Answer, Problem};
use crate::adapters::report::{PartitionReport, PipelineReport, StandbyReport};
use crate::adapters::service::DocumentService;
use crate::documents::{Documents, RecentReject, Summary};
use crate::jobs::activity::Activity;
use crate::jobs::{self, Scheduler};

/// What this instance is doing. A part that it lacks, or cannot reach, is null.
#[derive(Serialize, ToSchema)]
#[schema(as = Stats)]
pub(super) struct InstanceStats {
    version: &'static str,
    uptime_seconds: u64,
    pub ready: bool,
    /// Why it is not ready.
    reason: Option<String>,
    pub documents: Option<DocumentStats>,
    /// Those of the queue `default`.
    pub jobs: Option<JobStats>,
    /// By name, `default` included.
    pub queues: Option<BTreeMap<String, JobStats>>,
    /// How many ends of jobs the result topic does not have yet.
    pub unsent_results: Option<u64>,
    pub kafka: Option<KafkaStats>,
    pub disk: Option<DiskStats>,
}

/// Updates since the start.
#[derive(Serialize, ToSchema)]
pub(super) struct DocumentStats {
    pub emitted: u64,
    pub unchanged: u64,
    pub conflicts: u64,
    pub rejected: u64,
    /// Updates that were dropped because their Url has been purged.
    pub blocked: u64,
    /// Updates that were dropped because they had no Text.
    pub skipped: u64,
    /// Of the emitted updates, those that had no Text and so emptied a page's text.
    pub erased: u64,
    pub live_actors: usize,
}

#[derive(Clone, Serialize, ToSchema)]
pub(super) struct JobStats {
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// Those of the failed jobs that nobody has retried.
    pub unretried: u64,
    pub cancelled: u64,
    pub oldest_queued_seconds: Option<f64>,
    pub paused: bool,
    pub threads: usize,
    pub busy: usize,
    /// Attempts that this node has finished since it started.
    pub processed: u64,
    /// Why the processor is unavailable.
    pub unavailable: Option<String>,
    /// Change jobs that this node has dropped as older than their key's version.
    pub stale_changes: u64,
    max_payload_bytes: usize,
    pub max_queued: u64,
    /// The bound on starts, such as `20/s`.
    rate: Option<String>,
    #[serde(skip)]
    pub activity: Activity,
}

#[derive(Serialize, ToSchema)]
pub(super) struct KafkaStats {
    /// `joining`, `restoring`, `running` or `stalled`.
    phase: &'static str,
    /// Offsets of the changelog that are still to be read.
    pub restore_remaining: u64,
    lag: i64,
    pub nulls: u64,
    pub forwarded: u64,
    pub partitions: Vec<PartitionStats>,
    /// The partitions that other instances own and this one follows.
    pub standby: Vec<StandbyStats>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct StandbyStats {
    pub partition: i32,
    /// Offsets of the changelog that are still to be read.
    pub lag: i64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct PartitionStats {
    pub topic: String,
    pub partition: i32,
    committed: i64,
    end: i64,
    pub lag: i64,
}

#[derive(Serialize, ToSchema)]
pub(super) struct DiskStats {
    pub used_bytes: u64,
    pub free_bytes: u64,
}

impl State {
    pub async fn stats(&self) -> InstanceStats {
        let reason = self.readiness().await.err().map(|error| error.to_string());
        let queues = match &self.scheduler {
            Some(scheduler) => {
                tokio::time::timeout(STORAGE_TIMEOUT, queue_stats(scheduler)).await.ok().flatten()
            }
            None => None,
        };
        let own = self.scheduler.as_ref().zip(queues.as_ref());
        InstanceStats {
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: self.started.elapsed().as_secs(),
            ready: reason.is_none(),
            reason,
            documents: self.documents.as_ref().map(|service| document_stats(service.documents())),
            jobs: own.and_then(|(scheduler, queues)| queues.get(scheduler.queue_name()).cloned()),
            queues,
            unsent_results: self.unsent_results(),
            kafka: self.documents.as_ref().and_then(DocumentService::pipeline).map(kafka_stats),
            disk: self.data.as_deref().and_then(disk_stats),
        }
    }
}

fn document_stats(documents: &Documents) -> DocumentStats {
    let Summary { emitted, unchanged, conflicts, rejected, blocked, skipped, erased } = documents.summary();
    DocumentStats {
        emitted,
        unchanged,
        conflicts,
        rejected,
        blocked,
        skipped,
        erased,
        live_actors: documents.live_actors(),
    }
}

async fn queue_stats(scheduler: &Scheduler) -> Option<BTreeMap<String, JobStats>> {
    let of_queue = async |queue: Scheduler| {
        queue.stats().await.map(|stats| (queue.queue_name().to_owned(), job_stats(stats, &queue)))
    };
    Some(futures::future::try_join_all(scheduler.queues().map(of_queue)).await.ok()?.into_iter().collect())
}

fn job_stats(stats: jobs::Stats, queue: &Scheduler) -> JobStats {
    JobStats {
        queued: stats.queued,
        running: stats.running,
        succeeded: stats.succeeded,
        failed: stats.failed,
        unretried: stats.unretried,
        cancelled: stats.cancelled,
        paused: stats.paused,
        threads: stats.threads,
        busy: stats.busy,
        processed: stats.processed,
        unavailable: stats.unavailable,
        stale_changes: stats.stale_changes,
        activity: stats.activity,
        oldest_queued_seconds: stats.oldest_queued.map(|age| age.as_secs_f64()),
        max_payload_bytes: queue.max_payload_bytes(),
        max_queued: queue.max_queued(),
        rate: queue.rate().map(|rate| rate.to_string()),
    }
}

fn kafka_stats(report: PipelineReport) -> KafkaStats {
    let PipelineReport { phase, restore_remaining, nulls, forwarded, .. } = report;
    let mut partitions = Vec::new();
    for PartitionReport { topic, partition, committed, end } in report.partitions {
        partitions.push(PartitionStats { topic, partition, committed, end, lag: end - committed });
    }
    let lag = partitions.iter().map(|partition| partition.lag).sum();
    let standby =
        report.standby.into_iter().map(|StandbyReport { partition, lag }| StandbyStats { partition, lag });
    KafkaStats { phase, restore_remaining, lag, nulls, forwarded, partitions, standby: standby.collect() }
}

fn disk_stats(data: &Path) -> Option<DiskStats> {
    let disk = rustix::fs::statvfs(data).ok()?;
    let used_bytes = ["documents", "jobs"].into_iter().map(|name| bytes_on_disk(&data.join(name))).sum();
    Some(DiskStats { used_bytes, free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize) })
}

fn bytes_on_disk(directory: &Path) -> u64 {
    const BLOCK: u64 = 512;
    let mut bytes = 0;
    for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
        match entry.metadata() {
            Ok(metadata) if metadata.is_dir() => bytes += bytes_on_disk(&entry.path()),
            Ok(metadata) => bytes += metadata.blocks() * BLOCK,
            Err(_) => {}
        }
    }
    bytes
}

/// Get statistics
#[utoipa::path(get, path = "/v1/stats", responses((status = 200, description = "This instance's figures", body = InstanceStats)))]
pub(super) async fn stats(state: Data<State>) -> HttpResponse {
    HttpResponse::Ok().json(state.stats().await)
}

#[derive(Serialize, ToSchema)]
struct Rejects {
    /// Newest first.
    rejects: Vec<RejectView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Reject)]
struct RejectView {
    /// Milliseconds since 1970.
    time: u64,
    source: String,
    /// If one could be found in the record.
    url: Option<String>,
    reason: String,
}

/// List the last few rejected updates
#[utoipa::path(get, path = "/v1/rejects", responses((status = 200, description = "Those of this instance", body = Rejects)))]
pub(super) async fn rejects(state: Data<State>) -> Answer {
    let show = |RecentReject { time, source, url, reason }| RejectView {
        time: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
        source,
        url,
        reason,
    };
    let rejects = state.documents()?.documents().activity().rejects.iter().cloned().map(show).collect();
    Ok(HttpResponse::Ok().json(Rejects { rejects }))
}

/// Whether the process is alive
///
/// It answers 503 once a step of the work has been stuck for the stall timeout. Restart the process then.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is", body = String)))]
pub(super) async fn healthz(state: Data<State>) -> Answer<&'static str> {
    state.liveness().map(|()| "ok\n").map_err(Problem::unavailable)
}

/// Whether it should get traffic
///
/// It answers 503, with the reason, while restoring, stalled, stuck, out of disk or stopping.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, description = "It should", body = String)))]
pub(super) async fn readyz(state: Data<State>) -> Answer<&'static str> {
    state.readiness().await.map(|()| "ready\n").map_err(Problem::unavailable)
}
