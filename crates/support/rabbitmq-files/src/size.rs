//! Sizes as RabbitMQ reads them for its memory and disk limits.

/// Returns the bytes in `50000`, `50MB` or `2GiB`. `M` and `MB` count in thousands, `Mi` and `MiB` in 1024s
pub fn parse_size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.to_ascii_lowercase();
    let mut letters = unit.chars();
    let power = letters.next().map_or(Some(0), |letter| Some("kmgtp".find(letter)? as u32 + 1))?;
    let base: u64 = match letters.as_str() {
        "" | "b" => 1000,
        "i" | "ib" => 1024,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(base.pow(power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_count_as_in_rabbitmq() {
        let sizes = ["7", "7k", "7MB", "7mb", "7Gi", "7GiB"].map(parse_size);
        assert_eq!(sizes, [7, 7000, 7_000_000, 7_000_000, 7 << 30, 7 << 30].map(Some));
        assert_eq!(["", "MB", "1.5GB", "7 MB", "7XB", "7é", "99999PB"].map(parse_size), [None; 7]);
    }
}
