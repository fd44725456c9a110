//! A search index that follows the pages of two instances, by way of `examples/indexer.py`.

use std::collections::BTreeMap;
use std::process::Command;

use rdkafka::producer::{BaseRecord, Producer};
use serde_json::{Value, json};

use crate::support::deployment::Deployment;
use crate::support::postgres::POSTGRES;
use crate::support::process::{Finished, Sandbox};
use crate::support::updates::{Doc, corpus, expected, finals, generate};
use crate::support::web::Web;
use crate::support::{PATIENCE, eventually};

/// Each Url's title and text.
type Pages = BTreeMap<String, (String, String)>;

struct Site {
    deployment: Deployment,
    sandbox: Sandbox,
}

/// As a crawler writes it, with the text's first line for a title.
fn crawled(page: &Doc) -> Value {
    let title: String = page.text.lines().next().unwrap_or_default().chars().take(80).collect();
    json!({"url": page.url, "fetch_time": page.fetch_time, "pub_date": page.pub_date, "text": page.text, "title": title})
}

impl Site {
    fn send(&self, records: impl IntoIterator<Item = Value>) {
        let producer = self.deployment.producer(&[]);
        for record in records {
            let value = record.to_string();
            producer
                .send(BaseRecord::<(), _>::to(&self.deployment.input).payload(&value))
                .map_err(|(error, _)| error)
                .unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    fn query(&self, sql: &str) -> Vec<Vec<String>> {
        let script = "import json, sqlite3, sys\n\
            with sqlite3.connect(sys.argv[1]) as database: print(json.dumps(database.execute(sys.argv[2]).fetchall()))";
        let mut python = Command::new("python3");
        serde_json::from_str(
            &Finished::of(python.args(["-c", script]).arg(self.sandbox.path("index")).arg(sql)).ok(),
        )
        .unwrap()
    }

    /// Repeats a command while the instances are regrouping.
    fn run(&self, web: &Web, arguments: &str) -> String {
        let run = || self.sandbox.run(&format!("{arguments} --server {}", web.base));
        eventually(&format!("`{arguments}` succeeds"), || Some(run()).filter(|run| run.code == Some(0)))
            .stdout
    }

    /// Waits for the work to end, checks that the index has the live pages of an export, and returns them.
    fn assert_indexed(&self, web: &Web) -> Pages {
        self.deployment.drained();
        self.run(web, "wait");
        let mut exported = Pages::new();
        for page in self.run(web, "export").lines().map(|line| line.parse::<Value>().unwrap()) {
            let text = |value: &Value| value.as_str().unwrap().to_owned();
            if page["Deleted"].is_null() {
                exported.insert(text(&page["Url"]), (text(&page["Meta"]["title"]), text(&page["Text"])));
            }
        }
        let rows = self.query("SELECT url, title, text FROM search ORDER BY url");
        let wanted =
            exported.iter().map(|(url, (title, text))| vec![url.clone(), title.clone(), text.clone()]);
        assert!(rows.into_iter().eq(wanted), "the index differs from the export");
        exported
    }
}

fn the_index_ends_equal_to_the_export(updates: &[Doc]) {
    let mut site = Site { deployment: Deployment::new(4), sandbox: Sandbox::new() };
    site.deployment.format = docfold::codec::Format::Json;
    let indexer = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/indexer.py");
    let options = format!(
        "--extended-fields --keep-fields title --change-jobs text-and-meta --jobs-database {} --job-lease 3s \
         --worker --threads 1 --batch-size 64 -- python3 {indexer} {}",
        POSTGRES.database().0,
        site.sandbox.path("index").display()
    );
    let mut daemons = [(); 2].map(|()| site.deployment.running(&options));
    let web = daemons[0].web();
    let (early, late) = updates.split_at(updates.len() / 2);
    site.send(early.iter().map(crawled));
    daemons[1].start();
    site.send(late.iter().map(crawled));
    let pages = finals(&expected(updates));
    assert!(
        site.assert_indexed(&web)
            .into_values()
            .map(|(_, text)| text)
            .eq(pages.iter().map(|page| page.text.clone()))
    );

    let ([gone, taken_down], pinned) = ([&pages[0], &pages[1]], &pages[2..52]);
    site.send([json!({"url": gone.url, "fetch_time": gone.fetch_time + 1, "deleted": true})]);
    site.run(&web, &format!("doc purge {}", taken_down.url));
    site.send([crawled(&Doc { fetch_time: taken_down.fetch_time + 1, ..taken_down.clone() })]);
    let version =
        |page: &Doc, fetch_time, text: &str| crawled(&Doc { fetch_time, text: text.into(), ..page.clone() });
    site.send(pinned.iter().map(|page| version(page, page.fetch_time * 1000, "in milliseconds")));
    daemons[1].wipe("data");
    daemons[1].start();
    let indexed = site.assert_indexed(&web);
    assert!(!indexed.contains_key(&gone.url) && !indexed.contains_key(&taken_down.url));

    let repaired: String =
        pinned.iter().map(|page| format!("{}\n", version(page, page.fetch_time + 1, "repaired"))).collect();
    site.sandbox.write("repaired", repaired);
    site.run(&web, "import --replace --keep-fields title repaired");
    daemons[1].start();
    site.deployment.drained();
    site.send(pinned[..10].iter().map(|page| version(page, page.fetch_time + 2, "refetchedsince")));
    let indexed = site.assert_indexed(&web);
    assert!(pinned[10..].iter().all(|page| indexed[&page.url].1 == "repaired"));
    assert_eq!(site.query("SELECT url FROM search WHERE search MATCH 'title:refetchedsince'").len(), 10);

    site.query("DELETE FROM search");
    site.run(&web, "doc reprocess --all");
    daemons[1].start();
    assert_eq!(site.assert_indexed(&web).len(), pages.len() - 2);
}

#[test]
fn an_index_follows_deletions_a_purge_a_repair_and_a_reprocessing() {
    the_index_ends_equal_to_the_export(&generate(1, 600, 100, 200));
}

#[test]
#[ignore = "needs DOCFOLD_TEST_CORPUS, a JSON Lines file of real updates"]
fn an_index_follows_a_real_corpus() {
    the_index_ends_equal_to_the_export(&corpus());
}
