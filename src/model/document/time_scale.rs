//! The ways in which a number can stand for a date, so that times in two of them are never compared.

use std::fmt;

use jiff::civil::DateTime;
use jiff::tz::Offset;

/// From the start of 1990 to the end of 2100. No number lies in this range on two scales.
const PLAUSIBLE_SECONDS: std::ops::Range<u64> = 631_152_000..4_133_980_800;
const NANOSECONDS_PER_SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TimeScale {
    Seconds,
    Milliseconds,
    Microseconds,
    Nanoseconds,
    /// Such as 20240501120000, in UTC.
    Digits,
}

/// A number that reads as a plausible date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Moment {
    pub scale: TimeScale,
    /// Since 1970.
    pub nanoseconds: u64,
}

impl TimeScale {
    const UNITS: [Self; 4] = [Self::Seconds, Self::Milliseconds, Self::Microseconds, Self::Nanoseconds];

    /// The length of one step. That of `Digits` is its last digit's.
    pub fn nanoseconds(self) -> u64 {
        match self {
            Self::Seconds | Self::Digits => NANOSECONDS_PER_SECOND,
            Self::Milliseconds => 1_000_000,
            Self::Microseconds => 1_000,
            Self::Nanoseconds => 1,
        }
    }

    /// `time` in this unit. A number that is no plausible date stays as it is.
    pub fn convert(self, time: u64) -> u64 {
        Moment::of(time).map_or(time, |moment| moment.nanoseconds / self.nanoseconds())
    }
}

impl fmt::Display for TimeScale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Seconds => "seconds (s)",
            Self::Milliseconds => "milliseconds (ms)",
            Self::Microseconds => "microseconds (us)",
            Self::Nanoseconds => "nanoseconds (ns)",
            Self::Digits => "14 digits (YYYYMMDDhhmmss)",
        })
    }
}

impl Moment {
    /// `None` if `time` is no date from 1990 to 2100 on any scale.
    pub fn of(time: u64) -> Option<Self> {
        let plausible = |scale, nanoseconds: u64| {
            let seconds = nanoseconds / NANOSECONDS_PER_SECOND;
            PLAUSIBLE_SECONDS.contains(&seconds).then_some(Self { scale, nanoseconds })
        };
        let in_unit = |unit: TimeScale| plausible(unit, time.checked_mul(unit.nanoseconds())?);
        TimeScale::UNITS
            .into_iter()
            .find_map(in_unit)
            .or_else(|| plausible(TimeScale::Digits, spelt_by(time)?))
    }
}

/// The nanoseconds since 1970 of the date that 14 `digits` spell.
fn spelt_by(digits: u64) -> Option<u64> {
    let year = i16::try_from(digits / 10_000_000_000).ok()?;
    let pair = |place: u32| (digits / 100_u64.pow(place) % 100) as i8;
    let date = DateTime::new(year, pair(4), pair(3), pair(2), pair(1), pair(0), 0).ok()?;
    Offset::UTC.to_timestamp(date).ok()?.as_nanosecond().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_moment_is_recognised_on_every_scale() {
        let seconds = 1_714_564_800;
        for (time, scale) in [
            (seconds, TimeScale::Seconds),
            (seconds * 1_000, TimeScale::Milliseconds),
            (seconds * 1_000_000, TimeScale::Microseconds),
            (seconds * 1_000_000_000, TimeScale::Nanoseconds),
            (20_240_501_120_000, TimeScale::Digits),
        ] {
            assert_eq!(Moment::of(time), Some(Moment { scale, nanoseconds: seconds * 1_000_000_000 }));
        }
    }

    #[test]
    fn other_numbers_are_opaque() {
        for time in
            [0, 20, 20_240_501, 631_151_999, 4_133_980_800, 20_241_301_120_000, 19_891_231_235_959, u64::MAX]
        {
            assert_eq!(Moment::of(time), None, "{time}");
        }
    }
}
