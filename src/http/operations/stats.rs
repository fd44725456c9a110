//! The routes for those who operate docfold: statistics, rejects and probes.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use actix_web::HttpResponse;
use actix_web::web::{Data, ReqData};
use serde::Serialize;
use utoipa::ToSchema;

use super::disk::DiskStats;
use crate::documents::{RecentReject, Summary};
use crate::http::api::{STORAGE_TIMEOUT, State};
use crate::http::middleware::problem::{Answer, Problem};
use crate::http::middleware::query::Query;
use crate::http::middleware::tokens::Grant;
use crate::jobs::activity::{Activity, Batches};
use crate::jobs::{self, Scheduler};
use crate::service::deployment::Deployment;
use crate::service::in_step::Deliveries;
use crate::service::report::{PartitionReport, PipelineReport, StandbyReport};

/// What this instance is doing. A part that it lacks, or cannot reach, is null.
#[derive(Serialize, ToSchema)]
#[schema(as = Stats)]
pub(crate) struct InstanceStats {
    version: &'static str,
    uptime_seconds: u64,
    pub ready: bool,
    /// Why it is not ready.
    reason: Option<String>,
    /// Whether the token of this request may only read.
    read_only: bool,
    pub documents: Option<DocumentStats>,
    /// By name, `default` included.
    pub queues: Option<BTreeMap<String, JobStats>>,
    /// How many ends of jobs the result topic does not have yet.
    pub unsent_results: Option<u64>,
    pub kafka: Option<KafkaStats>,
    pub disk: Option<DiskStats>,
}

/// Updates since the start.
#[derive(Serialize, ToSchema)]
pub(crate) struct DocumentStats {
    pub emitted: u64,
    pub unchanged: u64,
    pub conflicts: u64,
    pub rejected: u64,
    /// Updates that were dropped because their Url has been purged.
    pub blocked: u64,
    /// Updates that were dropped because they had no Text.
    pub skipped: u64,
    /// Sightings of a Url that has no live page.
    pub unmatched: u64,
    /// Of the emitted updates, those whose blank text replaced another.
    pub erased: u64,
    /// The sightings that an HTTP status has made, by its class, such as `5xx`.
    pub statuses: BTreeMap<String, u64>,
    pub live_actors: usize,
    /// The pages that are not deleted. On Kafka they are those that this instance owns, once it has counted them.
    pub live_pages: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct JobStats {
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
    /// The jobs with this node's workers, once all of those have been busy for two minutes and no job has ended.
    #[schema(value_type = Vec<uuid::Uuid>)]
    pub stuck: Vec<jobs::Id>,
    pub pages: PageStats,
    /// Null until this node has called a processor of batches.
    pub batches: Option<BatchStats>,
    max_payload_bytes: usize,
    pub max_queued: u64,
    /// The bound on starts, such as `20/s`.
    rate: Option<String>,
    #[serde(skip)]
    pub activity: Activity,
}

/// This node's calls of a processor of batches, since the start.
#[derive(Serialize, ToSchema)]
pub(crate) struct BatchStats {
    pub calls: u64,
    /// The jobs of all those calls.
    pub jobs: u64,
    /// The jobs of the last call.
    last: usize,
    /// The most jobs that a call may have.
    limit: usize,
}

/// The pages that are not in step with a queue, over all nodes.
#[derive(Serialize, ToSchema)]
pub(crate) struct PageStats {
    /// Whether this instance feeds the queue with changes.
    fed: bool,
    pub pending: u64,
    pub failed: u64,
    /// The longest that a pending page has been out of step.
    pub oldest_pending_seconds: Option<f64>,
    pub oldest_failed_seconds: Option<f64>,
    /// For how long this instance has had changes that are not queued yet, as when the backlog is full.
    pub behind_seconds: Option<f64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct KafkaStats {
    /// `joining`, `restoring`, `running` or `stalled`.
    phase: &'static str,
    /// Offsets of the changelog that are still to be read.
    pub restore_remaining: u64,
    /// The offsets that this instance has yet to fold.
    lag: i64,
    /// Those of the whole group, as they were up to 2 s ago.
    pub group_lag: Option<u64>,
    pub nulls: u64,
    pub forwarded: u64,
    pub partitions: Vec<PartitionStats>,
    /// The partitions that other instances own and this one follows.
    pub standby: Vec<StandbyStats>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct StandbyStats {
    pub partition: i32,
    /// Offsets of the changelog that are still to be read.
    pub lag: i64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct PartitionStats {
    pub topic: String,
    pub partition: i32,
    committed: i64,
    end: i64,
    pub lag: i64,
}

impl State {
    pub async fn stats(&self) -> InstanceStats {
        let reason = self.readiness().await.err().map(|error| error.to_string());
        let queues = match &self.scheduler {
            Some(scheduler) => tokio::time::timeout(
                STORAGE_TIMEOUT,
                queue_stats(scheduler, self.deployment().ok().and_then(Deployment::deliveries)),
            )
            .await
            .ok()
            .flatten(),
            None => None,
        };
        InstanceStats {
            version: env!("CARGO_PKG_VERSION"),
            uptime_seconds: self.started.elapsed().as_secs(),
            ready: reason.is_none(),
            reason,
            read_only: false,
            documents: self.deployment().ok().map(document_stats),
            queues,
            unsent_results: self.unsent_results(),
            kafka: self.deployment().ok().and_then(Deployment::pipeline).map(kafka_stats),
            disk: match &self.data {
                Some(data) => data.stats().await,
                None => None,
            },
        }
    }
}

fn document_stats(deployment: &dyn Deployment) -> DocumentStats {
    let documents = deployment.documents();
    let summary = documents.summary();
    let Summary { emitted, unchanged, conflicts, rejected, blocked, skipped, unmatched, erased, .. } =
        summary;
    DocumentStats {
        emitted,
        unchanged,
        conflicts,
        rejected,
        blocked,
        skipped,
        unmatched,
        erased,
        statuses: summary.status_classes().collect(),
        live_actors: documents.live_actors(),
        live_pages: deployment.live_pages(),
    }
}

async fn queue_stats(
    scheduler: &Scheduler,
    deliveries: Option<&Deliveries>,
) -> Option<BTreeMap<String, JobStats>> {
    let of_queue = async |queue: Scheduler| {
        queue.stats().await.map(|stats| (queue.queue_name().to_owned(), job_stats(stats, &queue, deliveries)))
    };
    Some(futures::future::try_join_all(scheduler.queues().map(of_queue)).await.ok()?.into_iter().collect())
}

fn job_stats(stats: jobs::Stats, queue: &Scheduler, deliveries: Option<&Deliveries>) -> JobStats {
    let seconds = |age: Option<Duration>| age.map(|age| age.as_secs_f64());
    let batches = stats.activity.batches.map(|Batches { calls, jobs, last, limit }| BatchStats {
        calls,
        jobs,
        last,
        limit,
    });
    let pages = PageStats {
        fed: deliveries.is_some_and(|deliveries| deliveries.feeds(queue.queue_name())),
        pending: stats.pages.pending,
        failed: stats.pages.failed,
        oldest_pending_seconds: seconds(stats.pages.oldest_pending),
        oldest_failed_seconds: seconds(stats.pages.oldest_failed),
        behind_seconds: seconds(deliveries.and_then(|deliveries| deliveries.behind(queue.queue_name()))),
    };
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
        stuck: stats.stuck,
        pages,
        batches,
        activity: stats.activity,
        oldest_queued_seconds: seconds(stats.oldest_queued),
        max_payload_bytes: queue.max_payload_bytes(),
        max_queued: queue.max_queued(),
        rate: queue.rate().map(|rate| rate.to_string()),
    }
}

fn kafka_stats(report: PipelineReport) -> KafkaStats {
    let PipelineReport { phase, restore_remaining, nulls, forwarded, group_lag, .. } = report;
    let mut partitions = Vec::new();
    for PartitionReport { topic, partition, committed, end } in report.partitions {
        partitions.push(PartitionStats { topic, partition, committed, end, lag: end - committed });
    }
    let lag = partitions.iter().map(|partition| partition.lag).sum();
    let standby =
        report.standby.into_iter().map(|StandbyReport { partition, lag }| StandbyStats { partition, lag });
    KafkaStats {
        phase,
        restore_remaining,
        lag,
        group_lag,
        nulls,
        forwarded,
        partitions,
        standby: standby.collect(),
    }
}

/// Get statistics
#[utoipa::path(get, path = "/v1/stats", responses((status = 200, description = "This instance's figures", body = InstanceStats)))]
pub(crate) async fn stats(state: Data<State>, _: Query, grant: Option<ReqData<Grant>>) -> HttpResponse {
    let read_only = grant.is_some_and(|grant| *grant < Grant::Everything);
    HttpResponse::Ok().json(InstanceStats { read_only, ..state.stats().await })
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
pub(crate) async fn rejects(state: Data<State>, _: Query) -> Answer {
    let show = |RecentReject { time, source, url, reason }| RejectView {
        time: time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64,
        source,
        url,
        reason,
    };
    let rejects = state.deployment()?.documents().activity().rejects.iter().cloned().map(show).collect();
    Ok(HttpResponse::Ok().json(Rejects { rejects }))
}

/// Whether the process is alive
///
/// It answers 503 once a step of the work has been stuck for the stall timeout. Restart the process then.
#[utoipa::path(get, path = "/healthz", security(()), responses((status = 200, description = "It is", body = String)))]
pub(crate) async fn healthz(state: Data<State>, _: Query) -> Answer<&'static str> {
    state.liveness().map(|()| "ok\n").map_err(Problem::unavailable)
}

/// Whether it should get traffic
///
/// It answers 503, with the reason, while restoring, stalled, stuck, out of disk or stopping.
#[utoipa::path(get, path = "/readyz", security(()), responses((status = 200, description = "It should", body = String)))]
pub(crate) async fn readyz(state: Data<State>, _: Query) -> Answer<&'static str> {
    state.readiness().await.map(|()| "ready\n").map_err(Problem::unavailable)
}
