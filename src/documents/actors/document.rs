//! The actor that owns one Url's state.
//!
//! It stages updates on top of its committed state, and only committed state reaches the store.
//! Each handler changes the actor only once nothing can fail any more, so an error or a caught
//! panic leaves it as it was.

use std::sync::Arc;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use actix::prelude::*;
use bytestring::ByteString;

use crate::documents::rule::{self, Circumstances, Merge};
use crate::model::{Arrival, BlockedPrefixes, Document, Head, Meta, Outcome, Output, StoredPage};
use crate::storage::DocumentStore;
use crate::support::error::{Error, Result, catch_panic, excerpt};

/// What an actor, its mailbox, its task and its shard's entry take before any Url or text.
pub(crate) const ACTOR_BYTES: usize = 1280;

/// Stages an update as part of a batch. Batch numbers must not fall.
#[derive(Debug, Message)]
#[rtype(result = "Result<Outcome>")]
pub struct Stage {
    pub(crate) batch: u64,
    pub(crate) arrival: Arrival,
    pub(crate) allowance: Option<Arc<TextAllowance>>,
    pub(crate) blocked_prefixes: Option<Arc<BlockedPrefixes>>,
}

/// How many bytes of stored text a batch's outputs may still take. A late update is small and its
/// output is not, so the size of the updates alone bounds nothing.
#[derive(Debug)]
pub(crate) struct TextAllowance(AtomicIsize);

impl TextAllowance {
    pub fn new(bytes: usize) -> Self {
        Self(AtomicIsize::new(bytes as isize))
    }

    fn spend(&self, bytes: usize) {
        self.0.fetch_sub(bytes as isize, Relaxed);
    }

    pub fn is_exceeded(&self) -> bool {
        self.0.load(Relaxed) < 0
    }
}

impl Stage {
    /// Stages `update` in batch number `batch`.
    pub fn new(batch: u64, update: Document) -> Self {
        Self { batch, arrival: Arrival::update(update), allowance: None, blocked_prefixes: None }
    }
}

/// Commits every batch up to a number, and writes the result to the store without syncing it.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "Result<Footprint>")]
pub struct Commit {
    pub(crate) through: u64,
    /// Keep the result in memory until [`WriteBack`] or passivation.
    pub(crate) write_behind: bool,
}

impl Commit {
    /// Commits `batch` and those before it.
    pub fn through(batch: u64) -> Self {
        Self { through: batch, write_behind: false }
    }
}

/// Discards every batch from a number on.
#[derive(Clone, Copy, Debug, Message)]
#[rtype(result = "Result<Footprint>")]
pub struct Rollback {
    pub(crate) from: u64,
}

impl Rollback {
    /// Discards `batch` and those after it.
    pub fn since(batch: u64) -> Self {
        Self { from: batch }
    }
}

/// Asks for the committed document.
#[derive(Clone, Copy, Debug, Default, Message)]
#[rtype(result = "Result<Option<Document>>")]
#[non_exhaustive]
pub struct Get;

/// As `Get`, with what the head knows.
#[derive(Message)]
#[rtype(result = "Result<Option<StoredPage>>")]
pub(crate) struct GetPage {
    pub with_text: bool,
}

/// Writes committed state that is only in memory.
#[derive(Clone, Copy, Message)]
#[rtype(result = "Result<Footprint>")]
pub(crate) struct WriteBack;

/// The memory that an actor holds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Footprint {
    /// An estimate for the actor and its committed state.
    pub bytes: usize,
    pub(crate) unwritten: bool,
}

#[derive(Clone)]
struct Version {
    head: Head,
    text: ByteString,
    meta: Meta,
}

impl Version {
    fn document(&self, url: ByteString) -> Document {
        self.head.document(url, self.text.clone(), self.meta.clone())
    }
}

enum Committed {
    NotLoaded,
    Absent,
    /// The text is in the store, and has not been needed.
    HeadOnly(Head),
    Written(Version),
    Unwritten(Version),
}

/// The actor that owns one Url's state. It loads that from its store when first asked.
pub struct DocumentActor {
    url: ByteString,
    store: DocumentStore,
    committed: Committed,
    /// The state after each uncommitted batch that changed it, oldest first.
    staged: Vec<(u64, Version)>,
}

impl Actor for DocumentActor {
    type Context = Context<Self>;
}

impl DocumentActor {
    /// An actor for `url`. A store must have one actor per Url at a time.
    pub fn new(url: &str, store: DocumentStore) -> Self {
        // The Url is copied, since an update's may share its memory with the text.
        Self { url: url.into(), store, committed: Committed::NotLoaded, staged: Vec::new() }
    }

    pub(crate) fn url(&self) -> ByteString {
        self.url.clone()
    }

    /// A panic that escaped a handler would close the mailbox for good.
    fn contained<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        catch_panic(|| work(self)).unwrap_or_else(|message| {
            Err(Error::Panicked(format!("the actor of {} panicked: {message}", excerpt(&self.url))))
        })
    }

    fn stage(&mut self, Stage { batch, arrival, allowance, blocked_prefixes }: Stage) -> Result<Outcome> {
        let Arrival { document, command } = arrival;
        if document.url != self.url {
            return Err(Error::Invalid(format!("this actor does not own {}", excerpt(&document.url))));
        }
        if document.is_skipped() {
            return Ok(Outcome::Skipped);
        }
        let (incoming, known) = (Head::of(&document), self.latest_head()?);
        let circumstances = Circumstances {
            action: command.action,
            is_sighting: document.is_sighting(),
            is_in_named_unit: command.is_in_named_unit,
            is_under_blocked_prefix: known.is_none()
                && blocked_prefixes.is_some_and(|all| all.cover(&self.url)),
        };
        let (head, change) = match rule::apply(known.as_ref(), &incoming, circumstances) {
            Merge::Changed(head, change) => (head, change),
            Merge::Unchanged => return Ok(Outcome::Unchanged),
            Merge::Conflict => return Ok(Outcome::Conflict),
            Merge::Blocked => return Ok(Outcome::Blocked),
            Merge::Unmatched(None) => return Ok(Outcome::Unmatched),
            Merge::Unmatched(Some(head)) => {
                let Document { text, meta, .. } = self.latest()?;
                self.keep_staged(batch, Version { head, text, meta });
                return Ok(Outcome::Unmatched);
            }
            Merge::MixedUnits { page, update } => {
                return Ok(Outcome::Rejected(rule::mixed_units(incoming.fetch_time, page, update)));
            }
        };
        let erases_text = rule::erases_text(known.as_ref(), &head, document.text.trim_start().is_empty());
        let stays_deleted = head.deleted && known.is_some_and(|known| known.deleted);
        let has_incoming_content = (head.digest, head.meta) == (incoming.digest, incoming.meta);
        let content = if has_incoming_content { document } else { self.known_content(allowance.as_deref())? };
        let version = Version { head, text: content.text, meta: content.meta };
        let document = version.document(self.url());
        self.keep_staged(batch, version);
        Ok(Outcome::Changed(Output {
            document,
            change,
            digest: head.digest,
            job: command.job,
            erases_text,
            stays_deleted,
            was_live: known.is_some_and(|known| !known.deleted),
            is_inherited: head.is_inherited,
            trace: command.trace,
        }))
    }

    fn keep_staged(&mut self, batch: u64, version: Version) {
        self.staged.pop_if(|(last, _)| *last == batch);
        self.staged.reserve_exact(1);
        self.staged.push((batch, version));
    }

    fn latest_head(&mut self) -> Result<Option<Head>> {
        if let Some((_, version)) = self.staged.last() {
            return Ok(Some(version.head));
        }
        Ok(match &self.committed {
            Committed::NotLoaded => {
                let head = self.store.head(&self.url)?;
                self.committed = head.map_or(Committed::Absent, Committed::HeadOnly);
                head
            }
            Committed::Absent => None,
            Committed::HeadOnly(head) => Some(*head),
            Committed::Written(version) | Committed::Unwritten(version) => Some(version.head),
        })
    }

    fn known_content(&self, allowance: Option<&TextAllowance>) -> Result<Document> {
        if allowance.is_some_and(TextAllowance::is_exceeded) {
            return Err(Error::Overloaded("the batch's outputs are too large".into()));
        }
        let latest = self.latest()?;
        if let Some(allowance) = allowance {
            allowance.spend(latest.text.len() + latest.meta.memory_bytes());
        }
        Ok(latest)
    }

    fn latest(&self) -> Result<Document> {
        match self.staged.last() {
            Some((_, version)) => Ok(version.document(self.url())),
            None => self.get()?.ok_or_else(|| {
                Error::Storage(format!("the stored text of {} has disappeared", excerpt(&self.url)))
            }),
        }
    }

    fn get(&self) -> Result<Option<Document>> {
        Ok(self.page(true)?.map(|page| page.document))
    }

    fn page(&self, with_text: bool) -> Result<Option<StoredPage>> {
        match &self.committed {
            Committed::NotLoaded | Committed::HeadOnly(_) => self.store.stored_page(&self.url, with_text),
            Committed::Absent => Ok(None),
            Committed::Written(Version { head, text, meta })
            | Committed::Unwritten(Version { head, text, meta }) => {
                let text = if with_text { text.clone() } else { ByteString::new() };
                Ok(Some(StoredPage::new(*head, head.document(self.url(), text, meta.clone()))))
            }
        }
    }

    fn commit(&mut self, Commit { through, write_behind }: Commit) -> Result<Footprint> {
        let count = self.staged.partition_point(|(batch, _)| *batch <= through);
        let Some((_, newest)) = self.staged[..count].last() else { return Ok(self.footprint()) };
        // The erasure of a purged text begins when the store hears of the purge.
        let may_wait = write_behind && !newest.head.blocked;
        if !may_wait {
            self.write(newest)?;
        }
        if let Some((_, newest)) = self.staged.drain(..count).next_back() {
            self.committed = if may_wait { Committed::Unwritten(newest) } else { Committed::Written(newest) };
        }
        Ok(self.footprint())
    }

    fn write(&self, version: &Version) -> Result<()> {
        self.store.put(&self.url, version.head, &version.text, &version.meta)
    }

    fn footprint(&self) -> Footprint {
        let text = match &self.committed {
            Committed::Written(version) | Committed::Unwritten(version) => {
                version.text.len() + version.meta.memory_bytes()
            }
            _ => 0,
        };
        let unwritten = matches!(self.committed, Committed::Unwritten(_));
        Footprint { bytes: ACTOR_BYTES + self.url.len() + text, unwritten }
    }
}

impl Handler<Stage> for DocumentActor {
    type Result = Result<Outcome>;

    fn handle(&mut self, message: Stage, _: &mut Context<Self>) -> Self::Result {
        self.contained(|actor| actor.stage(message))
    }
}

impl Handler<Commit> for DocumentActor {
    type Result = Result<Footprint>;

    fn handle(&mut self, message: Commit, _: &mut Context<Self>) -> Self::Result {
        self.contained(|actor| actor.commit(message))
    }
}

impl Handler<Rollback> for DocumentActor {
    type Result = Result<Footprint>;

    fn handle(&mut self, Rollback { from }: Rollback, _: &mut Context<Self>) -> Self::Result {
        self.staged.retain(|(batch, _)| *batch < from);
        Ok(self.footprint())
    }
}

impl Handler<Get> for DocumentActor {
    type Result = Result<Option<Document>>;

    fn handle(&mut self, _: Get, _: &mut Context<Self>) -> Self::Result {
        self.contained(|actor| actor.get())
    }
}

impl Handler<GetPage> for DocumentActor {
    type Result = Result<Option<StoredPage>>;

    fn handle(&mut self, GetPage { with_text }: GetPage, _: &mut Context<Self>) -> Self::Result {
        self.contained(|actor| actor.page(with_text))
    }
}

impl Handler<WriteBack> for DocumentActor {
    type Result = Result<Footprint>;

    fn handle(&mut self, _: WriteBack, _: &mut Context<Self>) -> Self::Result {
        self.contained(|actor| {
            if let Committed::Unwritten(version) = &actor.committed {
                actor.write(version)?;
                actor.committed = Committed::Written(version.clone());
            }
            Ok(actor.footprint())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn stage(actor: &Addr<DocumentActor>, batch: u64, time: u64, text: &str) -> Outcome {
        actor.send(Stage::new(batch, Document::new("u", time, text))).await.unwrap().unwrap()
    }

    async fn text(actor: &Addr<DocumentActor>) -> Option<String> {
        actor.send(Get).await.unwrap().unwrap().map(|document| document.text().to_owned())
    }

    #[actix::test]
    async fn only_committed_batches_are_seen_or_stored() {
        let store = DocumentStore::in_memory();
        let actor = DocumentActor::new("u", store.clone()).start();
        stage(&actor, 1, 10, "a").await;
        stage(&actor, 2, 20, "b").await;
        assert_eq!((text(&actor).await, store.get("u").unwrap()), (None, None));
        actor.send(Commit::through(1)).await.unwrap().unwrap();
        assert_eq!(text(&actor).await.unwrap(), "a");
        assert_eq!(store.get("u").unwrap().unwrap().text(), "a");
    }

    #[actix::test]
    async fn a_rolled_back_update_is_new_again() {
        let actor = DocumentActor::new("u", DocumentStore::in_memory()).start();
        stage(&actor, 1, 10, "a").await;
        let first = stage(&actor, 2, 20, "b").await;
        assert_eq!(stage(&actor, 3, 20, "b").await, Outcome::Unchanged);
        actor.send(Rollback::since(2)).await.unwrap().unwrap();
        assert_eq!(stage(&actor, 4, 20, "b").await, first);
    }

    #[actix::test]
    async fn a_new_actor_answers_a_late_update_with_the_stored_text() {
        let store = DocumentStore::in_memory();
        let actor = DocumentActor::new("u", store.clone()).start();
        stage(&actor, 1, 20, "new").await;
        actor.send(Commit::through(1)).await.unwrap().unwrap();
        let outcome = stage(&DocumentActor::new("u", store).start(), 1, 10, "old").await;
        assert_eq!(
            outcome.output().unwrap().document,
            Document::new("u", 20, "new").with_first_fetch_time(10)
        );
    }

    #[actix::test]
    async fn an_update_for_another_url_is_refused() {
        let actor = DocumentActor::new("other", DocumentStore::in_memory()).start();
        let answer = actor.send(Stage::new(1, Document::new("u", 1, ""))).await.unwrap();
        assert!(matches!(answer, Err(Error::Invalid(_))));
    }
}
