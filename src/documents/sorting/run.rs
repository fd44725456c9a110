//! Updates in memory, already in the form in which they are written once they are sorted.
//!
//! In the file, an update is the lengths of its Url, its [`Entry`] and its text, and then those three.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::documents::Origin;
use crate::model::Document;

/// Of a Url's versions, the first with the greatest of these gives the text.
pub(super) type Recency = (u64, bool);

/// An update without its Url and its text.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    pub fetch_time: u64,
    pub pub_date: u64,
    pub meta: Cow<'a, BTreeMap<String, String>>,
    pub deleted: bool,
    pub is_sighting: bool,
    /// Equal for equal texts, and `None` for the empty one.
    pub fingerprint: Option<u128>,
    pub is_blank: bool,
    pub origin: Origin,
}

/// Where the parts of an update are in its run.
struct Place {
    url: Range<usize>,
    entry: Range<usize>,
    text: Range<usize>,
    /// `None` for a sighting.
    recency: Option<Recency>,
}

#[derive(Default)]
pub(super) struct Run {
    /// They are apart from the rest, so that the sort touches little memory.
    urls: Vec<u8>,
    bodies: Vec<u8>,
    /// In the order in which the updates came.
    places: Vec<Place>,
    /// Whether the input so far has dates in two units. Any update may then be rejected, and none is sure to
    /// replace another.
    pub has_mixed_units: bool,
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8]) -> Range<usize> {
    buffer.extend_from_slice(bytes);
    buffer.len() - bytes.len()..buffer.len()
}

impl Run {
    pub fn bytes(&self) -> usize {
        self.urls.len() + self.bodies.len() + self.places.len() * size_of::<Place>()
    }

    /// `text` is the update's own, or empty if that is sure to be replaced.
    pub fn push(&mut self, update: &Document, entry: &Entry<'_>, text: &str) -> io::Result<()> {
        let start = self.bodies.len();
        bincode::serde::encode_into_std_write(entry, &mut self.bodies, bincode::config::legacy())
            .map_err(io::Error::other)?;
        self.places.push(Place {
            url: append(&mut self.urls, update.url().as_bytes()),
            entry: start..self.bodies.len(),
            text: append(&mut self.bodies, text.as_bytes()),
            recency: (!entry.is_sighting).then_some((entry.fetch_time, entry.deleted)),
        });
        Ok(())
    }

    /// Writes the updates in the order of their Urls, without the texts that another of them is sure to replace.
    /// The run is then empty, and keeps its memory.
    pub fn drain_into(&mut self, file: &mut impl Write) -> io::Result<()> {
        let mut sorted: Vec<(&[u8], &Place)> =
            self.places.iter().map(|place| (&self.urls[place.url.clone()], place)).collect();
        sorted.sort_by_key(|(url, _)| *url);
        for of_a_url in sorted.chunk_by(|(url, _), (next, _)| url == next) {
            // Of equal ones, this is the first.
            let newest = (0..of_a_url.len()).min_by_key(|index| Reverse(of_a_url[*index].1.recency));
            for (index, (url, place)) in of_a_url.iter().enumerate() {
                let text =
                    if self.has_mixed_units || Some(index) == newest { place.text.clone() } else { 0..0 };
                let parts = [*url, &self.bodies[place.entry.clone()], &self.bodies[text]];
                parts.iter().try_for_each(|part| file.write_all(&part.len().to_le_bytes()))?;
                parts.iter().try_for_each(|part| file.write_all(part))?;
            }
        }
        self.urls.clear();
        self.bodies.clear();
        self.places.clear();
        Ok(())
    }
}
