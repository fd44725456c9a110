//! `docfold doc list`, `purge`, `unblock` and `reprocess`.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::ops::Bound;
use std::path::PathBuf;

use anyhow::Context;
use clap::{ArgGroup, Args};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::calls::Client;
use super::{url_list, wait};
use crate::cli::terminal::signals::Signals;
use crate::cli::terminal::{show, stderr};
use crate::cli::{Ending, Usage};
use crate::http::{PagesAnswer, PagesRequest, PrefixList};
use crate::model::MAX_LISTING;
use crate::support::error::excerpt;

#[derive(Args)]
pub(crate) struct List {
    /// Only the Urls that start with this
    #[arg(long, value_name = "PREFIX", default_value = "", hide_default_value = true)]
    prefix: String,
    /// List deleted and purged pages too
    #[arg(long)]
    deleted: bool,
    /// Only the pages that are not current in a queue, deleted ones too
    #[arg(long)]
    out_of_step: bool,

    /// That queue [default: default, or the only fed one]
    #[arg(long, value_name = "NAME", requires = "out_of_step")]
    queue: Option<String>,

    /// List the purged prefixes, under which no new page is accepted
    #[arg(long, conflicts_with_all = ["prefix", "deleted", "limit", "after", "out_of_step"])]
    blocked_prefixes: bool,
    /// Stop after this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Start after this Url
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true)]
    after: String,
}

#[derive(Deserialize)]
struct ListPage {
    documents: Vec<Box<RawValue>>,
    next: Option<String>,
}

impl List {
    pub async fn run(self, client: &Client, as_json: bool) -> anyhow::Result<Ending> {
        if self.blocked_prefixes {
            return list_blocked_prefixes(client, as_json).await;
        }
        let (mut cursor, mut left) = (self.after.clone(), self.limit.unwrap_or(u64::MAX));
        loop {
            let limit = left.min(MAX_LISTING as u64);
            let query =
                (("prefix", &self.prefix), ("cursor", &cursor), ("deleted", self.deleted), ("limit", limit));
            let request = client.get("/v1/documents/list").query(&query);
            let request = request.query(&(("out_of_step", self.out_of_step), ("queue", &self.queue)));
            let page: ListPage = client.json(request).await.map_err(|error| cut_off(error, &cursor))?;
            let mut lines = String::new();
            for document in &page.documents {
                lines += &if as_json { document.get().to_owned() } else { listed(document.get().parse()?) };
                lines.push('\n');
            }
            let has_reader = lines.is_empty() || show::lines(&lines)?;
            left = left.saturating_sub(page.documents.len() as u64);
            match page.next {
                Some(next) if has_reader && left > 0 => cursor = next,
                _ => return Ok(Ending::Done),
            }
        }
    }
}

async fn list_blocked_prefixes(client: &Client, as_json: bool) -> anyhow::Result<Ending> {
    let PrefixList { prefixes } = client.json(client.get("/v1/documents/blocked-prefixes")).await?;
    for prefix in prefixes {
        let line =
            if as_json { json!({"Prefix": prefix}).to_string() } else { prefix.replace('\n', r"\u000a") };
        show::line(line)?;
    }
    Ok(Ending::Done)
}

/// One line: the fetch time, the state, the Url and any title.
fn listed(document: Value) -> String {
    let state = match (document["Blocked"] == true, document["Deleted"] == true) {
        (true, _) => "purged",
        (false, true) => "deleted",
        (false, false) => "live",
    };
    let url = document["Url"].as_str().unwrap_or_default().replace('\n', r"\u000a");
    let title = document["Meta"]["title"].as_str().map(|title| format!("  {}", excerpt(title)));
    let standing = document["State"].as_str().map(|standing| format!("{standing:7}  ")).unwrap_or_default();
    format!(
        "{:>13}  {state:7}  {standing}{url}{}",
        document["FetchTime"].to_string(),
        title.unwrap_or_default()
    )
}

fn cut_off(error: anyhow::Error, cursor: &str) -> anyhow::Error {
    if cursor.is_empty() { error } else { anyhow::anyhow!("{error:#}; {}", stderr::how_to_go_on(cursor)) }
}

/// The pages that a command is for.
#[derive(Args)]
#[command(group(ArgGroup::new("pages").required(true)))]
pub(crate) struct Pages {
    /// Their Urls, exactly as they were given
    #[arg(value_name = "URL", group = "pages")]
    urls: Vec<String>,
    /// A file with one of their Urls a line; `-` means standard input
    #[arg(long, value_name = "FILE", group = "pages")]
    from: Option<PathBuf>,
    /// Every Url that starts with this
    #[arg(long, value_name = "PREFIX", group = "pages")]
    prefix: Option<String>,
    /// Only count the pages
    #[arg(long)]
    dry_run: bool,
    /// Start after this Url, to go on with a command that was cut off
    #[arg(long, value_name = "URL")]
    after: Option<String>,
}

#[derive(Args)]
pub(crate) struct Purge {
    #[command(flatten)]
    pages: Pages,
    /// Do not ask before purging by prefix
    #[arg(short, long)]
    yes: bool,
}

#[derive(Args)]
#[command(mut_group("pages", |group| group.required(false)))]
pub(crate) struct Reprocess {
    #[command(flatten)]
    pages: Pages,
    /// Every live page
    #[arg(long, group = "pages")]
    all: bool,
    /// Only the pages that are failed or missing in the queue, deleted ones too; by itself, all of those
    #[arg(long)]
    out_of_step: bool,

    /// Show progress, and end as `docfold wait` does
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,

    /// The jobs' priority; live work has 0
    #[arg(long, value_name = "N", default_value = "-1", allow_negative_numbers = true)]
    priority: i32,
    /// The queue of the jobs [default: default]
    #[arg(long, value_name = "NAME")]
    queue: Option<String>,
}

/// A route that acts on pages, and the words for what it does.
struct Verb {
    route: &'static str,
    done: &'static str,
    would: &'static str,
}

const PURGE: Verb = Verb { route: "/v1/documents/purge", done: "purged", would: "would purge" };
const UNBLOCK: Verb = Verb { route: "/v1/documents/unblock", done: "unblocked", would: "would unblock" };
const REPROCESS: Verb = Verb { route: "/v1/documents/reprocess", done: "queued", would: "would queue" };

impl Purge {
    pub async fn run(self, client: &Client, as_json: bool) -> anyhow::Result<Ending> {
        if let Some(prefix) = &self.pages.prefix
            && !(self.yes || self.pages.dry_run)
            && io::stdin().is_terminal()
        {
            let count = PagesRequest { dry_run: true, ..self.pages.request()? };
            let mut progress = Progress::new(count);
            progress.run(client, &PURGE).await?;
            let question = format!(
                "Purge {} that start with {}? That cannot be undone.",
                stderr::counted(progress.matched, "page"),
                excerpt(prefix)
            );
            anyhow::ensure!(progress.matched == 0 || stderr::confirm(&question)?, "nothing was purged");
        }
        carry_out(client, &PURGE, self.pages.request()?, as_json).await
    }
}

impl Reprocess {
    pub async fn run(self, client: &Client, as_json: bool) -> anyhow::Result<Ending> {
        let mut request = PagesRequest {
            priority: Some(self.priority),
            queue: self.queue.clone(),
            out_of_step: self.out_of_step,
            ..self.pages.request()?
        };
        if request.urls.is_none() && request.prefix.is_none() {
            if !(self.all || self.out_of_step) {
                return Err(Usage(
                    "say which pages: give their Urls, --from, --prefix, --all or --out-of-step".into(),
                )
                .into());
            }
            request.prefix = Some(String::new());
        }
        match carry_out(client, &REPROCESS, request, as_json).await? {
            Ending::Done if self.wait => {
                Ok(wait::report(&wait::until_done(client, self.queue.as_deref(), None).await?))
            }
            ending => Ok(ending),
        }
    }
}

impl Pages {
    pub async fn unblock(self, client: &Client, as_json: bool) -> anyhow::Result<Ending> {
        carry_out(client, &UNBLOCK, self.request()?, as_json).await
    }

    fn request(&self) -> anyhow::Result<PagesRequest> {
        if self.prefix.as_deref() == Some("") {
            return Err(Usage("the prefix is empty, and so would match every page".into()).into());
        }
        let urls = match &self.from {
            Some(file) => Vec::from_iter(url_list::read(file)?),
            None => self.urls.clone(),
        };
        Ok(PagesRequest {
            urls: (!urls.is_empty()).then_some(urls),
            prefix: self.prefix.clone(),
            dry_run: self.dry_run,
            limit: Some(MAX_LISTING),
            cursor: self.after.clone(),
            ..PagesRequest::default()
        })
    }
}

/// How far a command has come. The request's cursor is past all that is done.
struct Progress {
    request: PagesRequest,
    /// The Urls that are named, if any are. A request has only those of its step.
    urls: Option<BTreeSet<String>>,
    matched: u64,
    unknown: u64,
    queued: Option<u64>,
}

impl Progress {
    fn new(mut request: PagesRequest) -> Self {
        Self {
            urls: request.urls.take().map(BTreeSet::from_iter),
            request,
            matched: 0,
            unknown: 0,
            queued: None,
        }
    }

    async fn run(&mut self, client: &Client, verb: &Verb) -> anyhow::Result<()> {
        let bar = stderr::counter("pages");
        loop {
            // One Url more than the step takes makes the daemon answer with a cursor.
            let rest =
                (self.request.cursor.as_deref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
            let step =
                |urls: &BTreeSet<String>| urls.range::<str, _>(rest).take(MAX_LISTING + 1).cloned().collect();
            self.request.urls = self.urls.as_ref().map(step);
            let response = client.send_patiently(client.post(verb.route).json(&self.request)).await?;
            let answer: PagesAnswer = response.json().await.context("the daemon's answer broke off")?;
            self.matched += answer.matched;
            self.unknown += answer.unknown;
            self.queued = answer.queued.map(|queued| queued + self.queued.unwrap_or(0));
            bar.set_position(self.matched);
            if answer.next.is_none() {
                return Ok(());
            }
            self.request.cursor = answer.next;
        }
    }
}

async fn carry_out(
    client: &Client,
    verb: &Verb,
    request: PagesRequest,
    as_json: bool,
) -> anyhow::Result<Ending> {
    let (mut progress, mut signals) = (Progress::new(request), Signals::listen()?);
    let result = tokio::select! {
        result = progress.run(client, verb) => Some(result),
        () = signals.wait() => None,
    };
    let Progress { request, matched, unknown, queued, .. } = progress;
    let cursor = request.cursor.unwrap_or_default();
    let Some(result) = result else {
        stderr::note(cut_off(
            anyhow::anyhow!("stopped by a signal after {}", stderr::counted(matched, "page")),
            &cursor,
        ));
        return Ok(Ending::Interrupted(signals.received().unwrap_or_default()));
    };
    result.map_err(|error| cut_off(error, &cursor))?;
    if unknown > 0 {
        tracing::warn!("there is no document for {unknown} of the Urls; they compare byte for byte");
    }
    if as_json {
        let mut counts = json!({"matched": matched, "unknown": unknown});
        if let Some(queued) = queued {
            counts["queued"] = queued.into();
        }
        show::json(&counts)?;
    } else if request.dry_run {
        show::line(format_args!("{} {}", verb.would, stderr::counted(matched, "page")))?;
    } else {
        let done = queued.unwrap_or(matched);
        let rest = if done < matched {
            format!("; {} had a job waiting already", stderr::counted(matched - done, "page"))
        } else {
            String::new()
        };
        show::line(format_args!("{} {}{rest}", verb.done, stderr::counted(done, "page")))?;
    }
    Ok(Ending::Done)
}
