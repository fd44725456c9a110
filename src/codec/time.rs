//! Times as JSON spells them: numbers, quoted digits and RFC 3339 dates.

use std::str::FromStr;

use crate::error::{Error, Result, excerpt};

/// The unit that RFC 3339 dates are converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub(crate) fn nanoseconds(self) -> i128 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1_000,
            Self::Nanoseconds => 1,
        }
    }
}

/// Reads the JSON value `raw` as the time `field`.
pub(super) fn parse(field: &str, raw: &str, unit: Option<TimeUnit>) -> Result<Option<u64>, String> {
    if raw == "null" {
        return Ok(None);
    }
    let quoted: Option<String> = raw.starts_with('"').then(|| serde_json::from_str(raw).ok()).flatten();
    let text = quoted.as_deref().unwrap_or(raw);
    if let Some(time) = whole_number(text) {
        return Ok(Some(time));
    }
    let problem = match (text.parse::<jiff::Timestamp>(), unit) {
        (Ok(date), Some(unit)) => match u64::try_from(date.as_nanosecond().div_euclid(unit.nanoseconds())) {
            Ok(time) => return Ok(Some(time)),
            Err(_) => "is before 1970, or too late for this --time-unit",
        },
        (Ok(_), None) => "is a date; give --time-unit s, ms, us or ns to convert dates to numbers",
        (Err(_), _) if text.parse::<jiff::civil::DateTime>().is_ok() => {
            "lacks a time or an offset; --time-unit converts RFC 3339 dates such as 2024-05-01T12:00:00Z"
        }
        (Err(_), _) => "is not a whole number from 0 to 18446744073709551615",
    };
    Err(format!("{field} {} {problem}", excerpt(text)))
}

/// Reads a decimal such as `17`, `17.0` or `1.7e1` exactly. A float would round above 2^53.
fn whole_number(text: &str) -> Option<u64> {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if whole.is_empty() || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let point = whole.len().saturating_add_signed(exponent.parse::<i16>().ok()?.into());
    if digits().skip(point).any(|digit| digit != b'0') {
        return None;
    }
    let mut before_point = digits().chain(std::iter::repeat(b'0')).take(point);
    before_point.try_fold(0u64, |value, digit| value.checked_mul(10)?.checked_add((digit - b'0').into()))
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert_eq!(parse("T", raw, None), Ok(Some(time)), "{raw}");
        }
        for raw in ["18446744073709551616", "-1", "1.5", "1e-1", "1e999999", "\"\"", "\"+1\"", "true", "[1]"]
        {
            assert!(parse("T", raw, None).unwrap_err().contains("not a whole number"), "{raw}");
        }
    }

    #[test]
    fn dates_need_a_unit() {
        let date = "\"2023-11-14T23:13:20.5+01:00\"";
        assert!(parse("T", date, None).unwrap_err().contains("--time-unit"));
        assert_eq!(parse("T", date, Some(TimeUnit::Seconds)), Ok(Some(1_700_000_000)));
        assert_eq!(parse("T", date, Some(TimeUnit::Milliseconds)), Ok(Some(1_700_000_000_500)));
        for unusable in ["\"1969-12-31T23:59:59.9Z\"", "\"2023-11-14\"", "\"2023-11-14T10:00:00\""] {
            assert!(parse("T", unusable, Some(TimeUnit::Seconds)).is_err(), "{unusable}");
        }
    }
}
