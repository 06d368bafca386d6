//! Value parsers for clap. Each error says what was expected.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use bytesize::ByteSize;

/// Turns a setting off. An empty list in the file says the same
pub(crate) const NONE: &str = "none";

/// What a function of this module returns, to be given to `value_parser`
pub trait Parser<T>: Fn(&str) -> Result<T, String> + Clone + Send + Sync + 'static {}

impl<T, F: Fn(&str) -> Result<T, String> + Clone + Send + Sync + 'static> Parser<T> for F {}

/// A value, or the word `none`. To clap, a plain `Option` means a flag that may be left out
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OrNone<T>(pub Option<T>);

/// Also takes the word `none`
pub fn or_none<T>(parser: impl Parser<T>) -> impl Parser<OrNone<T>> {
    move |text: &str| match text.trim() {
        text if text.eq_ignore_ascii_case(NONE) => Ok(OrNone(None)),
        text => parser(text).map(Some).map(OrNone).map_err(|problem| problem + ", or none"),
    }
}

/// A whole number
pub fn count<T>(range: RangeInclusive<T>) -> impl Parser<T>
where
    T: FromStr + PartialOrd + Display + Clone + Send + Sync + 'static,
{
    move |text: &str| {
        let count = text.trim().parse().ok().filter(|count| range.contains(count));
        count.ok_or_else(|| format!("expected a number from {} to {}", range.start(), range.end()))
    }
}

/// Bytes, alone or with a unit: `MB` and `M` count in thousands, `MiB` and `Mi` in 1024s
pub fn size(range: RangeInclusive<u64>) -> impl Parser<u64> {
    move |text: &str| {
        let text = text.trim();
        // 0.6 is a share that has lost its percent sign, and 1.000 may be a thousand.
        let is_fraction = text.contains('.') && !text.ends_with(char::is_alphabetic);
        let bytes = text.parse().ok().filter(|_| !is_fraction).map(|ByteSize(bytes)| bytes);
        bytes.filter(|bytes| range.contains(bytes)).ok_or_else(|| {
            let [min, max] = [range.start(), range.end()].map(|&bytes| ByteSize(bytes));
            format!("expected a size from {min:.0} to {max:.0}")
        })
    }
}

/// A [`size`], or a percentage of what `whole` returns
pub fn size_or_share(range: RangeInclusive<u64>, whole: fn() -> u64) -> impl Parser<u64> {
    let size = size(range);
    move |text: &str| {
        let percent = text.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
        match percent.filter(|percent| (1.0..=100.0).contains(percent)) {
            Some(percent) => Ok((whole() as f64 * percent / 100.0) as u64),
            None => size(text).map_err(|problem| problem + ", or a share from 1% to 100%"),
        }
    }
}

/// A time such as `90s` or `1h 30m`. The unit is needed, since RabbitMQ's are mostly milliseconds
pub fn duration(range: RangeInclusive<Duration>) -> impl Parser<Duration> {
    move |text: &str| {
        let duration = humantime::parse_duration(text).ok().filter(|it| range.contains(it));
        duration.ok_or_else(|| {
            let [min, max] = [*range.start(), *range.end()].map(humantime::format_duration);
            format!("expected a time with its unit, from {min} to {max}")
        })
    }
}

/// Whole seconds as AMQP carries them, alone or as a [`duration`]
pub fn seconds(text: &str) -> Result<u16, String> {
    let with_unit = || {
        let duration = humantime::parse_duration(text).ok().filter(|it| it.subsec_nanos() == 0)?;
        duration.as_secs().try_into().ok()
    };
    let seconds = text.trim().parse().ok().or_else(with_unit);
    seconds.ok_or_else(|| format!("expected whole seconds from 0 to {}", u16::MAX))
}

/// An address to listen on
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let expected = "expected an IP address and a port, such as 127.0.0.1:5672 or [::]:5672";
    text.trim().parse().map_err(|_| expected.into())
}

/// The name of a user, which AMQP limits to 255 bytes
pub fn name(text: &str) -> Result<String, String> {
    match text.trim() {
        name if (1..=255).contains(&name.len()) => Ok(name.into()),
        _ => Err("expected a name of 1 to 255 bytes".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        let size = size_or_share(0..=1 << 40, || 2000);
        for (text, bytes) in [
            ("8192", 8192),
            ("512MiB", 512 << 20),
            ("512Mi", 512 << 20),
            (" 512 mib ", 512 << 20),
            ("2GB", 2_000_000_000),
            ("2G", 2_000_000_000),
            ("1.5GiB", 3 << 29),
            ("60%", 1200),
            ("12.5 %", 250),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        let expected = "expected a size from 0 B to 1 TiB, or a share from 1% to 100%";
        for text in ["", "0.6", "1,5GB", "-1", "MiB", "2TiB", "0.6%", "101%", "NaN%", "1e30GB"] {
            assert_eq!(size(text), Err(expected.into()), "{text}");
        }
    }

    #[test]
    fn a_duration_needs_its_unit() {
        let timeout = or_none(duration(Duration::from_millis(100)..=Duration::from_hours(24)));
        assert_eq!(timeout("30m"), Ok(OrNone(Some(Duration::from_mins(30)))));
        assert_eq!(timeout("1h 30min"), Ok(OrNone(Some(Duration::from_mins(90)))));
        assert_eq!(timeout("None"), Ok(OrNone(None)));
        let expected = "expected a time with its unit, from 100ms to 1day, or none";
        for text in ["1800000", "0", "30M", "-1s", ""] {
            assert_eq!(timeout(text), Err(expected.into()), "{text}");
        }
    }

    #[test]
    fn seconds_are_whole_and_fit_the_protocol() {
        assert_eq!(["0", "60", "60s", "2m"].map(seconds), [Ok(0), Ok(60), Ok(60), Ok(120)]);
        assert!(["500ms", "65536", "19h"].map(seconds).iter().all(Result::is_err));
    }
}
