//! The statistics as Prometheus metrics.

use std::collections::BTreeMap;
use std::fmt;

use actix_web::HttpResponse;
use actix_web::web::Data;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::api::State;
use super::operations::{DocumentStats, InstanceStats, JobStats, KafkaStats};
use super::problem::Answer;
use crate::error::Error;
use crate::histogram::Histogram;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// A name, its help, and its series.
type Family = (&'static str, &'static str, Vec<(Labels, f64)>);

/// As `Family`, for a histogram.
type Histograms = (&'static str, &'static str, Vec<(Labels, Histogram)>);

/// Reads a figure of one queue.
type Figure = fn(&JobStats) -> f64;

/// The name and the help of each figure that has one series for each queue.
const QUEUE_FIGURES: [(&str, &str, Figure); 8] = [
    ("queue_oldest_queued_job_age_seconds", "Age of the oldest queued job", |jobs| {
        jobs.oldest_queued_seconds.unwrap_or(0.0)
    }),
    ("queue_unretried_failed_jobs", "Retained failed jobs that nobody has retried", |jobs| {
        jobs.unretried as f64
    }),
    ("queue_stale_change_jobs_total", "Change jobs dropped as older than their key's version", |jobs| {
        jobs.stale_changes as f64
    }),
    ("queue_max_queued_jobs", "The limit of the backlog", |jobs| jobs.max_queued as f64),
    ("queue_workers", "Worker threads of this node", |jobs| jobs.threads as f64),
    ("queue_busy_workers", "Workers inside the processor", |jobs| jobs.busy as f64),
    ("queue_paused", "1 while paused", |jobs| jobs.paused.into()),
    ("queue_processor_unavailable", "1 while backing off from the processor", |jobs| {
        jobs.unavailable.is_some().into()
    }),
];

fn counts_of(jobs: &JobStats) -> [(&'static str, u64); 5] {
    let &JobStats { queued, running, succeeded, failed, cancelled, .. } = jobs;
    [
        ("queued", queued),
        ("running", running),
        ("succeeded", succeeded),
        ("failed", failed),
        ("cancelled", cancelled),
    ]
}

/// One scrape. A name that ends in `_total` is a counter's, and any other a gauge's.
#[derive(Debug, Default)]
struct Snapshot {
    families: Vec<Family>,
    histograms: Vec<Histograms>,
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
        &DocumentStats { emitted, unchanged, conflicts, rejected, blocked, skipped, erased, live_actors }: &DocumentStats,
    ) {
        let outcomes = [
            ("emitted", emitted),
            ("unchanged", unchanged),
            ("conflict", conflicts),
            ("rejected", rejected),
            ("blocked", blocked),
            ("skipped", skipped),
        ];
        self.add_by("updates_total", "Updates by outcome", "outcome", &outcomes);
        self.add("erased_texts_total", "Texts that an update with no Text has emptied", erased as f64);
        self.add("live_actors", "Document actors in memory", live_actors as f64);
    }

    fn queues(&mut self, queues: &BTreeMap<String, JobStats>) {
        let (mut counts, mut outcomes, mut waiting, mut running) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (name, jobs) in queues {
            let with = |label, member: &str| vec![("queue", name.clone()), (label, member.to_owned())];
            counts.extend(counts_of(jobs).map(|(status, count)| (with("status", status), count as f64)));
            let activity = &jobs.activity;
            outcomes.extend(
                activity.outcomes.iter().map(|(outcome, count)| (with("outcome", outcome), *count as f64)),
            );
            for (series, times) in [(&mut waiting, &activity.waiting), (&mut running, &activity.running)] {
                series.push((vec![("queue", name.clone())], times.clone()));
            }
        }
        self.families.push(("queue_jobs", "Retained jobs by status", counts));
        self.families.push((
            "queue_attempts_total",
            "Attempts that this node has finished, by outcome",
            outcomes,
        ));
        self.histograms.push((
            "queue_wait_seconds",
            "Time from a job's acceptance to its first start",
            waiting,
        ));
        self.histograms.push(("queue_run_seconds", "Time of an attempt in the processor", running));
        for (name, help, figure) in QUEUE_FIGURES {
            let series = queues.iter().map(|(queue, jobs)| (vec![("queue", queue.clone())], figure(jobs)));
            self.families.push((name, help, series.collect()));
        }
    }

    /// The figures of the queue `default`, without a label for the queue.
    fn jobs(&mut self, jobs: &JobStats) {
        self.add_by("jobs", "Retained jobs by status", "status", &counts_of(jobs));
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
        if let Some(queues) = &stats.queues {
            snapshot.queues(queues);
        }
        if let Some(unsent) = stats.unsent_results {
            snapshot.add(
                "unsent_results",
                "Ends of jobs that the result topic does not have yet",
                unsent as f64,
            );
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
        for (name, help, series) in &self.histograms {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Histogram)?;
            for (labels, histogram) in series {
                if labels.is_empty() {
                    encode_buckets(&mut family, histogram)?
                } else {
                    encode_buckets(&mut family.encode_family(labels)?, histogram)?
                }
            }
        }
        Ok(())
    }
}

fn encode_buckets(encoder: &mut MetricEncoder<'_>, Histogram { buckets, sum }: &Histogram) -> fmt::Result {
    let count = buckets.iter().map(|(_, count)| count).sum();
    encoder.encode_histogram::<NoLabelSet>(sum.as_secs_f64(), count, buckets, None)
}

/// Get Prometheus metrics
#[utoipa::path(get, path = "/metrics", responses((status = 200, description = "In the text format", body = String)))]
pub(super) async fn metrics(state: Data<State>) -> Answer {
    let mut snapshot = Snapshot::of(&state.stats().await);
    if let Some(service) = &state.documents {
        let commits = service.documents().activity().commits.clone();
        snapshot.histograms.push((
            "commit_duration_seconds",
            "Time to commit updates",
            vec![(Labels::new(), commits)],
        ));
    }
    let (mut registry, mut body) = (Registry::with_prefix("docfold"), String::new());
    registry.register_collector(Box::new(snapshot));
    text::encode_registry(&mut body, &registry).map_err(|error| Error::Panicked(error.to_string()))?;
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(body))
}
