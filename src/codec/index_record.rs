//! The list of what an index holds: for each of its records, a Url and the digest of the text.

use std::io::Read;

use serde::Deserialize;

use crate::codec::{Format, JsonFrames, decompress};
use crate::model::{Digest, Limits};
use crate::support::error::{Error, Result, clipped_reason, excerpt};

/// Other keys are ignored.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct IndexRecord {
    #[serde(alias = "url", alias = "URL")]
    url: String,
    #[serde(alias = "digest", alias = "DIGEST")]
    digest: String,
}

/// Gives `visit` each record of `input`, which is JSON in any form that updates may have.
pub(crate) fn read_all(
    input: impl Read + Send + 'static,
    limits: &Limits,
    mut visit: impl FnMut(&str, Digest) -> Result<()>,
) -> Result<()> {
    let unreadable = |error| Error::Invalid(format!("it cannot be read: {error}"));
    let mut frames =
        JsonFrames::new(decompress(input, Format::Json).map_err(unreadable)?, limits.record_bytes);
    while let Some(frame) = frames.next().map_err(unreadable)? {
        let record = match frame.flaw {
            Some(_) => Err("it is cut short, too large or nested too deeply".into()),
            None => decode(frame.bytes, limits),
        };
        let (url, digest) =
            record.map_err(|reason| Error::Invalid(format!("line {}: {reason}", frame.position)))?;
        visit(&url, digest)?;
    }
    Ok(())
}

fn decode(json: &[u8], limits: &Limits) -> Result<(String, Digest), String> {
    let wrong = |error: serde_json::Error| {
        format!(
            "it is no object with a Url and a Digest: {}",
            clipped_reason(&error.to_string()).escape_debug()
        )
    };
    let IndexRecord { url, digest } = serde_json::from_slice(json).map_err(wrong)?;
    limits.check_url(&url).map_err(|error| error.to_string())?;
    let digest = Digest::from_hex(&digest)
        .ok_or_else(|| format!("the Digest {} is not 64 hex digits", excerpt(&digest)))?;
    Ok((url, digest))
}
