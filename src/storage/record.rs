//! Stored records: one byte of format version, then bincode, which has no schema evolution of its own.

use bincode::config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::error::{Error, Result};

const VERSION: u8 = 1;

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(512);
    bytes.push(VERSION);
    bincode::serde::encode_into_std_write(value, &mut bytes, config::standard())
        .map_err(|error| Error::Invalid(format!("the value cannot be stored: {error}")))?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&VERSION, body)) if body.len() <= 1 << 20 => decode_within::<T, { 32 << 20 }>(body),
        Some((&VERSION, body)) => decode_within::<T, { 2 << 30 }>(body),
        Some((version, _)) => {
            Err(damaged(format!("it has format {version}, and this docfold reads {VERSION}")))
        }
        None => Err(damaged("it is empty")),
    }
}

/// Decodes a type that has gained fields at its end. An older record lacks them, and a zero byte reads
/// as each one's default. Where they are there, the extra bytes are not read.
pub(crate) fn decode_grown<T: DeserializeOwned>(mut bytes: Vec<u8>) -> Result<T> {
    const MOST_ADDED_FIELDS: usize = 16;
    bytes.extend([0; MOST_ADDED_FIELDS]);
    decode(&bytes)
}

/// bincode allocates whatever length the bytes claim, up to its limit, which has to be a constant.
fn decode_within<T: DeserializeOwned, const LIMIT: usize>(body: &[u8]) -> Result<T> {
    let decoded = bincode::serde::decode_from_slice(body, config::standard().with_limit::<LIMIT>());
    decoded.map(|(value, _)| value).map_err(damaged)
}

pub(crate) fn damaged(why: impl std::fmt::Display) -> Error {
    Error::Storage(format!("a stored record is damaged: {why}"))
}
