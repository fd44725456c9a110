//! The states of keys as rows, with the receipts of the pages among them.

use std::collections::{BTreeMap, HashMap};

use tokio_postgres::types::Json;

use super::rows::{column, hash};
use crate::jobs::backend::TrySearch;
use crate::jobs::postgres::connect::connection::{Connection, Parameters, Row};
use crate::jobs::rules::receipt;
use crate::model::{Content, Digest, Doubt, Id, Job, KeyState, QueueName, Receipt};
use crate::support::error::Result;

/// The states that a transaction has read, with its own changes laid over them.
pub(crate) struct Keys {
    states: HashMap<Digest, KeyState>,
    /// Each with its queue.
    changed: HashMap<Digest, QueueName>,
}

impl Keys {
    pub async fn read(connection: &Connection, keys: impl Iterator<Item = Digest>) -> Result<Self> {
        let (hashes, mut states) = (keys.map(|key| key.0.to_vec()).collect::<Vec<_>>(), HashMap::new());
        if !hashes.is_empty() {
            for row in connection.query("read_keys", &[&hashes]).await? {
                states.extend(row.digest("key_hash")?.zip(Some(state(&row)?)));
            }
        }
        Ok(Self { states, changed: HashMap::new() })
    }

    pub fn get(&self, key: Option<Digest>) -> Option<&KeyState> {
        self.states.get(&key?)
    }

    pub fn latest_jobs(&self) -> impl Iterator<Item = Id> {
        self.states.values().map(|state| state.latest)
    }

    pub fn set(&mut self, queue: QueueName, key: Digest, state: KeyState) {
        self.states.insert(key, state);
        self.changed.insert(key, queue);
    }

    /// The key of a change job must be locked.
    pub fn record_end(&mut self, job: &Job) {
        if let Some(key) = job.key_digest()
            && self.states.get_mut(&key).is_some_and(|state| receipt::record_end(state, job))
        {
            self.changed.insert(key, job.queue.clone());
        }
    }

    pub async fn write(&self, connection: &Connection) -> Result<()> {
        if self.changed.is_empty() {
            return Ok(());
        }
        let keys: Vec<(&Digest, &QueueName)> = self.changed.iter().collect();
        let states: Vec<&KeyState> = keys.iter().map(|(key, _)| &self.states[*key]).collect();
        let receipts: Vec<Option<&Receipt>> = states.iter().map(|state| state.receipt.as_ref()).collect();
        let delivered: Vec<_> = receipts.iter().map(|receipt| (*receipt)?.delivered).collect();
        let columns: &Parameters = &[
            column!(keys, |(key, _)| &key.0[..]),
            column!(states, |state| state.version.0.cast_signed()),
            column!(states, |state| state.version.1.cast_signed()),
            column!(states, |state| hash(state.fingerprint)),
            column!(states, |state| state.latest),
            column!(states, |state| state.generation.cast_signed()),
            column!(keys, |(_, queue)| queue.as_str()),
            column!(receipts, |receipt| receipt.map(|receipt| receipt.status.as_str())),
            column!(receipts, |receipt| hash((*receipt)?.details)),
            column!(delivered, |delivered| hash(delivered.map(|(content, _)| content.fingerprint))),
            column!(delivered, |delivered| hash(delivered.and_then(|(content, _)| content.details))),
            column!(delivered, |delivered| delivered.map(|(_, at)| at.cast_signed())),
            column!(receipts, |receipt| receipt.map(|receipt| receipt.since.cast_signed())),
            column!(receipts, |receipt| receipt.map(|receipt| i64::from(receipt.failures))),
            column!(receipts, |receipt| (*receipt)?.error.as_deref()),
            column!(states, |state| state.next_try().map(|(at, _)| at.cast_signed())),
            column!(states, |state| state.next_try().map(|(_, url)| url.as_bytes())),
            column!(receipts, |receipt| (*receipt)?.doubt.map(Json)),
        ];
        connection.execute("set_keys", columns).await
    }
}

fn state(row: &Row) -> Result<KeyState> {
    Ok(KeyState {
        version: (row.number("version")?, row.number("revision")?),
        fingerprint: row.digest("fingerprint")?,
        latest: row.get("latest")?,
        generation: row.number("generation")?,
        receipt: row.get::<Option<&str>>("status")?.map(|_| receipt_in(row)).transpose()?,
    })
}

fn receipt_in(row: &Row) -> Result<Receipt> {
    let details = row.digest("delivered_details")?;
    let delivered = row.digest("delivered_fingerprint")?.map(|fingerprint| Content { fingerprint, details });
    Ok(Receipt {
        status: row.parsed("status")?,
        details: row.digest("details")?,
        delivered: delivered.zip(row.optional_number("delivered_at")?),
        since: row.number("since")?,
        failures: row.number("failures")?.try_into().unwrap_or(u32::MAX),
        error: row.get("error")?,
        next_try: row.optional_number("next_try")?.zip(row.text("url")?),
        doubt: row.get::<Option<Json<Doubt>>>("doubt")?.map(|doubt| doubt.0),
    })
}

/// The name of the advisory lock on a key or an id. `lock_keys_of_jobs` derives the same.
pub(crate) fn lock_name(Digest([a, b, c, d, ..]): Digest) -> i32 {
    i32::from_be_bytes([a, b, c, d])
}

pub(crate) async fn next_tries(connection: &Connection, search: TrySearch) -> Result<Vec<KeyState>> {
    let (time, key) =
        search.after.map_or((-1, Vec::new()), |(time, key)| (time.cast_signed(), key.0.to_vec()));
    let parameters: &Parameters =
        &[&search.queue.as_str(), &time, &key, &search.only_due, &(search.limit as i64)];
    connection.query("next_tries", parameters).await?.iter().map(state).collect()
}

pub(crate) fn cursors(rows: &[Row]) -> Result<BTreeMap<String, u64>> {
    rows.iter().map(|row| Ok((row.get("name")?, row.number("position")?))).collect()
}
