//! Searchable fields, and the criteria that `Storage::find_ids` takes.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::str::FromStr;

use crate::support::error::{Error, Result, excerpt};

pub(crate) const MAX_VALUE_CHARS: usize = 255;

/// A type whose values can be found by their fields.
///
/// ```
/// use docfold::jobs::{Field, FieldValue, Searchable};
///
/// struct Person { birthplace: String, height: u32 }
///
/// impl Searchable for Person {
///     const FIELDS: &[Field] = &[Field::text("birthplace"), Field::number("height")];
///
///     fn field(&self, key: &str) -> Option<FieldValue<'_>> {
///         match key {
///             "birthplace" => Some(FieldValue::Text(&self.birthplace)),
///             "height" => Some(FieldValue::Integer(self.height.into())),
///             _ => None,
///         }
///     }
/// }
/// ```
pub trait Searchable {
    /// The keys that may be searched.
    const FIELDS: &'static [Field];

    /// The value of a declared key. A value that lacks it matches no operator, not even `!=`.
    fn field(&self, key: &str) -> Option<FieldValue<'_>>;
}

/// A searchable key and its type. A name that ends in `*`, such as `label.*`, declares a family.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    name: &'static str,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Text,
    Number,
    /// Text that is always one of these, which are in lower case.
    Choice(&'static [&'static str]),
    /// Text that is equal to any part of itself.
    Parts,
}

impl Field {
    /// A field that compares byte by byte. Dates written as `2000-01-01` sort correctly that way.
    pub const fn text(name: &'static str) -> Self {
        Self { name, kind: Kind::Text }
    }

    /// A field that compares as a number.
    pub const fn number(name: &'static str) -> Self {
        Self { name, kind: Kind::Number }
    }

    pub(crate) const fn choice(name: &'static str, choices: &'static [&'static str]) -> Self {
        Self { name, kind: Kind::Choice(choices) }
    }

    pub(crate) const fn parts(name: &'static str) -> Self {
        Self { name, kind: Kind::Parts }
    }

    /// Fails if `criterion` could never be meant for this field.
    fn check(&self, mut criterion: FindOperator) -> Result<Criterion> {
        let (key, value) = (excerpt(&criterion.key), excerpt(&criterion.value));
        let is_equality = matches!(criterion.operator, "=" | "!=");
        let mut number = None;
        match self.kind {
            Kind::Number => {
                let not_a_number = || Error::Invalid(format!("{key} is a number, and {value} is not"));
                number = Some(parse_number(&criterion.value).ok_or_else(not_a_number)?);
            }
            Kind::Choice(choices) if is_equality => {
                criterion.value.make_ascii_lowercase();
                if !choices.contains(&criterion.value.as_str()) {
                    return Err(Error::Invalid(format!(
                        "the {} {value} is none of {}",
                        self.name,
                        choices.join(", ")
                    )));
                }
            }
            Kind::Parts if !is_equality => return Err(Error::Invalid(format!("{key} takes only = and !="))),
            Kind::Text | Kind::Choice(_) | Kind::Parts => {}
        }
        Ok(Criterion { wanted: criterion, number, is_part: self.kind == Kind::Parts })
    }

    fn declares(&self, key: &str) -> bool {
        match self.name.strip_suffix('*') {
            Some(family) => key.strip_prefix(family).is_some_and(|member| !member.is_empty()),
            None => key == self.name,
        }
    }
}

fn parse_number(text: &str) -> Option<FieldValue<'static>> {
    let float = || text.parse().ok().filter(|float: &f64| float.is_finite()).map(FieldValue::Float);
    text.parse().ok().map(FieldValue::Integer).or_else(float)
}

/// The value of a field.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum FieldValue<'a> {
    /// For a [`Field::text`].
    Text(&'a str),
    /// For a [`Field::number`]. It compares exactly with a whole number.
    Integer(i128),
    /// For a [`Field::number`].
    Float(f64),
}

impl FieldValue<'_> {
    fn compare(self, other: FieldValue<'_>) -> Option<Ordering> {
        match (self, other) {
            (Self::Text(a), FieldValue::Text(b)) => Some(a.cmp(b)),
            (Self::Integer(a), FieldValue::Integer(b)) => Some(a.cmp(&b)),
            (Self::Integer(a), FieldValue::Float(b)) => (a as f64).partial_cmp(&b),
            (Self::Float(a), FieldValue::Integer(b)) => a.partial_cmp(&(b as f64)),
            (Self::Float(a), FieldValue::Float(b)) => a.partial_cmp(&b),
            _ => None,
        }
    }
}

/// Each operator with the orderings that satisfy it. A symbol comes before those that it starts with.
const OPERATORS: [(&str, &[Ordering]); 6] = [
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("=", &[Ordering::Equal]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
];

/// One criterion: a key, an operator and a value.
///
/// ```
/// use docfold::jobs::FindOperator;
///
/// assert_eq!("birthdate > 2000-01-01".parse(), FindOperator::new("birthdate", ">", "2000-01-01"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FindOperator {
    key: String,
    operator: &'static str,
    satisfied_by: &'static [Ordering],
    value: String,
}

impl FindOperator {
    /// `operator` is one of `=` `!=` `<` `<=` `>` `>=`, and `value` has at most 255 characters.
    pub fn new(key: impl Into<String>, operator: &str, value: impl Into<String>) -> Result<Self> {
        let Some(&(operator, satisfied_by)) = OPERATORS.iter().find(|(symbol, _)| *symbol == operator) else {
            return Err(Error::Invalid(format!(
                "the operator {} is none of = != < <= > >=",
                excerpt(operator)
            )));
        };
        let value = value.into();
        if value.chars().count() > MAX_VALUE_CHARS {
            return Err(Error::Invalid(format!(
                "a value to find is over the limit of {MAX_VALUE_CHARS} characters"
            )));
        }
        Ok(Self { key: key.into(), operator, satisfied_by, value })
    }

    /// The field to compare.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// One of `=` `!=` `<` `<=` `>` `>=`.
    pub fn operator(&self) -> &'static str {
        self.operator
    }

    /// What to compare the field with.
    pub fn value(&self) -> &str {
        &self.value
    }
}

impl FromStr for FindOperator {
    type Err = Error;

    /// Reads `KEY OPERATOR VALUE`. Spaces around each are dropped.
    fn from_str(text: &str) -> Result<Self> {
        let is_symbol = |c| "=!<>".contains(c);
        let start = text
            .find(is_symbol)
            .ok_or_else(|| Error::Invalid(format!("{} is not KEY OPERATOR VALUE", excerpt(text))))?;
        let (key, rest) = text.split_at(start);
        let (operator, value) = rest.split_at(rest.find(|c| !is_symbol(c)).unwrap_or(rest.len()));
        Self::new(key.trim(), operator, value.trim())
    }
}

/// A criterion that has been checked against its field.
struct Criterion {
    wanted: FindOperator,
    /// Its value as a number, if its field is one.
    number: Option<FieldValue<'static>>,
    is_part: bool,
}

impl Criterion {
    fn operand(&self) -> FieldValue<'_> {
        self.number.unwrap_or(FieldValue::Text(&self.wanted.value))
    }

    fn is_met_by(&self, found: FieldValue<'_>) -> bool {
        match found {
            FieldValue::Text(text) if self.is_part => {
                text.contains(&self.wanted.value) == (self.wanted.operator == "=")
            }
            _ => found
                .compare(self.operand())
                .is_some_and(|ordering| self.wanted.satisfied_by.contains(&ordering)),
        }
    }
}

/// Criteria that have been checked against `T`'s fields. A storage of your own can filter with it.
pub struct Filter<T> {
    criteria: Vec<Criterion>,
    searched: PhantomData<fn(&T)>,
}

impl<T: Searchable> Filter<T> {
    /// Fails on a key that `T` does not declare, on text given for a number, and on an unknown status.
    pub fn new(criteria: &[FindOperator]) -> Result<Self> {
        let check = |criterion: &FindOperator| {
            let field = T::FIELDS.iter().find(|field| field.declares(&criterion.key)).ok_or_else(|| {
                let names: Vec<_> = T::FIELDS.iter().map(|field| field.name).collect();
                Error::Invalid(format!(
                    "{} cannot be searched; the keys are {}",
                    excerpt(&criterion.key),
                    names.join(", ")
                ))
            })?;
            field.check(criterion.clone())
        };
        Ok(Self { criteria: criteria.iter().map(check).collect::<Result<_>>()?, searched: PhantomData })
    }

    /// Whether `candidate` meets every criterion.
    pub fn matches(&self, candidate: &T) -> bool {
        self.criteria.iter().all(|criterion| {
            candidate.field(&criterion.wanted.key).is_some_and(|found| criterion.is_met_by(found))
        })
    }

    /// Each criterion, with its value in the type of its field.
    pub(crate) fn criteria(&self) -> impl Iterator<Item = (&FindOperator, FieldValue<'_>)> {
        self.criteria.iter().map(|criterion| (&criterion.wanted, criterion.operand()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_characters() {
        assert!(FindOperator::new("k", "=", "ж".repeat(255)).is_ok());
        assert!(FindOperator::new("k", "=", "x".repeat(256)).is_err());
    }

    #[test]
    fn text_is_split_at_its_first_operator() {
        assert_eq!("a>=b = c".parse(), FindOperator::new("a", ">=", "b = c"));
        assert_eq!("a = <b>".parse(), FindOperator::new("a", "=", "<b>"));
        for wrong in ["a", "a == b", "a <> b", "a ! b", "a ~ b"] {
            assert!(wrong.parse::<FindOperator>().is_err(), "{wrong}");
        }
    }
}
