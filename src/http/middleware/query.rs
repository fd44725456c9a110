//! Query strings, read strictly: a mistyped parameter is an error, and never a default.

use std::collections::HashSet;
use std::fmt::Display;
use std::future::{Ready, ready};
use std::str::FromStr;
use std::time::Duration;

use actix_web::{FromRequest, HttpRequest, dev};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};
use utoipa::IntoParams;

use super::problem::{Answer, Problem};
use crate::support::error::{clipped_reason, excerpt};

const MAY_BE_EMPTY: [&str; 2] = ["prefix", "cursor"];
const MAY_REPEAT: [&str; 2] = ["where", "label"];

/// Every handler takes one, with a `T` that denies unknown fields.
pub(crate) struct Query<T = NoParameters>(pub T);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NoParameters {}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct QueueQuery {
    /// The name of a queue; `default` if it is left out.
    pub queue: Option<String>,
}

impl<T: DeserializeOwned> FromRequest for Query<T> {
    type Error = Problem;
    type Future = Ready<Answer<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        ready(parse(request.query_string()).map(Self))
    }
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Answer<T> {
    // The parser would replace what is not UTF-8, and so look up another Url than was meant.
    if percent_encoding::percent_decode_str(text).decode_utf8().is_err() {
        return Err(Problem::invalid(format!("the query {} is not UTF-8", excerpt(text))));
    }
    let may_be_cut_url = text.starts_with("url=") && text.contains('&');
    let advice = if may_be_cut_url { "; an & inside a value is written %26" } else { "" };
    let refuse =
        |reason: String| Problem::invalid(format!("in the query, {}{advice}", clipped_reason(&reason)));
    let (pairs, mut seen) = (form_urlencoded::parse(text.as_bytes()), HashSet::new());
    for (name, value) in pairs {
        if value.is_empty() && !MAY_BE_EMPTY.contains(&&*name) {
            return Err(refuse(format!("{} is empty", excerpt(&name))));
        }
        if !MAY_REPEAT.contains(&&*name) && !seen.insert(name.clone()) {
            return Err(refuse(format!("{} is given twice", excerpt(&name))));
        }
    }
    serde_path_to_error::deserialize(serde_html_form::Deserializer::new(pairs))
        .map_err(|error| refuse(error.to_string()))
}

/// A value that is read as the command line reads it.
pub(crate) struct Parsed<T>(pub T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

/// The size of a page, or of a step.
#[derive(Deserialize)]
#[serde(try_from = "usize")]
pub(crate) struct Limit(pub usize);

impl TryFrom<usize> for Limit {
    type Error = Problem;

    fn try_from(limit: usize) -> Answer<Self> {
        if (1..=1000).contains(&limit) {
            Ok(Self(limit))
        } else {
            Err(Problem::invalid("limit is from 1 to 1000"))
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "f64")]
pub(crate) struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        if !seconds.is_finite() || seconds < 0.0 {
            return Err("give a number of seconds, from 0 up");
        }
        Ok(Self(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)))
    }
}
