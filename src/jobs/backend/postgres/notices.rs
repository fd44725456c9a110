//! How nodes wake each other, through `NOTIFY`. A notice can be lost, so a poll stands behind it.

use std::sync::Arc;
use std::time::Duration;

use super::connection::{Connection, Database};
use crate::error::Result;
use crate::jobs::events::Events;
use crate::model::Id;

const RECONNECT: Duration = Duration::from_millis(500);
/// A notification holds under 8000 bytes.
const IDS_PER_NOTICE: usize = 200;

/// What a transaction has to tell. A notice is a word, and then the ids that it is about.
#[derive(Default)]
pub(super) struct Notices {
    pub available: bool,
    pub finished: Vec<Id>,
    pub interrupted: Vec<Id>,
}

impl Notices {
    /// They are delivered, to this node too, if the transaction commits.
    pub async fn send(&self, connection: &Connection) -> Result<()> {
        let mut notices = Vec::new();
        for (word, ids) in [("finished", &self.finished), ("interrupted", &self.interrupted)] {
            for ids in ids.chunks(IDS_PER_NOTICE) {
                let ids: Vec<String> = ids.iter().map(|id| id.simple().to_string()).collect();
                notices.push(format!("{word} {}", ids.join(" ")));
            }
        }
        if self.available {
            notices.push("available".to_owned());
        }
        if !notices.is_empty() {
            connection
                .query("SELECT pg_notify('docfold', notice) FROM unnest($1::text[]) notice", &[&notices])
                .await?;
        }
        Ok(())
    }
}

fn deliver(notice: &str, events: &Events) {
    let (word, ids) = notice.split_once(' ').unwrap_or((notice, ""));
    let ids = ids.split(' ').filter_map(|id| id.parse().ok());
    match word {
        "available" => events.available(),
        "finished" => ids.for_each(|id| events.finished(id)),
        "interrupted" => ids.for_each(|id| events.interrupt(id)),
        _ => {}
    }
}

pub(super) async fn listen(database: Database, events: Arc<Events>) {
    loop {
        if let Ok(mut session) = database.connector.connect().await
            && session.client.batch_execute("LISTEN docfold").await.is_ok()
        {
            // Whatever happened before now has gone unheard.
            events.available();
            events.wake_all();
            while let Some(notice) = session.notifications.recv().await {
                deliver(&notice, &events);
            }
        }
        tokio::time::sleep(RECONNECT).await;
    }
}
