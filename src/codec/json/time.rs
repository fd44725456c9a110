//! Times as JSON spells them: numbers, quoted digits and dates.

use std::str::FromStr;

use jiff::fmt::{rfc2822, temporal};
use jiff::{Timestamp, civil};
use serde::{Deserialize, Serialize};

use super::lenient;
use crate::model::TimeScale;
use crate::support::error::{Error, Result, excerpt};

/// How a day may be spelt, beside ISO 8601. None of them can be mistaken for another day.
const DAY_FORMATS: [&str; 5] = ["%Y/%m/%d", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%b %d, %Y"];

/// The unit that dates are converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum TimeUnit {
    /// `s`
    Seconds,
    /// `ms`
    Milliseconds,
    /// `us`
    Microseconds,
    /// `ns`
    Nanoseconds,
}

impl FromStr for TimeUnit {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "s" => Ok(Self::Seconds),
            "ms" => Ok(Self::Milliseconds),
            "us" => Ok(Self::Microseconds),
            "ns" => Ok(Self::Nanoseconds),
            _ => Err(Error::Invalid("the units are s, ms, us and ns".into())),
        }
    }
}

impl TimeUnit {
    pub(crate) fn scale(self) -> TimeScale {
        match self {
            Self::Seconds => TimeScale::Seconds,
            Self::Milliseconds => TimeScale::Milliseconds,
            Self::Microseconds => TimeScale::Microseconds,
            Self::Nanoseconds => TimeScale::Nanoseconds,
        }
    }
}

/// The zone of dates that have no offset: `UTC`, an offset such as `+02:00`, or a name such as
/// `Europe/Berlin` from the system's time zone database.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimeZone(#[serde(with = "jiff::fmt::serde::tz::required")] jiff::tz::TimeZone);

impl FromStr for TimeZone {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let advice =
            "give UTC, an offset such as +02:00, or a name such as Europe/Berlin, which needs tzdata";
        let zone = temporal::DateTimeParser::new().parse_time_zone(name);
        zone.map(Self).map_err(|_| Error::Invalid(advice.into()))
    }
}

/// What becomes of a record whose PubDate cannot be read, or lies before 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum BadPubDate {
    /// `reject`
    #[default]
    Reject,
    /// `zero`: it is folded as if it had none.
    Zero,
}

impl FromStr for BadPubDate {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "reject" => Ok(Self::Reject),
            "zero" => Ok(Self::Zero),
            _ => Err(Error::Invalid("the choices are reject and zero".into())),
        }
    }
}

/// Why a value is no time. Each text goes on from the value's name.
enum Problem {
    /// Another setting would read it, so it is never taken for 0.
    NeedsSetting(String),
    Unreadable(&'static str),
}

enum Date {
    Instant(Timestamp),
    Local(civil::DateTime),
    Day(civil::Date),
}

/// The settings by which times are read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Times {
    pub unit: Option<TimeUnit>,
    pub zone: Option<TimeZone>,
    pub bad_pub_date: BadPubDate,
}

impl Times {
    /// Reads the JSON value `raw` as the time `field`. `path` is where the record has it.
    pub fn read(&self, field: &str, path: &str, raw: &str) -> Result<Option<u64>, String> {
        if let Ok(time) = raw.parse() {
            return Ok(Some(time));
        }
        let quoted: Option<String> = raw.starts_with('"').then(|| serde_json::from_str(raw).ok()).flatten();
        let (text, is_pub_date) = (quoted.as_deref().unwrap_or(raw), field == "PubDate");
        if raw == "null" || (is_pub_date && is_placeholder(text.trim())) {
            return Ok(None);
        }
        let time = match lenient::members(raw).first() {
            Some((key, _)) => Err(Problem::NeedsSetting(format!(
                "is an object; take the time from it, as in --field {}",
                excerpt(&format!("{field}={path}.{key}")).replace('"', "'")
            ))),
            None => self.convert(text, is_pub_date),
        };
        let shown = || if raw.ends_with(lenient::INFINITY) { "Infinity".into() } else { excerpt(text) };
        match time {
            Ok(time) => Ok(Some(time)),
            Err(Problem::NeedsSetting(problem)) => Err(format!("{field} {} {problem}", shown())),
            Err(Problem::Unreadable(_)) if is_pub_date && self.bad_pub_date == BadPubDate::Zero => Ok(None),
            Err(Problem::Unreadable(problem)) => {
                let advice = if is_pub_date { "; --bad-pub-date zero folds the page without it" } else { "" };
                Err(format!("{field} {} {problem}{advice}", shown()))
            }
        }
    }

    fn convert(&self, text: &str, is_pub_date: bool) -> Result<u64, Problem> {
        let needs = |advice: &str| Problem::NeedsSetting(advice.to_owned());
        if let Some((whole, has_fraction)) = decimal(text) {
            if has_fraction && self.unit.is_none() {
                return Err(needs("is not a whole number; with --time-unit, the fraction is dropped"));
            }
            return Ok(whole);
        }
        let unreadable =
            "is not a whole number from 0 to 18446744073709551615, or a date such as 2024-05-01T12:00:00Z";
        let ambiguous = "is ambiguous, because its day or its month may come first; write it as 2024-04-03";
        let problem = if ends_in_its_year(text.trim()) { ambiguous } else { unreadable };
        let date =
            date(text.trim()).or_else(|| spelt_day(text.trim())).ok_or(Problem::Unreadable(problem))?;
        let Some(unit) = self.unit else {
            return Err(needs("is a date; give --time-unit s, ms, us or ns to convert dates to numbers"));
        };
        let instant = match (date, &self.zone) {
            (Date::Instant(instant), _) => Ok(instant),
            (Date::Day(day), Some(TimeZone(zone))) => zone.to_timestamp(day.into()),
            (Date::Day(day), None) if is_pub_date => jiff::tz::TimeZone::UTC.to_timestamp(day.into()),
            (Date::Local(local), Some(TimeZone(zone))) => {
                let found = zone.to_ambiguous_timestamp(local);
                if found.is_ambiguous() {
                    return Err(Problem::Unreadable(
                        "is skipped or repeated when the clocks of --time-zone change, so it needs its offset",
                    ));
                }
                found.unambiguous()
            }
            (Date::Day(_) | Date::Local(_), None) => {
                return Err(needs("has no offset; give its zone, as in --time-zone UTC"));
            }
        };
        let count =
            instant.ok().map(|instant| instant.as_nanosecond().div_euclid(unit.scale().nanoseconds().into()));
        count
            .and_then(|count| u64::try_from(count).ok())
            .ok_or(Problem::Unreadable("is before 1970, or too late for this --time-unit"))
    }
}

/// Reads ISO 8601, also with a space for its `T` or with a space before its offset or `UTC`, and the dates of HTTP and RSS.
fn date(text: &str) -> Option<Date> {
    if let Ok(instant) = text.parse() {
        return Some(Date::Instant(instant));
    }
    // The library takes a zone that it does not know, such as JST, for UTC.
    let (rest, zone) = text.rsplit_once(' ').unwrap_or((text, ""));
    let is_offset = zone.starts_with(['+', '-']);
    let rest = if zone == "UTC" { rest.strip_suffix(" +0000").unwrap_or(rest) } else { rest };
    if is_offset || zone == "UTC" {
        let offset = if is_offset { zone } else { "+0000" };
        let instant = format!("{rest}{offset}").parse();
        let instant =
            instant.or_else(|_| rfc2822::parse(&format!("{rest} {offset}")).map(|zoned| zoned.timestamp()));
        return instant.ok().map(Date::Instant);
    }
    if ["GMT", "UT", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"].contains(&zone) {
        return rfc2822::parse(text).ok().map(|zoned| Date::Instant(zoned.timestamp()));
    }
    // A zone in brackets is refused, because it need not be the one that the settings give.
    let pieces =
        temporal::Pieces::parse(text).ok().filter(|pieces| pieces.time_zone_annotation().is_none())?;
    match (pieces.time(), pieces.offset()) {
        (None, _) => Some(Date::Day(pieces.date())),
        (Some(time), None) => Some(Date::Local(pieces.date().to_datetime(time))),
        // With an offset, only a date past the library's range comes this far.
        (Some(_), Some(_)) => None,
    }
}

/// Reads a day in one of `DAY_FORMATS`, which a time as in ISO 8601 may follow.
fn spelt_day(text: &str) -> Option<Date> {
    DAY_FORMATS.into_iter().find_map(|format| {
        let (parts, length) = jiff::fmt::strtime::BrokenDownTime::parse_prefix(format, text).ok()?;
        // A year of two digits may be of any century, or be the day.
        let day = parts.to_date().ok().filter(|day| day.year() >= 1000)?;
        date(&format!("{day}{}", text.get(length..)?))
    })
}

/// Whether `text` starts with a day such as 03/04/2024 or 3.4.24.
fn ends_in_its_year(text: &str) -> bool {
    let parts: Vec<&str> =
        text.split([' ', 'T']).take(1).flat_map(|day| day.splitn(3, ['/', '.', '-'])).collect();
    parts.len() == 3 && parts[0].len() <= 2 && parts.iter().all(|part| part.parse::<u16>().is_ok())
}

/// Whether `text` is what a program writes for a date that it does not know: a word, or the year 0 or 1.
fn is_placeholder(text: &str) -> bool {
    /// From a day before the year 0 to the end of the year 1, in seconds since 1970.
    const FIRST_YEARS: std::ops::Range<i128> = -62_167_305_600..-62_104_060_800;
    let is_word =
        ["", "-", "NaN", "NaT", "None", "N/A", "unknown"].iter().any(|word| word.eq_ignore_ascii_case(text));
    let has_the_year =
        text.split([' ', '/']).any(|part| matches!(part.split('-').next(), Some("0000" | "0001")));
    let count = text.strip_suffix(".0").unwrap_or(text).parse::<i128>();
    let counts_to_it = |count: i128| (0..4).any(|unit| FIRST_YEARS.contains(&(count / 1000_i128.pow(unit))));
    is_word || count.map_or(has_the_year, counts_to_it)
}

/// Whether the JSON value `raw` is digits that may be meant as a date, as in "20240501" or a CDX file's
/// "20240501120000". As a count of any unit, either would lie centuries from now or in 1970.
pub(crate) fn looks_like_a_date(raw: &str) -> bool {
    let digits = raw.trim_matches('"');
    matches!(digits.len(), 8 | 14)
        && digits.len() < raw.len()
        && digits.starts_with("20")
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && digits[..8].parse::<civil::Date>().is_ok()
}

/// Reads a decimal such as `17`, `17.5` or `1.7e1` exactly, as its whole part and whether it has a fraction.
/// A float would round above 2^53.
pub(super) fn decimal(text: &str) -> Option<(u64, bool)> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if whole.is_empty() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let point = whole.len().saturating_add_signed(exponent.parse::<i16>().ok()?.into());
    let mut before_point = digits().chain(std::iter::repeat(b'0')).take(point);
    let value = before_point
        .try_fold(0u64, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))?;
    Some((value, digits().skip(point).any(|digit| digit != b'0')))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOON: u64 = 1_700_049_600;

    fn seconds(zone: Option<&str>) -> Times {
        Times {
            unit: Some(TimeUnit::Seconds),
            zone: zone.map(|zone| zone.parse().unwrap()),
            ..Times::default()
        }
    }

    fn read(times: &Times, field: &str, raw: &str) -> Result<Option<u64>, String> {
        times.read(field, "when", raw)
    }

    #[test]
    fn numbers_are_read_exactly() {
        for (raw, time) in [
            ("0", 0),
            ("1700000000.0", 1_700_000_000),
            ("1.7E+9", 1_700_000_000),
            ("170e-1", 17),
            ("\"18446744073709551615\"", u64::MAX),
            ("18446744073709551615.000", u64::MAX),
        ] {
            assert_eq!(read(&Times::default(), "T", raw), Ok(Some(time)), "{raw}");
        }
        for raw in ["18446744073709551616", "-1", "1.5", "1e-1", "1e999999", "\"\"", "\"+1\"", "true", "[1]"]
        {
            assert!(read(&Times::default(), "T", raw).unwrap_err().contains("not a whole number"), "{raw}");
        }
    }

    #[test]
    fn every_spelling_of_an_instant_gives_the_same_time() {
        for text in [
            "1700049600.75",
            "2023-11-15T13:00:00.5+01:00",
            "2023-11-15 12:00:00+00:00",
            "2023-11-15 12:00:00.123456 UTC",
            "Wed, 15 Nov 2023 12:00:00 GMT",
            "Wed, 15 Nov 2023 12:00:00 UTC",
            "15 Nov 2023 07:00 -0500",
            "2023-11-15 14:00:00 +0200",
            "2023-11-15 12:00:00.5 +0000 UTC",
        ] {
            let raw = format!("{text:?}");
            assert_eq!(read(&seconds(Some("-08:00")), "T", &raw), Ok(Some(NOON)), "{text}");
            assert!(read(&Times::default(), "T", &raw).unwrap_err().contains("--time-unit"), "{text}");
        }
    }

    #[test]
    fn a_date_without_an_offset_needs_a_zone_unless_it_is_a_day_of_publication() {
        let (local, day) = ("\"2023-11-15 14:00:00\"", "\"2023-11-15\"");
        assert_eq!(read(&seconds(Some("+02:00")), "FetchTime", local), Ok(Some(NOON)));
        assert_eq!(read(&seconds(None), "PubDate", day), Ok(Some(NOON - 12 * 3600)));
        assert_eq!(read(&seconds(Some("+02:00")), "PubDate", day), Ok(Some(NOON - 14 * 3600)));
        let forgiving = Times { bad_pub_date: BadPubDate::Zero, ..seconds(None) };
        for (field, raw) in [("FetchTime", local), ("PubDate", local), ("FetchTime", day)] {
            assert!(read(&forgiving, field, raw).unwrap_err().contains("--time-zone"), "{field} {raw}");
        }
    }

    #[test]
    fn a_time_that_its_zone_skips_or_repeats_is_refused() {
        let times = seconds(Some("CET-1CEST,M3.5.0,M10.5.0/3"));
        assert_eq!(read(&times, "T", "\"2023-11-15T13:00:00\""), Ok(Some(NOON)));
        for raw in ["\"2023-03-26T02:30:00\"", "\"2023-10-29T02:30:00\""] {
            assert!(read(&times, "T", raw).unwrap_err().contains("clocks"), "{raw}");
        }
    }

    #[test]
    fn only_a_bad_pub_date_can_be_taken_for_none() {
        let forgiving = Times { bad_pub_date: BadPubDate::Zero, ..seconds(None) };
        for raw in ["-5", "\"1969-12-31T23:59:59.9Z\"", "\"03/04/2024\"", "\"Wed, 15 Nov 2023 12:00:00 JST\""]
        {
            assert!(
                read(&seconds(None), "PubDate", raw).unwrap_err().contains("--bad-pub-date zero"),
                "{raw}"
            );
            assert_eq!(read(&forgiving, "PubDate", raw), Ok(None), "{raw}");
            assert!(read(&forgiving, "FetchTime", raw).is_err(), "{raw}");
        }
        assert_eq!(read(&Times::default(), "PubDate", "\"\""), Ok(None));
    }

    #[test]
    fn a_day_is_read_in_any_spelling_that_is_not_ambiguous() {
        for text in ["2023/11/15", "15 November 2023", "15 nov 2023", "Nov 15, 2023", "November 15, 2023"] {
            assert_eq!(
                read(&seconds(None), "PubDate", &format!("{text:?}")),
                Ok(Some(NOON - 12 * 3600)),
                "{text}"
            );
        }
        assert_eq!(read(&seconds(Some("UTC")), "T", "\"2023/11/15 12:00:00\""), Ok(Some(NOON)));
        for text in ["03/04/2024", "3.4.24", "03/04/24 12:00", "13-04-2024"] {
            let problem = read(&seconds(Some("UTC")), "PubDate", &format!("{text:?}")).unwrap_err();
            assert!(problem.contains("ambiguous"), "{problem}");
        }
    }

    #[test]
    fn a_placeholder_is_a_missing_pub_date_and_never_a_fetch_time() {
        let words =
            ["n/a", "Unknown", "-", "0001-01-01T00:00:00Z", "0000-00-00 00:00:00", "1/1/0001 12:00:00 AM"];
        let numbers = ["-62135596800", "-62135596800000", "-62167219200.0"].map(String::from);
        for raw in words.map(|text| format!("{text:?}")).into_iter().chain(numbers) {
            assert_eq!(read(&Times::default(), "PubDate", &raw), Ok(None), "{raw}");
            assert!(read(&seconds(None), "FetchTime", &raw).is_err(), "{raw}");
        }
    }

    #[test]
    fn a_time_in_an_object_is_refused_with_its_path() {
        let problem = read(&seconds(None), "FetchTime", r#"{"$date": 5}"#).unwrap_err();
        assert!(problem.contains("--field 'FetchTime=when.$date'"), "{problem}");
    }
}
