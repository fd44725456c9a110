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
        let about = |word: &'static str, ids: &[Id]| {
            let notice = |ids: &[Id]| {
                ids.iter().fold(word.to_owned(), |notice, id| format!("{notice} {}", id.simple()))
            };
            ids.chunks(IDS_PER_NOTICE).map(notice).collect::<Vec<_>>()
        };
        let mut notices =
            [about("finished", &self.finished), about("interrupted", &self.interrupted)].concat();
        notices.extend(self.available.then(|| "available".to_owned()));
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
