//! How nodes wake each other, through `NOTIFY`. A notice can be lost, so a poll stands behind it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::node::Node;
use crate::jobs::events::Events;
use crate::jobs::postgres::connect::connection::{Connection, Database};
use crate::model::{Id, Job, JobState, QueueName};
use crate::support::error::Result;

const RECONNECT: Duration = Duration::from_millis(500);
/// A notification holds under 8000 bytes.
const IDS_PER_NOTICE: usize = 200;
/// In place of a priority: nothing that has been claimed need give way.
pub(crate) const BELOW_ALL: i64 = i64::MIN;
/// In place of a priority: all that has been claimed and not started must give way, as for a pause.
pub(crate) const ABOVE_ALL: i64 = i64::MAX;

/// What a transaction has to tell. A notice is a word, and then what it is about.
#[derive(Default)]
pub(crate) struct Notices {
    /// The queues in which a claim may now find more, each with the highest priority of its new jobs.
    available: BTreeMap<QueueName, i64>,
    pub finished: Vec<Id>,
    pub interrupted: Vec<Id>,
}

impl Notices {
    pub fn available(&mut self, queue: &QueueName, priority: i64) {
        let highest = self.available.entry(queue.clone()).or_insert(priority);
        *highest = priority.max(*highest);
    }

    /// Tells of `job` if it is waiting.
    pub fn waiting(&mut self, job: &Job) {
        if job.status == JobState::Queued {
            self.available(&job.queue, if job.run_at.is_none() { job.priority.into() } else { BELOW_ALL });
        }
    }

    /// They are delivered, to this node too, if the transaction commits.
    pub async fn send(&self, connection: &Connection) -> Result<()> {
        let mut notices = Vec::new();
        for (word, ids) in [("finished", &self.finished), ("interrupted", &self.interrupted)] {
            for ids in ids.chunks(IDS_PER_NOTICE) {
                let ids: Vec<String> = ids.iter().map(|id| id.simple().to_string()).collect();
                notices.push(format!("{word} {}", ids.join(" ")));
            }
        }
        notices
            .extend(self.available.iter().map(|(queue, priority)| format!("available {queue} {priority}")));
        if !notices.is_empty() {
            connection.execute("notify", &[&notices]).await?;
        }
        Ok(())
    }

    /// For after the commit, and before its caller is answered. This node's own claims give way at once.
    pub fn make_way(&self, node: &Node) {
        for (queue, priority) in &self.available {
            node.make_way_for(queue, *priority);
        }
    }
}

fn deliver(notice: &str, node: &Node, events: &Events) {
    let (word, rest) = notice.split_once(' ').unwrap_or((notice, ""));
    let ids = rest.split(' ').filter_map(|id| id.parse().ok());
    match word {
        "available" => {
            if let Some((queue, priority)) = rest.split_once(' ')
                && let (Ok(queue), Ok(priority)) = (queue.parse(), priority.parse())
            {
                node.make_way_for(&queue, priority);
                events.available(&queue);
            }
        }
        "finished" => ids.for_each(|id| events.finished(id)),
        "interrupted" => {
            let ids: Vec<Id> = ids.collect();
            node.hand_back(|id, _| ids.contains(&id));
            ids.into_iter().for_each(|id| events.interrupt(id));
        }
        _ => {}
    }
}

pub(crate) async fn listen(database: Database, node: Arc<Node>, events: Arc<Events>) {
    loop {
        if let Ok(mut session) = database.connector.connect().await
            && session.client.batch_execute("LISTEN docfold").await.is_ok()
        {
            // Whatever happened before now has gone unheard.
            events.available_anywhere();
            events.wake_all();
            while let Some(notice) = session.notifications.recv().await {
                deliver(&notice, &node, &events);
            }
        }
        tokio::time::sleep(RECONNECT).await;
    }
}
