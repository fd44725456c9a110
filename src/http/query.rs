//! Query strings, read strictly: a mistyped parameter is an error, and never a default.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use super::problem::{Answer, Problem};
use crate::error::excerpt;

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str, known: &[&str]) -> Answer<Self> {
        let query = Self::lenient(text)?;
        if let Some((name, _)) = query.0.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            return Err(Problem::invalid(match known {
                [] => format!("this route takes no parameters, and was given {}", excerpt(name)),
                _ => format!(
                    "the parameter {} is none of {}; an & inside a value is written %26",
                    excerpt(name),
                    known.join(", ")
                ),
            }));
        }
        Ok(query)
    }

    /// For a route that was released without parameters, and so has to go on ignoring unknown ones.
    pub fn lenient(text: &str) -> Answer<Self> {
        // The parser would replace what is not UTF-8, and so look up another Url than was meant.
        if percent_encoding::percent_decode_str(text).decode_utf8().is_err() {
            return Err(Problem::invalid(format!("the query {} is not UTF-8", excerpt(text))));
        }
        Ok(Self(form_urlencoded::parse(text.as_bytes()).into_owned().collect()))
    }

    pub fn all<T: FromStr<Err: Display>>(&self, name: &str) -> Answer<Vec<T>> {
        let values = self.0.iter().filter(|(found, _)| found == name);
        values
            .map(|(_, value)| {
                value.parse().map_err(|error| Problem::invalid(format!("{name}={}: {error}", excerpt(value))))
            })
            .collect()
    }

    pub fn one<T: FromStr<Err: Display>>(&self, name: &str) -> Answer<Option<T>> {
        let mut values = self.all(name)?;
        if values.len() > 1 {
            Err(Problem::invalid(format!("{name} is given twice")))
        } else {
            Ok(values.pop())
        }
    }

    /// The size of a page, or of a step.
    pub fn limit(&self) -> Answer<Option<usize>> {
        self.one("limit")?.map(check_limit).transpose()
    }

    pub fn seconds(&self, name: &str) -> Answer<Option<Duration>> {
        match self.one::<f64>(name)? {
            Some(seconds) if seconds.is_finite() && seconds >= 0.0 => {
                Ok(Some(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
            }
            Some(_) => Err(Problem::invalid(format!("{name} is a number of seconds, from 0 up"))),
            None => Ok(None),
        }
    }
}

pub(super) fn check_limit(limit: usize) -> Answer<usize> {
    if (1..=1000).contains(&limit) { Ok(limit) } else { Err(Problem::invalid("limit is from 1 to 1000")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_decoded_exactly_or_refused() {
        let url =
            |text| Query::parse(text, &["url"]).and_then(|query| query.one::<String>("url")).ok().flatten();
        assert_eq!(url("url=a%26b=c+%2B%C3%A9").unwrap(), "a&b=c +é");
        for wrong in ["url=%FF", "url=a&b=c", "url=a&url=b"] {
            assert_eq!(url(wrong), None, "{wrong}");
        }
    }
}
