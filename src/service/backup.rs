//! One stream that holds a whole deployment: its jobs, and each page with its receipts.
//!
//! A page comes after its receipts. When it is restored, its change therefore finds what each queue had been
//! given, and makes a job only where that differs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::delivery::registration::fed_queues;
use super::deployment::Deployment;
use crate::codec::backup::BackupLine;
use crate::documents::pages::catalogue::{self, Catalogue};
use crate::documents::pages::prefixes;
use crate::documents::{Operation, Selection};
use crate::jobs::{Backend, Placement};
use crate::model::{
    Action, Command, Content, Document, Job, JobRecord, JobState, KeyState, QueueName, StoredPage,
    UNBLOCKED_GENERATION, UrlRange,
};
use crate::support::error::{Error, Result};

/// Each queue that may have receipts, and whether it inherits the pages of formats 1 and 2.
type Queues = BTreeMap<QueueName, bool>;

pub(crate) async fn lines(
    pages: Arc<dyn Catalogue>,
    jobs: Option<Arc<dyn Backend>>,
) -> Result<BoxStream<'static, Result<BackupLine>>> {
    let mut queues = Queues::new();
    if let Some(backend) = &jobs {
        queues.extend(backend.queues().await?.into_iter().map(|queue| (queue, false)));
        for (name, inherits) in fed_queues(&**backend).await? {
            queues.insert(name.parse()?, inherits);
        }
    }
    let job_lines = stream::iter(jobs.clone())
        .flat_map(|backend| backend.export())
        .map_ok(|record| BackupLine::Job(record.into()));
    let steps = catalogue::steps(pages, UrlRange::default());
    let page_lines = steps.and_then(move |pages| page_lines(pages, jobs.clone(), queues.clone()));
    let page_lines = page_lines.map_ok(|lines| stream::iter(lines.into_iter().map(Ok))).try_flatten();
    let [start, end] = [BackupLine::Start, BackupLine::End].map(|line| stream::iter([Ok(line)]));
    Ok(start.chain(job_lines).chain(page_lines).chain(end).boxed())
}

async fn page_lines(
    pages: Vec<StoredPage>,
    jobs: Option<Arc<dyn Backend>>,
    queues: Queues,
) -> Result<Vec<BackupLine>> {
    let mut lines = Vec::new();
    for (backend, (queue, inherits)) in std::iter::repeat(jobs).map_while(|backend| backend).zip(queues) {
        let keys = backend.keys(pages.iter().map(|page| queue.digest_of(page.url())).collect()).await?;
        for (page, key) in pages.iter().zip(keys) {
            let job =
                key.and_then(recalled).or_else(|| (inherits && page.is_inherited).then(|| assumed(page)));
            lines.extend(job.map(|job| {
                BackupLine::Receipt(
                    Job { key: Some(page.url().to_owned()), queue: queue.clone(), ..job }.into(),
                )
            }));
        }
    }
    lines.extend(pages.into_iter().map(|page| BackupLine::Document(page.document)));
    Ok(lines)
}

/// A job that is still queued counts as failed here. That matters only if the backup lacks the job, which was
/// then added while the backup ran, and healing makes up for it.
fn recalled(key: KeyState) -> Option<Job> {
    let receipt = key.receipt?;
    let (status, error, finished_at) = match (receipt.status, receipt.delivered) {
        (JobState::Queued, _) => {
            (JobState::Failed, Some("its job was not in the backup".into()), receipt.since)
        }
        (JobState::Succeeded, Some((_, at))) => (JobState::Succeeded, None, at),
        (status, _) => (status, receipt.error, receipt.since),
    };
    Some(Job {
        id: key.latest,
        status,
        error,
        created_at: receipt.since,
        finished_at: Some(finished_at),
        generation: key.generation,
        version: key.version.0,
        revision: key.version.1,
        fingerprint: key.fingerprint,
        details: receipt.details,
        ..Job::default()
    })
}

/// The job that a queue is taken to have had for an inherited page.
fn assumed(page: &StoredPage) -> Job {
    let Content { fingerprint, details } = Content::of(&page.document, page.digest);
    let generation = page.document.generation;
    Job {
        status: JobState::Succeeded,
        finished_at: Some(0),
        generation,
        fingerprint: Some(fingerprint),
        details,
        ..Job::default()
    }
}

/// Restores `lines`, with their jobs in `backend`. What has happened to a page since the backup stays.
pub(crate) async fn restore(
    deployment: &dyn Deployment,
    lines: Vec<BackupLine>,
    backend: Option<&dyn Backend>,
) -> Result<()> {
    let documents = restore_jobs(lines, backend).await?;
    if documents.is_empty() {
        return Ok(());
    }
    documents.iter().try_for_each(|document| deployment.documents().limits().check_import(document))?;
    let Since { purged, overruled, changed } = Since::backup_of(&documents, deployment).await?;

    // The old jobs of these pages may just have come back.
    if !purged.is_empty() {
        deployment.overrule(Operation::Purge, Selection::urls(purged)).await?;
    }
    if let Some(backend) = backend.filter(|_| !overruled.is_empty()) {
        backend.purge(overruled).await?;
    }
    if let Some(deliveries) = deployment.deliveries() {
        deliveries.overtake_old_jobs(&changed).await?;
    }
    let taken = deployment.take(documents, Command::new(Action::Restore)).await?;
    taken.into_iter().try_for_each(|taken| taken.map(drop))
}

/// The pages of a backup that the deployment has moved on from.
#[derive(Default)]
struct Since {
    /// Those that are blocked, by name or by a prefix.
    purged: Vec<String>,
    /// Those in a later generation, with that generation.
    overruled: Vec<(String, u64)>,
    /// Those that are newer, and not blocked.
    changed: Vec<StoredPage>,
}

impl Since {
    async fn backup_of(documents: &[Document], deployment: &dyn Deployment) -> Result<Self> {
        let documents = || documents.iter().filter(|document| !document.blocked);
        let urls: Vec<String> = documents().map(|document| document.url().to_owned()).collect();
        let stored = deployment.instances().describe(&urls).await?;
        let mut stored: HashMap<_, _> =
            stored.into_iter().map(|page| (page.url().to_owned(), page)).collect();
        let prefixes = prefixes::list(&*deployment.instances()).await?;

        let mut since = Self::default();
        for old in documents() {
            let url = old.url().to_owned();
            let Some(page) = stored.remove(&url) else {
                let is_covered = prefixes.iter().any(|prefix| url.starts_with(prefix));
                since.purged.extend((is_covered && old.generation < UNBLOCKED_GENERATION).then_some(url));
                continue;
            };
            let now = &page.document;
            if now.blocked {
                since.purged.push(url);
            } else if (now.generation, now.fetch_time) > (old.generation, old.fetch_time) {
                since.overruled.extend((now.generation > old.generation).then_some((url, now.generation)));
                since.changed.push(page);
            }
        }
        Ok(since)
    }
}

/// Stores the jobs and the receipts among `lines`, and returns the documents.
async fn restore_jobs(lines: Vec<BackupLine>, backend: Option<&dyn Backend>) -> Result<Vec<Document>> {
    let (mut documents, mut stored) = (Vec::new(), Vec::new());
    let no_jobs = || {
        Error::Conflict(
            "the backup has jobs, and this server has no queues; start it with its processor".into(),
        )
    };
    for line in lines {
        match line {
            BackupLine::Job(record) => stored.push(backend.ok_or_else(no_jobs)?.put(*record, Placement::Add)),
            BackupLine::Receipt(job) => {
                let record = JobRecord { job: *job, ..JobRecord::default() };
                stored.push(backend.ok_or_else(no_jobs)?.put(record, Placement::Receipt));
            }
            BackupLine::Document(document) => documents.push(document),
            BackupLine::Start | BackupLine::End => {}
        }
    }
    try_join_all(stored).await.map(|_| documents)
}
