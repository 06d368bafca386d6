//! Clients write the filters `metadata` and `extra_specs` as Python prints a dict.

use std::str::Chars;

use crate::model::Metadata;

/// Reads `{'key': 'value'}`, or the same as JSON
pub(super) fn parse_dict(text: &str) -> Option<Metadata> {
    if let Ok(pairs) = serde_json::from_str(text) {
        return Some(pairs);
    }
    let mut chars = text.trim().strip_prefix('{')?.strip_suffix('}')?.chars();
    let mut pairs = Metadata::new();
    loop {
        let key = string(&mut chars)?;
        next_mark(&mut chars).filter(|&mark| mark == ':')?;
        pairs.insert(key, string(&mut chars)?);
        match next_mark(&mut chars) {
            Some(',') => {}
            Some(_) => return None,
            None => return Some(pairs),
        }
    }
}

fn next_mark(chars: &mut Chars) -> Option<char> {
    chars.find(|mark| !mark.is_whitespace())
}

fn string(chars: &mut Chars) -> Option<String> {
    let quote = next_mark(chars).filter(|mark| matches!(mark, '\'' | '"'))?;
    let mut text = String::new();
    loop {
        match chars.next()? {
            '\\' => text.push(escape(chars)?),
            mark if mark == quote => return Some(text),
            other => text.push(other),
        }
    }
}

fn escape(chars: &mut Chars) -> Option<char> {
    let digit_count = match chars.next()? {
        'n' => return Some('\n'),
        'r' => return Some('\r'),
        't' => return Some('\t'),
        'x' => 2,
        'u' => 4,
        'U' => 8,
        other => return Some(other),
    };
    let digits: String = chars.take(digit_count).collect();
    char::from_u32(u32::from_str_radix(&digits, 16).ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn pythons_quoting_is_understood() {
        let pairs = parse_dict(r#"{'a': "it's", 'b, c': 'x\\y\n\xa0: \'"'}"#).unwrap();
        assert_eq!((&*pairs["a"], &*pairs["b, c"]), ("it's", "x\\y\n\u{a0}: '\""));
        for bad in ["", "{", "{'a'}", "{'a': 1}", "{'a': 'b' 'c'}", "{'a': 'b}", "['a']"] {
            assert_eq!(parse_dict(bad), None, "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_pair_survives_quoting(key: String, value: String) {
            let quote = |text: &str| text.replace('\\', "\\\\").replace('\'', "\\'");
            let text = format!("{{'{}': '{}'}}", quote(&key), quote(&value));
            prop_assert_eq!(parse_dict(&text), Some(Metadata::from([(key, value)])));
        }
    }
}
