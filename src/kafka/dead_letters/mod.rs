//! Reads the dead-letter topic, with split values joined, and sends its records back.

mod letter;
mod parts;
mod progress;
mod purges;
mod redrive;

use std::cell::RefCell;
use std::ops::{ControlFlow, Range};

pub(crate) use self::letter::{Filter, Letter};
use self::parts::PartIndex;
use self::purges::Purges;
pub(crate) use self::redrive::redrive;
use super::topics::{Scanner, record};
use super::{KafkaOptions, Step};
use crate::support::error::Result;

struct Letters<'a> {
    scanner: Scanner,
    options: &'a KafkaOptions,
    /// These two are read when a letter first needs them.
    parts: RefCell<Option<PartIndex>>,
    purges: RefCell<Option<Purges>>,
}

impl<'a> Letters<'a> {
    fn new(options: &'a KafkaOptions, group: &str) -> Step<Self> {
        let scanner = Scanner::new(options, &options.dead_letters, group)?;
        Ok(Self { scanner, options, parts: RefCell::default(), purges: RefCell::default() })
    }

    fn is_purged(&self, letter: &Letter) -> Step<bool> {
        if record::is_command(&letter.kind) {
            return Ok(false);
        }
        Ok(match &mut *self.purges.borrow_mut() {
            Some(purges) => purges.cover(letter),
            unread => unread.insert(Purges::read(self.options)?).cover(letter),
        })
    }

    /// Gives `visit` each letter that starts within `offsets` and is `wanted`.
    fn read(
        &self,
        partition: i32,
        offsets: Range<i64>,
        wanted: impl Fn(&Letter) -> bool,
        mut visit: impl FnMut(Letter) -> Step<ControlFlow<()>>,
    ) -> Step<ControlFlow<()>> {
        let mut scan = self.scanner.scan(partition, offsets)?;
        while let Some(message) = scan.next()? {
            let Some(mut letter) = Letter::starting_with(&message).filter(&wanted) else { continue };
            match &mut *self.parts.borrow_mut() {
                _ if letter.parts <= 1 => {}
                Some(index) => index.complete(&mut letter)?,
                unread => unread.insert(PartIndex::build(self.options)?).complete(&mut letter)?,
            }
            letter.url = record::url_in(&letter.value, &self.options.decoder);
            if self.is_purged(&letter)? {
                letter = letter.withheld();
            }
            if visit(letter)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Gives `visit` the letters that the topic holds now, partition by partition. It blocks.
pub(crate) fn for_each(
    options: &KafkaOptions,
    filter: &Filter,
    mut visit: impl FnMut(Letter) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let letters = Letters::new(options, &options.group)?;
    for (partition, held) in letters.scanner.extents()? {
        let flow =
            letters.read(partition, held, |letter| filter.admits(letter), |letter| Ok(visit(letter)?))?;
        if flow.is_break() {
            break;
        }
    }
    Ok(())
}
