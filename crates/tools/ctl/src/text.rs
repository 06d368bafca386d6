//! Keeps other people's text from acting on a terminal, or from breaking a table's rows.

use std::fmt::{self, Write};

/// Control characters, line separators, and the marks that reorder the text around them
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Prints unsafe characters as `\t`, `\n`, `\r` or `\u{1b}`, and all others as they are
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|character| match is_unsafe(character) {
            true => character.escape_default().fmt(f),
            false => f.write_char(character),
        })
    }
}

/// `text` with spaces after it. The formatter's own padding panics at a width over 65,535
pub(crate) fn padded(text: &str, width: usize) -> String {
    text.to_owned() + &" ".repeat(width.saturating_sub(text.chars().count()))
}

/// Compact JSON that also escapes the unsafe characters that JSON itself allows in a string
pub(crate) struct SafeJson<'a>(pub(crate) &'a serde_json::Value);

impl fmt::Display for SafeJson<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| match is_unsafe(character) {
            true => write!(f, "\\u{:04x}", u32::from(character)),
            false => f.write_char(character),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\t\n\u{1b}[2J\u{7f}\u{9b}\u{202e}\\.";

    #[test]
    fn only_unsafe_characters_are_escaped() {
        assert_eq!(Escaped(HOSTILE).to_string(), r"é\t\n\u{1b}[2J\u{7f}\u{9b}\u{202e}\.");
    }

    #[test]
    fn json_is_safe_to_print_and_keeps_its_meaning() {
        let printed = SafeJson(&HOSTILE.into()).to_string();
        assert!(!printed.contains(is_unsafe), "{printed:?}");
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), HOSTILE);
    }
}
