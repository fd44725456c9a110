//! The fields of a user's own schema that are copied into `Meta`.

use std::str::FromStr;

use super::json::keys::Key;
use super::protobuf::USER_NUMBERS;
use crate::support::error::{Error, Result, excerpt};

/// A field of the input to keep in a document's metadata.
///
/// `title` is that JSON key, in any letter case. `title=6` is string field 6 of a protobuf message too.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct KeptField {
    pub(super) name: String,
    pub(crate) number: Option<u32>,
}

impl FromStr for KeptField {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, number) = match text.split_once('=') {
            Some((name, number)) => (name.trim(), Some(field_number(number.trim())?)),
            None => (text.trim(), None),
        };
        if name.is_empty() {
            return Err(Error::Invalid("a kept field needs a name, as in title or title=6".into()));
        }
        if Key::named(name).is_some_and(Key::is_basic) {
            return Err(Error::Invalid(format!("{} is a field of the document itself", excerpt(name))));
        }
        Ok(Self { name: name.to_owned(), number })
    }
}

fn field_number(text: &str) -> Result<u32> {
    let number = text.parse().ok().filter(|number| USER_NUMBERS.contains(number));
    number.ok_or_else(|| Error::Invalid(format!("{} is not a field number from 6 to 99", excerpt(text))))
}
