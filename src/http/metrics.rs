//! The statistics as Prometheus metrics.

use std::fmt;

use actix_web::HttpResponse;
use actix_web::web::Data;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::api::State;
use super::operations::{DocumentStats, InstanceStats, JobStats, KafkaStats};
use super::problem::Answer;
use crate::documents::LATENCY_BOUNDS;
use crate::error::Error;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// A name, its help, and its series.
type Family = (&'static str, &'static str, Vec<(Labels, f64)>);

/// One scrape. A name that ends in `_total` is a counter's, and any other a gauge's.
#[derive(Debug, Default)]
struct Snapshot {
    families: Vec<Family>,
    /// The sum in seconds, and each bucket's bound and count.
    commits: Option<(f64, Vec<(f64, u64)>)>,
}

impl Snapshot {
    fn add(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.families.push((name, help, vec![(Labels::new(), value)]));
    }

    fn add_by(
        &mut self,
        name: &'static str,
        help: &'static str,
        label: &'static str,
        values: &[(&str, u64)],
    ) {
        let series =
            values.iter().map(|(member, value)| (vec![(label, (*member).to_owned())], *value as f64));
        self.families.push((name, help, series.collect()));
    }

    fn documents(
        &mut self,
        &DocumentStats { emitted, unchanged, conflicts, rejected, blocked, live_actors }: &DocumentStats,
    ) {
        let outcomes = [
            ("emitted", emitted),
            ("unchanged", unchanged),
            ("conflict", conflicts),
            ("rejected", rejected),
            ("blocked", blocked),
        ];
        self.add_by("updates_total", "Updates by outcome", "outcome", &outcomes);
        self.add("live_actors", "Document actors in memory", live_actors as f64);
    }

    fn jobs(&mut self, jobs: &JobStats) {
        let &JobStats { queued, running, succeeded, failed, cancelled, .. } = jobs;
        let counts = [
            ("queued", queued),
            ("running", running),
            ("succeeded", succeeded),
            ("failed", failed),
            ("cancelled", cancelled),
        ];
        self.add_by("jobs", "Retained jobs by status", "status", &counts);
        self.add(
            "oldest_queued_job_age_seconds",
            "Age of the oldest queued job",
            jobs.oldest_queued_seconds.unwrap_or(0.0),
        );
        self.add(
            "unretried_failed_jobs",
            "Retained failed jobs that nobody has retried",
            jobs.unretried as f64,
        );
        self.add("job_attempts_total", "Attempts that this node has finished", jobs.processed as f64);
        self.add(
            "stale_change_jobs_total",
            "Change jobs dropped as older than their key's version",
            jobs.stale_changes as f64,
        );
        self.add("workers", "Worker threads of this node", jobs.threads as f64);
        self.add("busy_workers", "Workers inside the processor", jobs.busy as f64);
        self.add("scheduler_paused", "1 while paused", jobs.paused.into());
        self.add(
            "processor_unavailable",
            "1 while backing off from the processor",
            jobs.unavailable.is_some().into(),
        );
    }

    fn kafka(&mut self, kafka: &KafkaStats) {
        let lags = kafka.partitions.iter().map(|p| {
            (vec![("topic", p.topic.clone()), ("partition", p.partition.to_string())], p.lag as f64)
        });
        self.families.push(("consumer_lag", "Offsets not yet committed, by partition", lags.collect()));
        let lags = kafka.standby.iter().map(|p| (vec![("partition", p.partition.to_string())], p.lag as f64));
        self.families.push((
            "standby_lag",
            "Offsets of the changelog not yet followed, by partition",
            lags.collect(),
        ));
        self.add(
            "restore_remaining_offsets",
            "Offsets of the changelog still to be read",
            kafka.restore_remaining as f64,
        );
        self.add("null_records_total", "Records skipped for their null value", kafka.nulls as f64);
        self.add(
            "forwarded_records_total",
            "Records passed to the instance that owns them",
            kafka.forwarded as f64,
        );
    }

    fn of(stats: &InstanceStats) -> Self {
        let mut snapshot = Self::default();
        snapshot.add("ready", "1 while /readyz succeeds", stats.ready.into());
        if let Some(documents) = &stats.documents {
            snapshot.documents(documents);
        }
        if let Some(jobs) = &stats.jobs {
            snapshot.jobs(jobs);
        }
        if let Some(kafka) = &stats.kafka {
            snapshot.kafka(kafka);
        }
        if let Some(disk) = &stats.disk {
            snapshot.add("disk_used_bytes", "Size of the data directory", disk.used_bytes as f64);
            snapshot.add("disk_free_bytes", "Free space on its disk", disk.free_bytes as f64);
        }
        snapshot
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, help, series) in &self.families {
            // OpenMetrics declares a counter without its suffix, which Prometheus's own text format
            // does not accept. Written like a gauge, it keeps the suffix in both places.
            let kind = if name.ends_with("_total") { MetricType::Counter } else { MetricType::Gauge };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in series {
                if labels.is_empty() {
                    family.encode_gauge(value)?
                } else {
                    family.encode_family(labels)?.encode_gauge(value)?
                }
            }
        }
        if let Some((sum, buckets)) = &self.commits {
            let mut histogram = encoder.encode_descriptor(
                "commit_duration_seconds",
                "Time to commit updates",
                None,
                MetricType::Histogram,
            )?;
            histogram.encode_histogram::<NoLabelSet>(
                *sum,
                buckets.iter().map(|(_, count)| count).sum(),
                buckets,
                None,
            )?;
        }
        Ok(())
    }
}

/// Get Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "In the text format", body = String)))]
pub(super) async fn metrics(state: Data<State>) -> Answer {
    let mut snapshot = Snapshot::of(&state.stats().await);
    snapshot.commits = state.documents.as_ref().map(|service| {
        let activity = service.documents().activity();
        (activity.commit_time.as_secs_f64(), LATENCY_BOUNDS.into_iter().zip(activity.commits).collect())
    });
    let (mut registry, mut body) = (Registry::with_prefix("docfold"), String::new());
    registry.register_collector(Box::new(snapshot));
    text::encode_registry(&mut body, &registry).map_err(|error| Error::Panicked(error.to_string()))?;
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(body))
}
