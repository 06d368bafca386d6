//! When a log file is rotated, in the notation that RabbitMQ has from newsyslog.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Period {
    /// In seconds; `None` for a month
    length: Option<u64>,
    /// The seconds to add to a time, so that a rotation falls on the start of a period
    shift: i64,
}

impl Period {
    /// `$H30` is half past each hour, `$D23` each day at 23:00, `$W0D2` Sundays at 02:00, and
    /// `$M5D6` the fifth of each month at 06:00, with `L` for the last day
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        Self::read(text).ok_or_else(|| "expected a time such as $H0, $D0, $W1D0 or $M1D0".into())
    }

    fn read(text: &str) -> Option<Self> {
        let number =
            |text: &str, max: u8| text.parse().ok().filter(|it| (0..=max.into()).contains(it));
        let (text, minute) = text.split_once('H').map_or((text, "0"), |parts| parts);
        let (text, hour) = text.split_once('D').map_or((text, None), |(it, hour)| (it, Some(hour)));
        let (hours, minutes): (i64, i64) = (number(hour.unwrap_or("0"), 23)?, number(minute, 59)?);
        let (length, days) =
            match text.strip_prefix('$').filter(|it| it.is_ascii())?.split_at_checked(1) {
                None => (Some(if hour.is_some() { DAY } else { HOUR }), 0),
                // The epoch was on a Thursday.
                Some(("W", day)) => (Some(7 * DAY), number(day, 6)? + 3),
                Some(("M", "L" | "l")) => (None, -1),
                Some(("M", day)) => (None, number(day, 31).filter(|&day| day > 0)? - 1),
                Some(_) => return None,
            };
        Some(Self { length, shift: -(((days * 24 + hours) * 60 + minutes) * 60) })
    }

    /// Whether a rotation is due between two times
    pub(super) fn separates(self, earlier: SystemTime, later: SystemTime) -> bool {
        let name = |time: SystemTime| {
            let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
            let seconds = seconds.saturating_add_signed(self.shift);
            match self.length {
                Some(length) => (seconds / length).to_string(),
                None => {
                    let date = humantime::format_rfc3339(UNIX_EPOCH + Duration::from_secs(seconds));
                    date.to_string().chars().take("2027-01".len()).collect()
                }
            }
        };
        earlier < later && name(earlier) != name(later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_notation_rotates_at_its_moment_and_not_in_the_rest_of_its_period() {
        let second = Duration::from_secs(1);
        for (text, moment, hours) in [
            ("$H30", "2027-01-02T17:30:00Z", 1),
            ("$D0", "2027-01-02T00:00:00Z", 24),
            ("$D23H15", "2027-01-02T23:15:00Z", 24),
            ("$W0D2", "2027-01-03T02:00:00Z", 7 * 24),
            ("$W6", "2027-01-02T00:00:00Z", 7 * 24),
            ("$M5D6", "2027-02-05T06:00:00Z", 28 * 24),
            ("$MLD0", "2027-02-28T00:00:00Z", 31 * 24),
        ] {
            let period = Period::parse(text).unwrap();
            let start = humantime::parse_rfc3339(moment).unwrap();
            let end = start + Duration::from_hours(hours);
            assert!(period.separates(start - second, start), "{text}");
            assert!(
                !period.separates(start, end - second) && period.separates(start, end),
                "{text}"
            );
        }
        assert!(
            ["", "D0", "$D24", "$W7", "$M0", "$X1", "$é", "$D-1"]
                .iter()
                .all(|it| Period::parse(it).is_err())
        );
    }
}
