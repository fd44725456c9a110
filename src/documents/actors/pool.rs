//! Live document actors in the order of their last update, and the memory that they hold.

use actix::prelude::*;
use bytestring::ByteString;
use hashlink::LinkedHashMap;

use super::document::{DocumentActor, Footprint, WriteBack};
use super::live::Live;
use crate::support::error::Result;

#[derive(Default)]
pub(super) struct Pool {
    /// Least recently staged first, and so in order of `Live::batch`.
    live: LinkedHashMap<ByteString, Live>,
    bytes: usize,
}

impl Pool {
    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn get(&mut self, url: &str) -> Option<&mut Live> {
        self.live.get_mut(url)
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

    /// Sends `message` to `url`'s actor, records its new footprint, and returns whether it is here.
    pub fn tell<M>(&mut self, url: &str, message: M) -> Result<bool>
    where
        M: Message<Result = Result<Footprint>> + Send + 'static,
        DocumentActor: Handler<M>,
    {
        let Some(live) = self.live.get_mut(url) else { return Ok(false) };
        let footprint = live.ask(message)?;
        self.bytes = self.bytes - live.footprint.bytes + footprint.bytes;
        live.footprint = footprint;
        Ok(true)
    }

    /// Stops the least recently used actors until the rest fit `budget`. One that has been visited by the batch
    /// `oldest_staged` or a later one may have staged state, and stays.
    pub fn passivate(&mut self, budget: usize, oldest_staged: u64) -> Result<()> {
        while self.bytes > budget
            && let Some(live) = self.live.values_mut().next().filter(|live| live.batch < oldest_staged)
        {
            if live.footprint.unwritten {
                live.ask(WriteBack)?;
            }
            self.bytes -= live.footprint.bytes;
            self.live.pop_front();
        }
        Ok(())
    }
}
