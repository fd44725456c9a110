//! Reads the changes of the partitions that this instance owns: from its tail, or else from the brokers.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rdkafka::consumer::Consumer;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};

use crate::documents::Documents;
use crate::kafka::peers::ownership::as_owner;
use crate::kafka::topics::record::{self, partition_of};
use crate::kafka::topics::scan::Scanner;
use crate::kafka::{Doing, Halt, Phase, Shared, Step, client};
use crate::model::{Change, ChangeKind, Digest, FoundPages, LoggedChange};
use crate::service::delivery::log::{ChangeLog, Positions};
use crate::support::error::Result;
use crate::support::runtime::blocking;

const BYTES_AT_ONCE: usize = 1 << 20;
/// How soon a change of owner is noticed. A commit is noticed at once.
const OWNERSHIP_POLL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub(crate) struct TopicLog {
    shared: Arc<Shared>,
    name: String,
    /// It is made when a follower first needs it.
    scanner: Arc<Mutex<Option<Scanner>>>,
}

impl TopicLog {
    /// `origin` tells this changelog from any other.
    pub fn new(shared: Arc<Shared>, origin: &str) -> Self {
        Self { shared, name: Digest::of(origin).to_hex()[..16].to_owned(), scanner: Arc::default() }
    }

    fn fetch(&self, partition: i32, offsets: Range<i64>) -> Step<(Vec<LoggedChange>, i64)> {
        let (options, mut slot) = (&self.shared.options, self.scanner.lock());
        // A follower replica may lag, and its end would pass for the end of the partition.
        let from_leaders =
            || Scanner::new(&(**options).clone().set("client.rack", ""), options.changelog(), &options.group);
        let scanner = slot.take().map_or_else(from_leaders, Ok)?;
        let held = client::extents(&scanner.consumer, &scanner.topic, [partition].into_iter())?;
        let held = held.get(&partition).filter(|held| held.end >= offsets.end);
        let held = held.ok_or_else(|| Halt::Retry("a transaction in the changelog is still open".into()))?;

        let mut scan = scanner.scan(partition, offsets.start.max(held.start)..offsets.end)?;
        let (mut changes, mut bytes, mut next) = (Vec::new(), 0, offsets.end);
        while let Some(message) = scan.next()? {
            let Some(change) = change_in(&message) else { continue };
            bytes += change.size();
            changes.push(change);
            if bytes > BYTES_AT_ONCE {
                next = message.offset() + 1;
                break;
            }
        }
        scanner.consumer.unassign().doing("stop reading the changelog")?;
        *slot = Some(scanner);
        Ok((changes, next))
    }
}

/// Compaction may have removed the records before this one. So a mere refetch may stand for a new text, and an
/// unblocking for a purge.
fn change_in(output: &BorrowedMessage<'_>) -> Option<LoggedChange> {
    let is = |change: Change| record::text_header(output, record::CHANGE) == Some(change.as_str());
    let is_blocked = || {
        output.payload().and_then(|value| record::decode_state(value).ok()).is_some_and(|state| state.blocked)
    };
    let kind = match record::is_inherited(output) {
        true if is(Change::Dates) || is(Change::Meta) => ChangeKind::Details,
        true => return None,
        false if is(Change::Unblocked) || (is(Change::Deleted) && is_blocked()) => ChangeKind::Purge,
        false if is(Change::Replaced) => ChangeKind::Repair,
        false => ChangeKind::Text,
    };
    let url = str::from_utf8(output.key()?).ok().filter(|url| crate::model::Marker::parse(url).is_none())?;
    let job = record::job_choice(record::text_header(output, record::JOB));
    LoggedChange::new(url, kind, job, record::trace_of(output).map(|trace| trace.to_string()))
}

#[async_trait]
impl ChangeLog for TopicLog {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn documents(&self) -> &Documents {
        &self.shared.documents
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn partition_of(&self, url: &str) -> u32 {
        partition_of(url, self.shared.changelog.partitions).cast_unsigned()
    }

    fn ends(&self) -> Positions {
        let standing = self.shared.standing.snapshot();
        if standing.phase != Phase::Running {
            return Positions::new();
        }
        positions(self.shared.cache.reflected_in(&standing.owned))
    }

    async fn await_growth(&self, seen: &Positions) {
        let mut commits = self.shared.commits.watch();
        while self.ends() == *seen {
            if matches!(tokio::time::timeout(OWNERSHIP_POLL, commits.changed()).await, Ok(Err(_))) {
                return tokio::time::sleep(OWNERSHIP_POLL).await;
            }
        }
    }

    async fn starts(&self) -> Result<Positions> {
        let shared = self.shared.clone();
        let ends = move || {
            let (topic, partitions) = (shared.options.changelog(), 0..shared.changelog.partitions);
            Ok(positions(client::offsets(&shared.topics.probe, topic, partitions, Offset::End)?))
        };
        self.shared.documents.runtime().detach(blocking(ends)).await
    }

    async fn read(&self, partition: u32, positions: Range<u64>) -> Result<Option<(Vec<LoggedChange>, u64)>> {
        let (partition, offsets) =
            (partition.cast_signed(), positions.start.cast_signed()..positions.end.cast_signed());
        if offsets.is_empty() {
            return Ok(Some((Vec::new(), positions.end)));
        }
        if let Some(changes) = self.shared.tail.read(partition, offsets.clone()) {
            return Ok(Some((changes, positions.end)));
        }
        let log = self.clone();
        let (changes, next) = blocking(move || Ok(log.fetch(partition, offsets)?)).await?;
        Ok(Some((changes, next.cast_unsigned())))
    }

    async fn pages(&self, urls: Vec<String>) -> Result<FoundPages> {
        let partitions = urls.iter().map(|url| self.partition_of(url).cast_signed()).collect();
        as_owner(&self.shared, &partitions, self.shared.documents.read_some(urls, true)).await
    }
}

fn positions(offsets: client::Offsets) -> Positions {
    offsets
        .into_iter()
        .map(|(partition, offset)| (partition.cast_unsigned(), offset.cast_unsigned()))
        .collect()
}
