//! The statistics as Prometheus metrics.

use std::collections::BTreeMap;
use std::fmt;

use actix_web::HttpResponse;
use actix_web::web::Data;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::stats::{DocumentStats, InstanceStats, JobStats, KafkaStats, PageStats};
use crate::http::api::State;
use crate::http::middleware::problem::Answer;
use crate::http::middleware::query::Query;
use crate::jobs::activity::Activity;
use crate::support::error::Error;
use crate::support::histogram::Histogram;

const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

/// The series of each metric, by its name and its help.
type Families<T> = BTreeMap<(&'static str, &'static str), Vec<(Labels, T)>>;

/// One scrape. A name that ends in `_total` is a counter's, and any other a gauge's.
#[derive(Debug, Default)]
struct Snapshot {
    numbers: Families<f64>,
    histograms: Families<Histogram>,
}

impl Snapshot {
    fn series(&mut self, name: &'static str, help: &'static str) -> &mut Vec<(Labels, f64)> {
        self.numbers.entry((name, help)).or_default()
    }

    fn add(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.series(name, help).push((Labels::new(), value));
    }

    fn add_times(&mut self, name: &'static str, help: &'static str, labels: Labels, times: &Histogram) {
        self.histograms.entry((name, help)).or_default().push((labels, times.clone()));
    }

    fn documents(&mut self, stats: &DocumentStats) {
        let outcomes = [
            ("emitted", stats.emitted),
            ("unchanged", stats.unchanged),
            ("conflict", stats.conflicts),
            ("rejected", stats.rejected),
            ("blocked", stats.blocked),
            ("skipped", stats.skipped),
            ("unmatched", stats.unmatched),
        ];
        let series = outcomes.map(|(outcome, count)| (vec![("outcome", outcome.to_owned())], count as f64));
        self.series("updates_total", "Updates by outcome").extend(series);
        self.add("erased_texts_total", "Texts that a blank one has replaced", stats.erased as f64);
        let statuses =
            stats.statuses.iter().map(|(class, count)| (vec![("class", class.clone())], *count as f64));
        self.series("status_sightings_total", "Updates whose HTTP status has kept the page's text")
            .extend(statuses);
        self.add("live_actors", "Document actors in memory", stats.live_actors as f64);
        if let Some(live) = stats.live_pages {
            self.add("live_pages", "Pages of this instance that are not deleted", live as f64);
        }
    }

    fn queue(&mut self, queue: &str, jobs: &JobStats) {
        let labels = || vec![("queue", queue.to_owned())];
        let with = |label, member: &str| vec![("queue", queue.to_owned()), (label, member.to_owned())];
        let counts = [
            ("queued", jobs.queued),
            ("running", jobs.running),
            ("succeeded", jobs.succeeded),
            ("failed", jobs.failed),
            ("cancelled", jobs.cancelled),
        ];
        self.series("queue_jobs", "Retained jobs by status")
            .extend(counts.map(|(status, count)| (with("status", status), count as f64)));
        let Activity { outcomes, waiting, running, .. } = &jobs.activity;
        self.series("queue_attempts_total", "Attempts that this node has finished, by outcome")
            .extend(outcomes.iter().map(|(outcome, count)| (with("outcome", outcome), *count as f64)));
        self.add_times(
            "queue_wait_seconds",
            "Time from a job's acceptance to its first start",
            labels(),
            waiting,
        );
        self.add_times("queue_run_seconds", "Time of an attempt in the processor", labels(), running);

        let mut add = |name, help, value: f64| self.series(name, help).push((labels(), value));
        let oldest = jobs.oldest_queued_seconds.unwrap_or(0.0);
        let (stuck, unavailable) = (!jobs.stuck.is_empty(), jobs.unavailable.is_some());
        add("queue_oldest_queued_job_age_seconds", "Age of the oldest queued job", oldest);
        add(
            "queue_unretried_failed_jobs",
            "Retained failed jobs that nobody has retried",
            jobs.unretried as f64,
        );
        let PageStats {
            pending, failed, oldest_pending_seconds, oldest_failed_seconds, behind_seconds, ..
        } = jobs.pages;
        add("queue_pending_pages", "Pages whose newest job is queued or running", pending as f64);
        add("queue_failed_pages", "Pages whose newest job has failed", failed as f64);
        add(
            "queue_oldest_pending_page_age_seconds",
            "The longest that a pending page has been out of step",
            oldest_pending_seconds.unwrap_or(0.0),
        );
        add(
            "queue_oldest_failed_page_age_seconds",
            "The longest that a failed page has been out of step",
            oldest_failed_seconds.unwrap_or(0.0),
        );
        add(
            "queue_behind_seconds",
            "For how long changes have waited to be queued",
            behind_seconds.unwrap_or(0.0),
        );
        if let Some(batches) = &jobs.batches {
            add("queue_batches_total", "This node's calls of a processor of batches", batches.calls as f64);
            add("queue_batched_jobs_total", "The jobs of those calls", batches.jobs as f64);
        }
        add("queue_max_queued_jobs", "The limit of the backlog", jobs.max_queued as f64);
        add("queue_workers", "Worker threads of this node", jobs.threads as f64);
        add("queue_busy_workers", "Workers inside the processor", jobs.busy as f64);
        add(
            "queue_stuck",
            "1 once every worker has been busy for two minutes and no job has ended",
            stuck.into(),
        );
        add("queue_paused", "1 while paused", jobs.paused.into());
        add("queue_processor_unavailable", "1 while backing off from the processor", unavailable.into());
    }

    fn kafka(&mut self, kafka: &KafkaStats) {
        let lags = kafka.partitions.iter().map(|p| {
            (vec![("topic", p.topic.clone()), ("partition", p.partition.to_string())], p.lag as f64)
        });
        self.series("consumer_lag", "Offsets not yet committed, by partition").extend(lags);
        let lags = kafka.standby.iter().map(|p| (vec![("partition", p.partition.to_string())], p.lag as f64));
        self.series("standby_lag", "Offsets of the changelog not yet followed, by partition").extend(lags);
        if let Some(lag) = kafka.group_lag {
            self.add("group_lag", "Offsets that the whole group has not yet committed", lag as f64);
        }
        let &KafkaStats { restore_remaining: remaining, nulls, forwarded, .. } = kafka;
        self.add("restore_remaining_offsets", "Offsets of the changelog still to be read", remaining as f64);
        self.add("null_records_total", "Records skipped for their null value", nulls as f64);
        self.add(
            "forwarded_records_total",
            "Records passed to the instance that owns them",
            forwarded as f64,
        );
    }

    fn of(stats: &InstanceStats) -> Self {
        let mut snapshot = Self::default();
        snapshot.add("ready", "1 while /readyz succeeds", stats.ready.into());
        if let Some(documents) = &stats.documents {
            snapshot.documents(documents);
        }
        for (queue, jobs) in stats.queues.iter().flatten() {
            snapshot.queue(queue, jobs);
        }
        if let Some(unsent) = stats.unsent_results {
            snapshot.add("unsent_results", "Ends of jobs not yet in the result topic", unsent as f64);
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
        for ((name, help), series) in &self.numbers {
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
        for ((name, help), series) in &self.histograms {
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
pub(crate) async fn metrics(state: Data<State>, _: Query) -> Answer {
    let mut snapshot = Snapshot::of(&state.stats().await);
    if let Ok(service) = state.deployment() {
        let commits = &service.documents().activity().commits;
        snapshot.add_times("commit_duration_seconds", "Time to commit updates", Labels::new(), commits);
    }
    let (mut registry, mut body) = (Registry::with_prefix("docfold"), String::new());
    registry.register_collector(Box::new(snapshot));
    text::encode_registry(&mut body, &registry).map_err(|error| Error::Panicked(error.to_string()))?;
    Ok(HttpResponse::Ok().content_type(CONTENT_TYPE).body(body))
}
