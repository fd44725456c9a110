//! `docfold doc sweep`.

use clap::Args;

use super::calls::Client;
use crate::cli::Ending;
use crate::cli::terminal::show;
use crate::http::{PageSweepAnswer, PageSweepRequest, Time};

#[derive(Args)]
pub(crate) struct Sweep {
    /// What the Urls of the crawl start with
    #[arg(long, value_name = "PREFIX")]
    prefix: String,
    /// When the crawl began: a number as in FetchTime, or a date if the daemon has --time-unit
    #[arg(long, value_name = "TIME")]
    not_seen_since: String,
    /// Change nothing and fail if more than this share of the live pages would go [default: 0.1]
    #[arg(long, value_name = "SHARE", value_parser = share)]
    max_share: Option<f64>,
    /// Only count the pages
    #[arg(long)]
    dry_run: bool,
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give a share from 0 to 1, such as 0.25")
}

impl Sweep {
    pub async fn run(self, client: &Client, as_json: bool) -> anyhow::Result<Ending> {
        let Self { prefix, not_seen_since, max_share, dry_run } = self;
        let request =
            PageSweepRequest { prefix, not_seen_since: Time::Text(not_seen_since), max_share, dry_run };
        let answer: PageSweepAnswer =
            client.json(client.post_untimed("/v1/documents/sweep")?.json(&request)).await?;
        if answer.over_max_share {
            tracing::warn!("that is more than --max-share allows, so the sweep would be refused");
        }
        if as_json {
            show::json(&answer)?;
        } else {
            let verb = if dry_run { "would delete" } else { "deleted" };
            show::line(format_args!("{verb} {} of {} live pages", answer.matched, answer.live))?;
        }
        Ok(Ending::Done)
    }
}
