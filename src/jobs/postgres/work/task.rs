//! The task that claims and settles. One transaction does all that was asked during the last one.
//!
//! Until the database has taken an attempt's outcome, it is kept and tried again.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};

use super::node::{Node, WorkRequest};
use super::round::Round;
use super::ruling::{Authority, Ruling};
use crate::jobs::backend::Claims;
use crate::jobs::postgres::connect::connection::Database;
use crate::jobs::rules::Verdict;
use crate::jobs::rules::claim::Demand;
use crate::model::QueueName;
use crate::support::error::{Error, Result};

const RETRY: Duration = Duration::from_millis(250);
/// The bound on the results in one transaction.
const BATCH_BYTES: usize = 32 << 20;

/// What the next transaction is to do.
#[derive(Default)]
struct Agenda {
    rulings: Vec<Ruling>,
    /// A queue asks for one at a time.
    claims: Vec<(QueueName, Demand, oneshot::Sender<Result<Claims>>)>,
}

pub(crate) async fn run(
    database: Database,
    node: Arc<Node>,
    mut requests: mpsc::UnboundedReceiver<WorkRequest>,
) {
    let (mut agenda, mut failing) = (Agenda::default(), false);
    loop {
        if agenda.rulings.is_empty() {
            let Some(first) = requests.recv().await else { return };
            agenda.add(first);
        }
        node.begin_round();
        agenda.fill(&mut requests);
        let mut round =
            Round::new(&node, agenda.claims.iter().map(|(queue, demand, _)| (queue.clone(), *demand)));
        let result = database.transaction(async |connection| round.run(connection, &agenda.rulings).await);
        match result.await {
            Ok(()) => {
                failing = false;
                let claims = round.conclude(std::mem::take(&mut agenda.rulings));
                for (claims, (.., reply)) in claims.into_iter().zip(agenda.claims.drain(..)) {
                    let _ = reply.send(Ok(claims));
                }
            }
            Err(error) => {
                if !failing {
                    tracing::warn!(%error, "cannot claim or finish jobs, and will try again");
                }
                failing = true;
                agenda.keep_for_next_try(&round, &error);
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

impl Agenda {
    fn add(&mut self, request: WorkRequest) {
        match request {
            WorkRequest::Rule(ruling) => self.rulings.push(ruling),
            WorkRequest::Claim(queue, demand, reply) => self.claims.push((queue, demand, reply)),
        }
    }

    /// Takes the requests that are waiting. What a failed round has left counts towards the bound, or an
    /// outage would build a transaction that no server takes.
    fn fill(&mut self, requests: &mut mpsc::UnboundedReceiver<WorkRequest>) {
        let size = |ruling: &Ruling| ruling.verdict.result().map_or(0, Bytes::len);
        let mut bytes: usize = self.rulings.iter().map(size).sum();
        while bytes < BATCH_BYTES
            && let Ok(request) = requests.try_recv()
        {
            if let WorkRequest::Rule(ruling) = &request {
                bytes += size(ruling);
            }
            self.add(request);
        }
    }

    fn keep_for_next_try(&mut self, failed: &Round<'_>, error: &Error) {
        for (.., reply) in self.claims.drain(..) {
            let _ = reply.send(Err(error.clone()));
        }
        for ruling in self.rulings.extract_if(.., |ruling| !ruling.authority.outlasts_failures()) {
            ruling.answer(Err(error.clone()));
        }
        // The commit may have gone through after all. Nobody will run what it claimed, so that is handed back.
        for (id, lease) in failed.leases() {
            let authority = Authority::Settler { lease, started: false };
            self.rulings.push(Ruling { id, authority, verdict: Verdict::Released, reply: None });
        }
    }
}
