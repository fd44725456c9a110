//! How far redrives have come in one partition. It is stored as JSON, in the metadata of a group's offset.
//!
//! Each filter has a mark of its own. One offset for all would either lose the letters that a filter has
//! passed by, or send the others again.

use serde::{Deserialize, Serialize};

use super::{Filter, Letter};

/// Below the broker's default for `offset.metadata.max.bytes`.
const MOST_BYTES: usize = 4000;

/// Every letter before `offset` that `filter` admits has been sent.
#[derive(Clone, Serialize, Deserialize)]
struct Mark {
    filter: Filter,
    offset: i64,
}

/// Oldest first.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Marks(Vec<Mark>);

impl Marks {
    /// An offset that another tool has set has no marks, and counts for every letter before it.
    pub fn read(offset: i64, metadata: &str) -> Self {
        serde_json::from_str(metadata)
            .unwrap_or_else(|_| Self(vec![Mark { filter: Filter::default(), offset }]))
    }

    pub fn metadata(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    /// The offset before which no letter that `filter` admits is left to send.
    pub fn reached(&self, filter: &Filter) -> i64 {
        self.0.iter().filter(|mark| mark.filter.includes(filter)).map(|mark| mark.offset).max().unwrap_or(0)
    }

    pub fn cover(&self, letter: &Letter) -> bool {
        self.0.iter().any(|mark| letter.offset < mark.offset && mark.filter.admits(letter))
    }

    /// If the marks outgrow their room, the oldest with a filter go. Their letters may then be sent once more.
    pub fn advance(&mut self, filter: &Filter, offset: i64) {
        self.0.retain(|mark| mark.offset > offset || !filter.includes(&mark.filter));
        self.0.push(Mark { filter: filter.clone(), offset });
        while self.metadata().len() > MOST_BYTES {
            let oldest = self.0.iter().position(|mark| mark.filter != Filter::default());
            self.0.remove(oldest.unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_counts_only_for_filters_that_it_includes() {
        let (all, dates, late_dates) = (Filter::default(), Filter::new("Date", 0), Filter::new("a date", 50));
        let mut marks = Marks::read(3, "");
        marks.advance(&dates, 9);
        let marks = Marks::read(3, &marks.metadata());
        assert_eq!([&all, &dates, &late_dates].map(|filter| marks.reached(filter)), [3, 9, 9]);
    }

    #[test]
    fn marks_of_format_2_are_read() {
        let marks = Marks::read(0, r#"[{"filter":{"reason":"date","since":5},"offset":9}]"#);
        assert_eq!([Filter::default(), Filter::new("date", 5)].map(|filter| marks.reached(&filter)), [0, 9]);
    }

    #[test]
    fn the_marks_stay_within_their_room() {
        let mut marks = Marks::default();
        for offset in 0..500 {
            marks.advance(&Filter::new("", offset), offset);
        }
        assert!(marks.metadata().len() <= MOST_BYTES && marks.reached(&Filter::new("", 499)) == 499);
        assert!(marks.0[0].filter == Filter::default());
        marks.advance(&Filter::default(), 499);
        assert_eq!(marks.0.len(), 1);
    }
}
