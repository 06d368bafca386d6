//! Erlang's flags, split as RabbitMQ's start script and `erl` split them.
//!
//! The script parts a variable at white space, and heeds no quotes. `erl` then begins a flag at
//! each word that has `-` or `+` in front. No error quotes a value, which may be a password.

use crate::Error;
use crate::conf::Entry;

/// `-name value ...`, or `+name value`
pub(crate) struct Flag {
    /// With its sign
    pub(crate) name: String,
    pub(crate) values: Vec<String>,
    /// The variable that has it
    pub(crate) source: Entry,
    /// Whether `erl` would add values to it that stand behind a later flag with `+`
    is_split: bool,
}

impl Flag {
    pub(crate) fn all_in(variable: &Entry) -> Vec<Self> {
        Self::all_of(variable.value.split_ascii_whitespace(), variable)
    }

    pub(crate) fn all_of<'a>(words: impl Iterator<Item = &'a str>, source: &Entry) -> Vec<Self> {
        let words = Vec::from_iter(words.take_while(|&word| word != "-extra"));
        let mut flags = Vec::<Self>::new();
        for chunk in words.chunk_by(|_, next| !next.starts_with(['-', '+'])) {
            let (name, values) = (chunk[0], &chunk[1..]);
            if name.starts_with('+')
                && values.len() > 1
                && let Some(earlier) = flags.iter_mut().rfind(|it| !it.is_for_emulator())
            {
                earlier.is_split = true;
            }
            let values = values.iter().map(|&value| value.into()).collect();
            let source = Entry {
                name: source.name.clone(),
                value: String::new(),
                origin: source.origin.clone(),
            };
            flags.push(Self { name: name.into(), values, source, is_split: false });
        }
        flags
    }

    pub(crate) fn is_for_emulator(&self) -> bool {
        self.name.starts_with('+')
    }

    /// Its one value
    pub(crate) fn value(&self) -> Result<&str, Error> {
        match &self.values[..] {
            [value] if !self.is_split && !is_unclosed(value) => Ok(value),
            _ => Err(self.misshapen("one value")),
        }
    }

    /// Its values, as names that each have a value
    pub(crate) fn pairs(&self) -> Result<&[[String; 2]], Error> {
        match self.values.as_chunks() {
            (pairs, []) if !self.is_split && !self.values.iter().any(|it| is_unclosed(it)) => {
                Ok(pairs)
            }
            _ => Err(self.misshapen("a value after each name")),
        }
    }

    pub(crate) fn misshapen(&self, expected: &str) -> Error {
        self.source.error(format!(
            "{} needs {expected}. As in RabbitMQ, a space in a variable ends a value even within \
             quotes, and a word that begins with - or + is the next flag",
            self.name.escape_debug()
        ))
    }
}

fn is_unclosed(word: &str) -> bool {
    ['"', '\'']
        .into_iter()
        .any(|quote| word.strip_prefix(quote).is_some_and(|it| !it.ends_with(quote)))
}
