//! Values of any serializable type, by id.
//!
//! | Key | Value |
//! |---|---|
//! | `v` id | a body of CBOR, whose field names let a type change and still read its old values |
//! | `c` id slot index | a chunk of it |

use std::path::Path;

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys::key;
use super::kv::Kv;
use super::sled::body::Body;
use crate::model::Id;
use crate::storage::record::damaged;
use crate::storage::{DatabaseOptions, SledDatabase, record};
use crate::support::error::{Error, Result};

const INLINE: usize = 4096;

/// The lock keeps a reader from seeing a value's chunks half replaced.
pub(crate) struct Table(RwLock<SledDatabase>);

impl Table {
    pub fn open(path: &Path) -> Result<Self> {
        SledDatabase::open(path, &DatabaseOptions::default()).map(RwLock::new).map(Self)
    }

    /// Returns once the value is on stable storage.
    pub fn put(&self, id: Id, value: &impl Serialize) -> Result<()> {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes)
            .map_err(|error| Error::Invalid(format!("the value cannot be stored: {error}")))?;
        let database = self.0.write();
        database.check_space()?;
        let old = body(&database, id)?;
        let slot = old.as_ref().map_or(0, Body::other_slot);
        let new = Body::write(&*database, || Ok(key(b'c', id)), slot, &bytes, INLINE)?;
        database.set(&key(b'v', id), Some(record::encode(&new)?.into()))?;
        old.map_or(Ok(()), |old| old.clear(&*database, || key(b'c', id)))?;
        database.sync()
    }

    pub fn get<T: DeserializeOwned>(&self, id: Id) -> Result<Option<T>> {
        let database = self.0.read();
        let Some(body) = body(&database, id)? else { return Ok(None) };
        ciborium::from_reader(&body.read(&*database, || key(b'c', id))?[..])
            .map_err(|error| Error::Storage(format!("the value {id} does not fit its type: {error}")))
    }

    /// The next few ids in order. Empty at the end.
    pub fn ids(&self, after: Option<Id>) -> Result<Vec<Id>> {
        let entries = self.0.read().scan(b"v", after.map(|id| key(b'v', id)).as_deref(), 256)?;
        entries.iter().map(|(key, _)| Id::from_slice(&key[1..]).map_err(damaged)).collect()
    }
}

fn body(database: &SledDatabase, id: Id) -> Result<Option<Body>> {
    database.get(&key(b'v', id))?.map(|bytes| record::decode(&bytes)).transpose()
}
