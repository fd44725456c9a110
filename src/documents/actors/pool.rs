//! Live document actors in the order of their last update, and the memory that they hold.

use actix::prelude::*;
use bytestring::ByteString;
use hashlink::LinkedHashMap;

use super::document::{ACTOR_BYTES, DocumentActor, Footprint, WriteBack};
use crate::support::error::Result;
use crate::support::runtime::start_ordered;

/// An actor stops when this is dropped.
pub(super) struct Live {
    pub url: ByteString,
    pub actor: Addr<DocumentActor>,
    /// The newest batch that has visited the actor.
    pub batch: u64,
    footprint: Footprint,
}

impl Live {
    pub fn start(actor: DocumentActor) -> Self {
        let footprint = Footprint { bytes: ACTOR_BYTES, unwritten: false };
        Self { url: actor.url(), actor: start_ordered(actor), batch: 0, footprint }
    }
}

#[derive(Default)]
pub(super) struct Pool {
    /// Least recently staged first, and so in order of `Live::batch`.
    live: LinkedHashMap<ByteString, Live>,
    bytes: usize,
}

impl Pool {
    pub fn get(&self, url: &str) -> Option<&Live> {
        self.live.get(url)
    }

    /// Makes `url`'s actor the most recently used, if it is here.
    pub fn touch(&mut self, url: &str) -> Option<&mut Live> {
        self.live.to_back(url)
    }

    /// Adds an actor that is not here, as the most recently used.
    pub fn push(&mut self, live: Live) -> &mut Live {
        self.bytes += live.footprint.bytes;
        self.live.entry(live.url.clone()).or_insert(live)
    }

    pub fn remove(&mut self, url: &str) -> Option<Live> {
        let live = self.live.remove(url)?;
        self.bytes -= live.footprint.bytes;
        Some(live)
    }

    /// The Urls whose committed state is only in memory.
    pub fn unwritten(&self) -> Vec<ByteString> {
        self.live.values().filter(|live| live.footprint.unwritten).map(|live| live.url.clone()).collect()
    }

    /// Sends `message` to those of `urls` that are here, and records their new footprints.
    pub async fn tell<M>(&mut self, urls: &[ByteString], message: M) -> Result<()>
    where
        M: Message<Result = Result<Footprint>> + Copy + Send + 'static,
        DocumentActor: Handler<M>,
    {
        let send = |url| Some((url, self.live.get(url)?.actor.send(message)));
        let replies: Vec<_> = urls.iter().filter_map(send).collect();
        let mut result = Ok(());
        for (url, reply) in replies {
            match reply.await? {
                Ok(footprint) => {
                    if let Some(live) = self.live.get_mut(url) {
                        self.bytes = self.bytes - live.footprint.bytes + footprint.bytes;
                        live.footprint = footprint;
                    }
                }
                Err(error) => result = result.and(Err(error)),
            }
        }
        result
    }

    /// Stops the least recently used actors until the rest fit `budget`, and returns how many it stopped.
    /// One that has been visited by the batch `oldest_staged` or a later one may have staged state, and stays.
    pub async fn passivate(&mut self, budget: usize, oldest_staged: u64) -> Result<usize> {
        let (mut count, mut freed, mut unwritten) = (0, 0, Vec::new());
        for live in self.live.values() {
            if self.bytes - freed <= budget || live.batch >= oldest_staged {
                break;
            }
            count += 1;
            freed += live.footprint.bytes;
            if live.footprint.unwritten {
                unwritten.push(live.url.clone());
            }
        }
        self.tell(&unwritten, WriteBack).await?;
        for _ in 0..count {
            self.live.pop_front();
        }
        self.bytes -= freed;
        Ok(count)
    }
}
