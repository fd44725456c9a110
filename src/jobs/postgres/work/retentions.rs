//! Nodes tell each other their retentions, so that one with a shorter setting removes no job early.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::jobs::postgres::connect::connection::Connection;
use crate::jobs::postgres::sql::rows::signed;
use crate::jobs::rules::Retention;
use crate::model::{Id, QueueName};
use crate::support::error::Result;

/// How often a node renews its rows, and how long the rows of one that has stopped still count.
const RENEWAL: Duration = Duration::from_secs(2);
const LIFETIME: Duration = Duration::from_secs(30);
/// A retention that a running node has had is honoured for this long, which covers that node's restart.
const MEMORY: Duration = Duration::from_secs(3600);

/// A retention that another node has, and that is longer than ours.
struct Longer {
    retention: Retention,
    until: Instant,
}

pub(crate) struct Retentions {
    node: Id,
    started: Instant,
    renewed: Option<Instant>,
    longer: HashMap<QueueName, Longer>,
}

impl Retentions {
    pub fn new() -> Self {
        Self { node: Id::new_v4(), started: Instant::now(), renewed: None, longer: HashMap::new() }
    }

    /// Returns `own`, with each retention raised to the longest that a node has.
    pub async fn agree(
        &mut self,
        connection: &Connection,
        mut own: Vec<(QueueName, Retention)>,
    ) -> Result<Vec<(QueueName, Retention)>> {
        if self.renewed.is_none_or(|time| time.elapsed() > RENEWAL) {
            for (queue, retention) in &own {
                self.exchange(connection, queue, *retention).await?;
            }
            self.renewed = Some(Instant::now());
        }
        self.longer.retain(|_, longer| longer.until > Instant::now());
        for (queue, retention) in &mut own {
            if let Some(longer) = self.longer.get(queue) {
                *retention = retention.at_least(longer.retention);
            }
        }
        Ok(own)
    }

    async fn exchange(&mut self, connection: &Connection, queue: &QueueName, own: Retention) -> Result<()> {
        let (failed, others, lifetime) = (signed(own.failed), signed(own.others), signed(LIFETIME));
        let row = connection
            .one("exchange_retentions", &[&self.node, &queue.as_str(), &failed, &others, &lifetime])
            .await?;
        let time = |column| row.optional_number(column).map(|time| time.map(Duration::from_millis));
        let (Some(failed), Some(others), Some(silence)) =
            (time("failed")?, time("others")?, time("silence")?)
        else {
            return Ok(());
        };

        // A node that was last seen before our start may be the one whose place we have taken.
        let is_running = silence < self.started.elapsed();
        let until = Instant::now() + if is_running { MEMORY } else { LIFETIME.saturating_sub(silence) };
        let mut retention = Retention { failed, others };
        match self.longer.get(queue) {
            Some(known) => retention = retention.at_least(known.retention),
            None => tracing::warn!(
                %queue, theirs = ?others, ours = ?own.others, theirs_for_failed = ?failed, ours_for_failed = ?own.failed,
                "another node has a longer retention, so this one goes by that; give every node the same"
            ),
        }
        self.longer.insert(queue.clone(), Longer { retention, until });
        Ok(())
    }
}
