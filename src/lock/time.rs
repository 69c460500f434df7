//! Timestamps and durations in milliseconds, the unit that the servers use.

use std::fmt;
use std::ops::{Add, Sub};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch. Arithmetic stops at the limits of `i64` and does not
/// overflow, because a time that we read from a lock file may be any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(i64);

impl Timestamp {
    /// Creates the timestamp that is `millis` milliseconds after the epoch.
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Returns the milliseconds since the epoch.
    pub const fn millis(self) -> i64 {
        self.0
    }

    /// Returns this timestamp plus `millis`, which may be negative.
    pub const fn shifted(self, millis: i64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// Returns the time since `earlier`, or zero if `earlier` is after this timestamp.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }

    /// Formats the timestamp as RFC 3339 in UTC. Returns `None` outside the years 1970 to 9999.
    pub fn to_rfc3339(self) -> Option<String> {
        const YEAR_10000: u64 = 253_402_300_800_000;
        let millis = u64::try_from(self.0).ok().filter(|&ms| ms < YEAR_10000)?;
        let time = UNIX_EPOCH + Duration::from_millis(millis);
        Some(humantime::format_rfc3339_millis(time).to_string())
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self(0) + after,
            Err(before) => Self(0) - before.duration(),
        }
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        self.shifted(Span(span).millis())
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        self.shifted(-Span(span).millis())
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.to_rfc3339() {
            Some(text) => f.write_str(&text),
            None => write!(f, "{} ms after 1970", self.0),
        }
    }
}

/// A duration that displays its two largest units: `250ms`, `47s`, `3m 12s`, `2d 4h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl Span {
    /// Returns the duration in whole milliseconds, at most `i64::MAX`.
    pub fn millis(self) -> i64 {
        self.0.as_millis().try_into().unwrap_or(i64::MAX)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0.as_secs();
        // `major` is the count and letter of the larger unit, and `minor` of the smaller unit.
        let (major, minor) = match seconds {
            0 if self.0.subsec_millis() > 0 => return write!(f, "{}ms", self.0.subsec_millis()),
            0..60 => return write!(f, "{seconds}s"),
            60..3_600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
            3_600..86_400 => ((seconds / 3_600, 'h'), (seconds / 60 % 60, 'm')),
            _ => ((seconds / 86_400, 'd'), (seconds / 3_600 % 24, 'h')),
        };
        write!(f, "{}{}", major.0, major.1)?;
        match minor {
            (0, _) => Ok(()),
            (count, unit) => write!(f, " {count}{unit}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_show_their_two_largest_units() {
        for (millis, text) in [
            (0, "0s"),
            (250, "250ms"),
            (47_900, "47s"),
            (120_000, "2m"),
            (192_000, "3m 12s"),
            (3_660_000, "1h 1m"),
            (187_200_000, "2d 4h"),
        ] {
            assert_eq!(Span(Duration::from_millis(millis)).to_string(), text);
        }
    }

    #[test]
    fn instants_outside_the_calendar_have_no_date() {
        assert_eq!(Timestamp(-1).to_rfc3339(), None);
        assert_eq!(Timestamp(i64::MAX).to_rfc3339(), None);
        assert_eq!(Timestamp(1_798_199_335_153).to_string(), "2026-12-25T11:48:55.153Z");
    }
}
