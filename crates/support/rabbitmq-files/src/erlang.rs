//! Erlang's terms, in which `enabled_plugins` and `advanced.config` are written.

use std::fmt;

/// How deeply lists, tuples and maps may nest
const DEPTH_MAX: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Term {
    /// Where it begins, counted from 1
    pub(crate) line: usize,
    pub(crate) value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value {
    Atom(String),
    /// In decimal
    Number(String),
    /// A string or a binary
    Text(String),
    Tuple(Vec<Term>),
    /// Also a map, as a list of pairs
    List(Vec<Term>),
}

/// As [`parse`] reads it, without the full stop
impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quoted = |text: &str, quote: &str| {
            text.replace('\\', r"\\").replace(quote, &format!("\\{quote}"))
        };
        let joined = |items: &[Self]| Vec::from_iter(items.iter().map(Self::to_string)).join(", ");
        match &self.value {
            Value::Atom(name) => write!(f, "'{}'", quoted(name, "'")),
            Value::Number(digits) => f.write_str(digits),
            Value::Text(text) => write!(f, "\"{}\"", quoted(text, "\"")),
            Value::Tuple(items) => write!(f, "{{{}}}", joined(items)),
            Value::List(items) => write!(f, "[{}]", joined(items)),
        }
    }
}

/// It never quotes the text, which may hold a password
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("not an Erlang term: expected {expected}")]
pub(crate) struct SyntaxError {
    pub(crate) line: usize,
    expected: &'static str,
}

type Result<T> = std::result::Result<T, SyntaxError>;

/// Parses one term and its full stop. `None` if there is nothing but space and comments
pub(crate) fn parse(text: &str) -> Result<Option<Term>> {
    let mut parser = Parser { rest: text, line: 1 };
    if parser.peek().is_none() {
        return Ok(None);
    }
    let term = parser.term(0)?;
    parser.expect(".", "a full stop at the end")?;
    match parser.peek() {
        None => Ok(Some(term)),
        Some(_) => Err(parser.error("nothing after the full stop")),
    }
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Parser<'a> {
    fn term(&mut self, depth: usize) -> Result<Term> {
        let (first, line) = (self.peek(), self.line);
        let inner = |parser: &mut Self| parser.term(depth + 1);
        let value = match first {
            _ if depth > DEPTH_MAX => return Err(self.error("at most 32 levels of nesting")),
            _ if self.take("[") => Value::List(self.items("]", "a comma or ]", inner)?),
            _ if self.take("{") => Value::Tuple(self.items("}", "a comma or }", inner)?),
            _ if self.take("#{") => {
                Value::List(self.items("}", "a comma or }", |parser| parser.pair(depth + 1))?)
            }
            _ if self.take("<<") => {
                Value::Text(self.items(">>", "a comma or >>", Self::segment)?.concat())
            }
            Some('"') => Value::Text(self.string()?),
            Some('\'') => Value::Atom(self.quoted('\'')?),
            Some('a'..='z') => Value::Atom(self.word().into()),
            Some('0'..='9' | '-' | '+' | '$') => Value::Number(self.number()?),
            _ => return Err(self.error("an atom, a number, a string, a tuple or a list")),
        };
        Ok(Term { line, value })
    }

    fn items<T>(
        &mut self,
        close: &str,
        expected: &'static str,
        item: impl Fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.take(close) {
            if !items.is_empty() {
                self.expect(",", expected)?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn pair(&mut self, depth: usize) -> Result<Term> {
        let key = self.term(depth)?;
        self.expect("=>", "=>")?;
        Ok(Term { line: key.line, value: Value::Tuple(vec![key, self.term(depth)?]) })
    }

    /// A part of a binary
    fn segment(&mut self) -> Result<String> {
        let text = if self.peek() == Some('"') {
            self.string()?
        } else {
            char::from(self.word().parse::<u8>().or(Err(self.error("a string or a byte")))?).into()
        };
        self.take("/utf8");
        Ok(text)
    }

    /// Strings that follow each other are one
    fn string(&mut self) -> Result<String> {
        let mut text = String::new();
        while self.peek() == Some('"') {
            text += &self.quoted('"')?;
        }
        Ok(text)
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        let unclosed = self.error("a closing quote for the one on this line");
        self.next();
        let mut text = String::new();
        loop {
            match self.next() {
                None => return Err(unclosed),
                Some('\\') => text.push(self.escape()?),
                Some(character) if character == quote => return Ok(text),
                Some(character) => text.push(character),
            }
        }
    }

    /// What follows a backslash
    fn escape(&mut self) -> Result<char> {
        let wrong = self.error("an escape after the backslash");
        let (digits, radix) = if self.rest.starts_with(|it: char| it.is_digit(8)) {
            (self.digits(8, 3), 8)
        } else if let Some(rest) = self.rest.strip_prefix("x{") {
            self.rest = rest;
            let digits = self.digits(16, 6);
            self.expect("}", "}")?;
            (digits, 16)
        } else {
            match self.next() {
                Some('x') => (self.digits(16, 2), 16),
                Some(letter) => {
                    let named = "bdefnrstv".chars().zip("\x08\x7f\x1b\x0c\n\r \t\x0b".chars());
                    let mut meanings = named.filter(|&(name, _)| name == letter);
                    return Ok(meanings.next().map_or(letter, |(_, meaning)| meaning));
                }
                None => return Err(wrong),
            }
        };
        u32::from_str_radix(digits, radix).ok().and_then(char::from_u32).ok_or(wrong)
    }

    fn number(&mut self) -> Result<String> {
        if self.take("$") {
            let character = match self.next().ok_or(self.error("a character"))? {
                '\\' => self.escape()?,
                character => character,
            };
            return Ok(u32::from(character).to_string());
        }
        let mut text = String::from(if !self.take("+") && self.take("-") { "-" } else { "" });
        text += self.word();
        if self.take("#") {
            let radix = text.parse().ok().filter(|radix| (2..=36).contains(radix));
            let number = radix.and_then(|radix| u64::from_str_radix(self.word(), radix).ok());
            return number.map(|it| it.to_string()).ok_or(self.error("a number"));
        }
        let is_digit = |character: char| character.is_ascii_digit();
        if self.rest.strip_prefix('.').is_some_and(|rest| rest.starts_with(is_digit)) {
            self.next();
            text.push('.');
            text += self.take_while(|it| is_digit(it) || "eE+-".contains(it));
        }
        text.retain(|character| character != '_');
        text.parse::<f64>().or(Err(self.error("a number")))?;
        Ok(text)
    }

    fn word(&mut self) -> &'a str {
        self.take_while(|it| it.is_ascii_alphanumeric() || it == '_' || it == '@')
    }

    fn digits(&mut self, radix: u32, count_max: usize) -> &'a str {
        let count = self.rest.chars().take(count_max).take_while(|it| it.is_digit(radix)).count();
        self.advance(count)
    }

    /// Returns the next character that is neither space nor in a comment
    fn peek(&mut self) -> Option<char> {
        loop {
            self.take_while(char::is_whitespace);
            match self.rest.chars().next() {
                Some('%') => self.take_while(|character| character != '\n'),
                other => return other,
            };
        }
    }

    fn take(&mut self, token: &str) -> bool {
        let is_next = self.peek().is_some() && self.rest.starts_with(token);
        self.advance(if is_next { token.len() } else { 0 });
        is_next
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Result<()> {
        if self.take(token) { Ok(()) } else { Err(self.error(expected)) }
    }

    fn next(&mut self) -> Option<char> {
        self.rest.chars().next().inspect(|character| _ = self.advance(character.len_utf8()))
    }

    fn take_while(&mut self, belongs: impl Fn(char) -> bool) -> &'a str {
        self.advance(self.rest.find(|it| !belongs(it)).unwrap_or(self.rest.len()))
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.line += taken.matches('\n').count();
        self.rest = rest;
        taken
    }

    fn error(&self, expected: &'static str) -> SyntaxError {
        SyntaxError { line: self.line, expected }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Value {
        parse(&format!("{text}.")).unwrap().unwrap().value
    }

    #[test]
    fn every_spelling_of_a_value_is_read() {
        for (text, meaning) in [
            (r#""a\"b" "\s\x41\101\x{e9}%""#, "a\"b AAé%"),
            (r#"<<"é"/utf8, 33>>"#, "é!"),
            ("<<>>", ""),
        ] {
            assert_eq!(value(text), Value::Text(meaning.into()));
        }
        let numbers = ["1_000", "-1", "16#ff", "$a", "0.4", "1.0e-3"];
        let meanings = ["1000", "-1", "255", "97", "0.4", "1.0e-3"];
        assert_eq!(numbers.map(value), meanings.map(|it| Value::Number(it.into())));
        assert_eq!(value("'tlsv1.2' % the older one\n"), Value::Atom("tlsv1.2".into()));
        assert_eq!(value("#{node => rabbit@one}"), value("[{node, 'rabbit@one'}]"));
        assert_eq!(parse("% nothing\n"), Ok(None));
    }

    #[test]
    fn an_error_has_its_line() {
        let deep = "[".repeat(100_000);
        for (text, line) in
            [("[a,\nb,\n].", 3), ("[a\nb].", 2), ("[\n\"a\n\n].", 2), ("[]", 1), (&deep, 1)]
        {
            assert_eq!(parse(text).unwrap_err().line, line, "{text}");
        }
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let pieces = Vec::from_iter(
            "[ ] { } #{ => << >> , . \" ' \\ x x{ $ % \n - + # 1 16 0.5 e a é /utf8".split(' '),
        );
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter((0..8).map(|_| pieces[random.usize(..pieces.len())]));
            if let Err(error) = parse(&text) {
                assert!(error.line <= text.split('\n').count(), "{text:?}");
            }
        }
    }
}
