//! Reads the TOML file into flags.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::setting::Setting;
use crate::{Error, Origin, read_text, value};

/// By key
pub(crate) type Flags<'a> = HashMap<&'a str, Vec<OsString>>;

struct Reader<'a, 's> {
    path: &'a Path,
    text: &'a str,
    settings: &'a [Setting<'s>],
    flags: Flags<'s>,
}

pub(crate) fn read<'s>(path: &Path, settings: &[Setting<'s>]) -> Result<Flags<'s>, Error> {
    let text = read_text(path)?;
    let mut reader = Reader { path, text: &text, settings, flags: Flags::new() };
    let table = DeTable::parse(&text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        reader.error(offset, format!("not TOML: {}", error.message()))
    })?;
    reader.table("", table.get_ref())?;
    Ok(reader.flags)
}

impl Reader<'_, '_> {
    fn table(&mut self, prefix: &str, table: &DeTable<'_>) -> Result<(), Error> {
        let mut entries = Vec::from_iter(table);
        entries.sort_by_key(|(name, _)| name.span().start);
        for (name, value) in entries {
            // A key may be spelled as its flag is.
            let key = format!("{prefix}{}", name.get_ref().replace('-', "_"));
            let offset = name.span().start;
            match (self.settings.iter().find(|setting| setting.key() == key), value.get_ref()) {
                (Some(&setting), _) => {
                    let flags = self.values(setting, value)?;
                    if self.flags.insert(setting.key(), flags).is_some() {
                        return Err(self.error(offset, format!("{key} is given twice")));
                    }
                }
                (None, DeValue::Table(inner)) => self.table(&format!("{key}."), inner)?,
                (None, _) => return Err(self.error(offset, self.unknown(&key))),
            }
        }
        Ok(())
    }

    fn values(
        &self,
        setting: Setting<'_>,
        value: &Spanned<DeValue<'_>>,
    ) -> Result<Vec<OsString>, Error> {
        let flag = |item: &Spanned<DeValue<'_>>, text: Result<OsString, String>| {
            text.and_then(|text| setting.flag(&text)).map_err(|problem| {
                self.error(item.span().start, format!("{}: {problem}", setting.key()))
            })
        };
        let items = match value.get_ref() {
            DeValue::Array(items) if setting.is_list() => &items[..],
            _ => std::slice::from_ref(value),
        };
        if items.is_empty() {
            return Ok(Vec::from_iter(flag(value, Ok(value::NONE.into()))?));
        }
        let flags = items.iter().map(|item| flag(item, self.text(setting, item.get_ref())));
        flags.filter_map(Result::transpose).collect()
    }

    /// A value as it would be typed after its flag
    fn text(&self, setting: Setting<'_>, value: &DeValue<'_>) -> Result<OsString, String> {
        Ok(match value {
            DeValue::String(path) if setting.is_path() && path.starts_with('~') => {
                return Err("expected a full path, since only a shell expands ~".into());
            }
            DeValue::String(path) if setting.is_path() && !path.is_empty() => {
                self.path.with_file_name("").join(&**path).into()
            }
            DeValue::String(text) => (**text).into(),
            other if setting.is_path() => {
                return Err(format!("expected a path in quotes, not this {}", other.type_str()));
            }
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
                .map_err(|error| error.to_string())?
                .to_string()
                .into(),
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Boolean(is_on) => is_on.to_string().into(),
            other => return Err(format!("expected one value, not this {}", other.type_str())),
        })
    }

    fn unknown(&self, key: &str) -> String {
        const NAMED_CHARS_MAX: usize = 64;
        let key: String = key.chars().take(NAMED_CHARS_MAX).flat_map(char::escape_debug).collect();
        let keys = self.settings.iter().map(|setting| setting.key());
        let likeness = |known| strsim::sorensen_dice(&key.to_lowercase(), known);
        let nearest = keys.clone().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        match nearest.filter(|nearest| likeness(nearest) >= 0.6) {
            Some(nearest) => format!("unknown key {key}; did you mean {nearest}?"),
            None => {
                format!("unknown key {key}; expected one of {}", Vec::from_iter(keys).join(", "))
            }
        }
    }

    fn error(&self, offset: usize, problem: String) -> Error {
        let line = 1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
        Origin::Line(self.path.into(), line).error(problem)
    }
}
