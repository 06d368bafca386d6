//! Typed access to options that have Cinder's names, wherever they were given.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;

use anyhow::{Result, anyhow, bail};

use super::cinder_conf::CinderConf;

pub(super) enum Options<'a> {
    /// In `cinder.conf`. The first of the sections that has an option gives it.
    Conf(&'a CinderConf, Vec<&'a str>),
    /// In `--backend` or `--backups`, with what errors call that. Each is removed when it is read.
    Own(&'a str, RefCell<BTreeMap<String, String>>),
}

impl Options<'_> {
    pub(super) fn text(&self, key: &str) -> Result<Option<String>> {
        self.parsed(key, |text| Ok::<_, String>(text.into()))
    }

    /// Returns the first that is given of an option's names. All count as honoured.
    pub(super) fn any_text(&self, keys: &[&str]) -> Result<Option<String>> {
        keys.iter().try_fold(None, |found: Option<_>, key| Ok(found.or(self.text(key)?)))
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.parsed(key, |text| match text.to_lowercase().as_str() {
            "true" | "1" | "on" | "yes" => Ok(true),
            "false" | "0" | "off" | "no" => Ok(false),
            _ => Err("expected true or false"),
        })
    }

    pub(super) fn list(&self, key: &str) -> Result<Vec<String>> {
        let text = self.text(key)?.unwrap_or_default();
        Ok(text.split(',').map(str::trim).filter(|it| !it.is_empty()).map(String::from).collect())
    }

    pub(super) fn parsed<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let found = match self {
            Self::Conf(conf, sections) => {
                sections.iter().try_fold(None, |found: Option<_>, section| {
                    let value = conf.get(section, key)?;
                    anyhow::Ok(found.or(value.map(|value| (value, conf.describe(section, key)))))
                })?
            }
            Self::Own(name, words) => {
                words.borrow_mut().remove(key).map(|value| (value, format!("{name}: {key}")))
            }
        };
        found.map(|(value, place)| parse(&value).map_err(|it| anyhow!("{place}: {it}"))).transpose()
    }

    /// Says that an option's value cannot be honoured. In `cinder.conf` that is only reported.
    pub(super) fn decline(&self, key: &str) -> Result<()> {
        match self {
            Self::Conf(conf, sections) => sections.iter().for_each(|it| conf.decline(it, key)),
            Self::Own(name, _) => bail!("{name}: {key} cannot have that value"),
        }
        Ok(())
    }

    /// Chooses between a flag for all backends and an option for one. Arneb's own settings win over
    /// `cinder.conf`, and among them the narrower wins.
    pub(super) fn choose<T>(&self, flag: Option<T>, option: Option<T>) -> Option<T> {
        if matches!(self, Self::Own(..)) { option.or(flag) } else { flag.or(option) }
    }

    /// Fails if a flag has an option that nobody has read
    pub(super) fn finish(self) -> Result<()> {
        if let Self::Own(name, words) = self
            && let Some(key) = words.borrow().keys().next()
        {
            bail!("{name}: its driver has no option {key}");
        }
        Ok(())
    }
}
