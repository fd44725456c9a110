//! The task that removes jobs and events once they are past their retention.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::jobs::backend::Backend;
use crate::jobs::rules::Retention;
use crate::model::QueueName;
use crate::support::error::{Error, Result};

/// A result topic that nobody has sent to for this long is warned of, at this interval.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

pub(crate) async fn run(backend: Arc<dyn Backend>, retentions: Vec<(QueueName, Retention)>) {
    let shortest = retentions.iter().map(|(_, kept)| kept.others.min(kept.failed)).min().unwrap_or_default();
    let interval = (shortest / 10).clamp(Duration::from_millis(50), Duration::from_secs(10));
    let (mut failing, mut next_warning) = (false, Instant::now());
    loop {
        // This comes before the pause, so that the other nodes learn of our retentions at once.
        let agreed = backend.agree_on_retention(retentions.clone()).await;
        tokio::time::sleep(interval).await;
        let result = async {
            expire_all(&*backend, &agreed?).await?;
            if Instant::now() >= next_warning {
                next_warning = Instant::now() + ABANDONED_AFTER;
                warn_of_abandoned_readers(&*backend).await?;
            }
            Ok(())
        };
        let result = result.await;
        match &result {
            Err(Error::Stopping) => return,
            Err(error) if !failing => {
                tracing::warn!(%error, "cannot remove expired jobs, and will try again")
            }
            Ok(()) if failing => tracing::info!("expired jobs are removed again"),
            _ => {}
        }
        failing = result.is_err();
    }
}

/// The events of all queues are one log, so they are kept for the longest of the queues' retentions.
async fn expire_all(backend: &dyn Backend, retentions: &[(QueueName, Retention)]) -> Result<()> {
    let longest = retentions.iter().map(|(_, kept)| kept.others).max().unwrap_or_default();
    let mut has_more = true;
    while has_more {
        has_more = backend.expire_events(longest).await?;
        for (queue, retention) in retentions {
            has_more |= backend.expire(queue.clone(), *retention).await?;
        }
    }
    Ok(())
}

async fn warn_of_abandoned_readers(backend: &dyn Backend) -> Result<()> {
    for topic in backend.readers_unseen_for(ABANDONED_AFTER).await? {
        tracing::warn!(
            topic,
            "no node sends results to this topic, so no job that ends can expire; start one with --result-topic, or \
             give the results up with `docfold job forget-results`"
        );
    }
    Ok(())
}
