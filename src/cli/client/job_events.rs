//! `docfold job events`.

use clap::Args;

use super::calls::Client;
use crate::cli::terminal::{show, stderr};
use crate::http::EventList;
use crate::support::error::excerpt;

/// What one request waits; the command then asks again.
const POLL_SECONDS: u32 = 30;

#[derive(Args)]
pub(crate) struct Events {
    /// Keep waiting for more
    #[arg(short, long)]
    follow: bool,
    /// Start after this cursor [default: from the oldest event that is kept]
    #[arg(long, default_value = "", hide_default_value = true)]
    cursor: String,
}

impl Events {
    /// With `as_json`, each event is a line of JSON.
    pub async fn run(self, client: &Client, queue: Option<&str>, as_json: bool) -> anyhow::Result<()> {
        let (mut cursor, wait) = (self.cursor, if self.follow { POLL_SECONDS } else { 0 });
        loop {
            let request = client.get("/v1/jobs/events").query(&[("cursor", &cursor)]);
            let request = request.query(&[("wait", wait)]).query(&[("queue", queue)]);
            let answer =
                async { anyhow::Ok(client.send_patiently(request).await?.json::<EventList>().await?) };
            let page = answer.await.map_err(|error| cut_off(error, &cursor))?;
            let mut lines = String::new();
            for event in &page.events {
                let key = event.key.as_deref().map(excerpt).unwrap_or_default();
                let line = match as_json {
                    true => serde_json::to_string(event)?,
                    false => format!(
                        "{}  {}  {:9}  {}  {key}",
                        show::date(event.finished_at),
                        event.id,
                        event.status,
                        event.queue
                    ),
                };
                lines.push_str(line.trim_end());
                lines.push('\n');
            }
            if !show::lines(&lines)? {
                return Ok(());
            }
            if page.next == cursor && !self.follow {
                stderr::note(format_args!("for later events, add --cursor {}", stderr::harmless(&cursor)));
                return Ok(());
            }
            cursor = page.next;
        }
    }
}

fn cut_off(error: anyhow::Error, cursor: &str) -> anyhow::Error {
    if cursor.is_empty() {
        error
    } else {
        error.context(format!("the events after --cursor {}", stderr::harmless(cursor)))
    }
}
