//! `docfold wait`.

use std::time::Duration;

use anyhow::anyhow;
use clap::Args;

use super::calls::{Away, Client};
use super::doc::ClientArgs;
use crate::cli::Ending;
use crate::cli::settings::duration;
use crate::cli::terminal::{show, stderr};
use crate::http::ProgressView;

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Wait until the input so far is folded, and the jobs of its pages have ended
///
/// Exits with 0 if no page is failed, with 3 if some are, and with 1 at the timeout. A page that has no job, as after
/// `import --no-jobs`, shows only in `doc list --out-of-step`.
#[derive(Args)]
pub(crate) struct Wait {
    /// Only this queue [default: all]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,

    /// Give up after this long
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    client: ClientArgs,
}

impl Wait {
    pub async fn run(self) -> anyhow::Result<Ending> {
        let client = self.client.settings.connect()?;
        let progress = until_done(&client, self.queue.as_deref(), self.timeout).await?;
        if self.client.json {
            show::json(&serde_json::json!({"failed": progress.failed, "failed_urls": progress.failed_urls}))?;
        }
        Ok(report(&progress))
    }
}

pub(super) fn report(progress: &ProgressView) -> Ending {
    if progress.failed == 0 {
        stderr::note("no page is pending or failed");
        return Ending::Done;
    }
    let pages =
        if progress.failed == 1 { "1 page has".into() } else { format!("{} pages have", progress.failed) };
    stderr::note(format_args!("{pages} failed; `docfold doc explain URL` says why"));
    for url in &progress.failed_urls {
        stderr::note(format_args!("  {}", url.escape_debug()));
    }
    Ending::SomeRejected
}

/// Once it has begun, a wait outlasts a restart of the daemon.
pub(super) async fn until_done(
    client: &Client,
    queue: Option<&str>,
    timeout: Option<Duration>,
) -> anyhow::Result<ProgressView> {
    let mut obstacle = "the daemon has not answered".to_owned();
    let waiting = async {
        let (bar, mut cursor, mut pause, mut has_warned) =
            (stderr::counter("pages pending"), None, FIRST_PAUSE, false);
        loop {
            let request = client
                .get("/v1/documents/progress")
                .query(&[("queue", queue), ("cursor", cursor.as_deref())]);
            match client.json::<ProgressView>(request).await {
                Ok(progress) if progress.done => return Ok(progress),
                Ok(progress) => {
                    bar.set_position(progress.pending);
                    obstacle = match progress.pending {
                        0 => "the input is not yet folded and queued".into(),
                        1 => "1 page is pending".into(),
                        pending => format!("{pending} pages are pending"),
                    };
                    cursor = Some(progress.next);
                }
                Err(error)
                    if error
                        .downcast_ref::<Away>()
                        .is_some_and(|away| away.has_answered || cursor.is_some()) =>
                {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(reason = %error, "waiting for the daemon");
                    }
                    obstacle = error.to_string();
                }
                Err(error) => return Err(error),
            }
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause + pause / 4);
        }
    };
    let ended = tokio::time::timeout(timeout.unwrap_or(Duration::MAX), waiting).await;
    ended.map_err(|_| anyhow!("the timeout has passed: {obstacle}"))?
}
