//! An existing `cinder.conf`, read as oslo.config reads it.
//!
//! It notes which options have been asked for. All the others are those that Arneb does not honour,
//! so that list cannot fall out of step with the code.

mod ini;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use tracing::warn;

pub(super) const DEFAULT: &str = "DEFAULT";
const FILE_BYTES_MAX: u64 = 1 << 20;
/// How many `$NAME`s one value may take, with those inside them. A cycle would take any number.
const SUBSTITUTIONS_MAX: usize = 64;

#[derive(clap::Args)]
#[group(id = "cinder_conf")]
pub(crate) struct Args {
    /// Take the account, the backends and the host from this cinder.conf, where no setting of
    /// Arneb's own gives them
    #[arg(id = "volume.cinder_conf", long = "cinder-conf", value_name = "FILE")]
    path: Option<PathBuf>,
}

/// Without a file it is empty
#[derive(Default)]
pub(crate) struct CinderConf {
    pub(super) is_given: bool,
    sections: BTreeMap<String, BTreeMap<String, Entry>>,
}

struct Entry {
    value: String,
    /// `FILE:LINE`
    place: String,
    is_honoured: Cell<bool>,
}

impl Args {
    pub(super) fn read_required(&self) -> Result<CinderConf> {
        self.path.as_ref().context("give --cinder-conf FILE")?;
        self.read()
    }

    /// Reads the file, and then each `FILE.d/*.conf`. The last value of an option counts.
    pub(crate) fn read(&self) -> Result<CinderConf> {
        let Some(path) = &self.path else { return Ok(CinderConf::default()) };
        let mut conf = CinderConf { is_given: true, ..CinderConf::default() };
        for path in [path.clone()].into_iter().chain(further_files(path)?) {
            let text =
                read_text(&path).with_context(|| format!("cannot read {}", path.display()))?;
            conf.add(&path, &text)?;
        }
        Ok(conf)
    }
}

impl CinderConf {
    fn add(&mut self, path: &Path, text: &str) -> Result<()> {
        let path = path.display();
        for it in ini::parse(text).map_err(|(line, problem)| anyhow!("{path}:{line}: {problem}"))? {
            let (place, is_honoured) = (format!("{path}:{}", it.line), Cell::new(false));
            let section = self.sections.entry(it.section).or_default();
            section.insert(it.key, Entry { value: it.value, place, is_honoured });
        }
        Ok(())
    }

    /// Returns an option's value, unless that is empty, and counts the option as honoured
    pub(super) fn get(&self, section: &str, key: &str) -> Result<Option<String>> {
        let value = self.expand(section, key, &mut SUBSTITUTIONS_MAX.clone());
        let value = value.with_context(|| self.describe(section, key))?;
        Ok(value.filter(|value| !value.is_empty()))
    }

    /// Counts an option as not honoured after all
    pub(super) fn decline(&self, section: &str, key: &str) {
        self.entry(section, key).inspect(|entry| entry.is_honoured.set(false));
    }

    /// Says where an option is, for an error
    pub(super) fn describe(&self, section: &str, key: &str) -> String {
        let place = self.entry(section, key).map_or("cinder.conf", |entry| &entry.place);
        format!("{place}: [{section}] {key}")
    }

    /// Logs the names of the options that nobody has asked for, and never their values
    pub(super) fn report_the_rest(&self) {
        for (section, entries) in &self.sections {
            let rest = entries.iter().filter(|(_, entry)| !entry.is_honoured.get());
            let options = Vec::from_iter(rest.map(|(key, _)| key.as_str())).join(", ");
            if !options.is_empty() {
                warn!("cinder.conf has options that Arneb does not honour: [{section}] {options}");
            }
        }
    }

    fn entry(&self, section: &str, key: &str) -> Option<&Entry> {
        self.sections.get(&ini::normalize(section))?.get(key)
    }

    fn expand(&self, section: &str, key: &str, budget: &mut usize) -> Result<Option<String>> {
        let entry = self.entry(section, key).inspect(|entry| entry.is_honoured.set(true));
        let variable = format!("OS_{section}__{key}").to_uppercase();
        let overriding = std::env::var(variable).ok().filter(|_| self.is_given);
        let Some(value) = overriding.or_else(|| Some(entry?.value.clone())) else {
            return Ok(None);
        };

        let value = value.replace("\\$", "$$");
        let (mut expanded, mut rest) = (String::new(), value.as_str());
        while let Some((before, after)) = rest.split_once('$') {
            expanded.push_str(before);
            rest = match split_name(after) {
                Some((name, after)) => {
                    *budget = budget.checked_sub(1).context("its $NAMEs refer to each other")?;
                    expanded.push_str(&self.substitute(section, name, budget)?);
                    after
                }
                None => {
                    expanded.push('$');
                    after.strip_prefix('$').unwrap_or(after)
                }
            };
        }
        Ok(Some(expanded + rest))
    }

    /// Returns the value of `$NAME` or `$SECTION.NAME`
    fn substitute(&self, section: &str, name: &str, budget: &mut usize) -> Result<String> {
        let (section, key) = name.split_once('.').unwrap_or((section, name));
        for section in [section, DEFAULT] {
            if let Some(value) = self.expand(section, key, budget)? {
                return Ok(value);
            }
        }
        match key {
            "host" => Ok(machine_name()),
            "state_path" => Ok("/var/lib/cinder".into()),
            // The name is not repeated, since it may be the end of a password.
            _ => bail!("a $NAME in it is no option of the file; write $$ for a dollar sign"),
        }
    }
}

pub(super) fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// Splits `NAME` or `{NAME}` off the text that follows a `$`
fn split_name(text: &str) -> Option<(&str, &str)> {
    let is_in_name = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '.');
    let (name, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}').filter(|(name, _)| name.chars().all(is_in_name))?,
        None => text.split_at(text.find(|it| !is_in_name(it)).unwrap_or(text.len())),
    };
    name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_').then_some((name, rest))
}

fn further_files(path: &Path) -> Result<Vec<PathBuf>> {
    let folder = path.with_added_extension("d");
    let entries = match fs::read_dir(&folder) {
        Err(_) if !folder.is_dir() => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", folder.display()))?,
    };
    let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| path.extension().is_some_and(|it| it == "conf") && !is_hidden(path));
    paths.sort();
    Ok(paths)
}

pub(super) fn read_text(path: &Path) -> io::Result<String> {
    let mut limited = File::open(path)?.take(FILE_BYTES_MAX + 1);
    match io::read_to_string(&mut limited) {
        _ if limited.limit() == 0 => Err(io::Error::other("it is larger than 1 MiB")),
        Ok(text) if text.contains('\0') => Err(io::Error::other("it is not UTF-8 text")),
        text => text,
    }
}

#[cfg(test)]
impl CinderConf {
    pub(super) fn of(text: &str) -> Self {
        let mut conf = Self::default();
        conf.add(Path::new("cinder.conf"), text).unwrap();
        conf
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dollar_names_are_substituted_as_oslo_config_does() {
        let value_of = |value: &str| {
            let text = format!(
                "[DEFAULT]\nip = 10.0.0.1\nb = outer\n[x]\nc = far\n[s]\nb = $ip\na = {value}"
            );
            CinderConf::of(&text).get("S", "a").map(Option::unwrap).map_err(|it| format!("{it:#}"))
        };
        for (value, expected) in [
            ("http://$b:5000", "http://10.0.0.1:5000"),
            ("${ip}0/$x.c", "10.0.0.10/far"),
            ("$state_path/mnt", "/var/lib/cinder/mnt"),
            (r"pa$$word\$b $1 ${ $", "pa$word$b $1 ${ $"),
        ] {
            assert_eq!(value_of(value).unwrap(), expected);
        }
        assert!(value_of("$a$a").unwrap_err().contains("each other"));
        let error = value_of("pa$sword").unwrap_err();
        assert!(error.starts_with("cinder.conf:8: [S] a") && !error.contains("sword"), "{error}");
    }
}
