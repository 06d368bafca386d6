//! One flag, seen as a setting.

use std::error::Error;
use std::ffi::{OsStr, OsString};

use clap::builder::{BoolishValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, ArgAction, Command, ValueHint};

#[derive(Clone, Copy)]
pub(crate) struct Setting<'a>(&'a Arg);

impl<'a> Setting<'a> {
    pub(crate) fn all(command: &'a Command) -> impl Iterator<Item = Self> {
        use ArgAction::{Append, Set, SetTrue};
        let is_setting = |arg: &&Arg| {
            arg.get_long().is_some() && matches!(arg.get_action(), Set | Append | SetTrue)
        };
        command.get_arguments().filter(is_setting).map(Self)
    }

    pub(crate) fn key(self) -> &'a str {
        self.0.get_id().as_str()
    }

    pub(crate) fn variable(self) -> String {
        format!("ARNEB_{}", self.key().replace('.', "_").to_uppercase())
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self.0.get_action(), ArgAction::Append)
    }

    pub(crate) fn is_path(self) -> bool {
        use ValueHint::{AnyPath, DirPath, FilePath};
        matches!(self.0.get_value_hint(), AnyPath | DirPath | FilePath)
    }

    /// What says `value` on a command line, or else what was expected
    pub(crate) fn flag(self, value: &OsStr) -> Result<Option<OsString>, String> {
        let mut flag = OsString::from(format!("--{}", self.0.get_long().unwrap_or_default()));
        let alone = Command::new("setting").no_binary_name(true);
        if matches!(self.0.get_action(), ArgAction::SetTrue) {
            let is_on = BoolishValueParser::new().parse_ref(&alone, None, value);
            return Ok(is_on.or(Err("expected true or false"))?.then_some(flag));
        }
        flag.extend([OsStr::new("="), value]);
        let same = Arg::new("value")
            .value_parser(self.0.get_value_parser().clone())
            .value_delimiter(self.0.get_value_delimiter())
            .ignore_case(self.0.is_ignore_case_set());
        match alone.arg(same).try_get_matches_from([OsStr::new("--"), value]) {
            Ok(_) => Ok(Some(flag)),
            Err(error) => Err(error.source().map_or_else(|| self.choices(), ToString::to_string)),
        }
    }

    fn choices(self) -> String {
        let choices = self.0.get_possible_values();
        match &choices.iter().map(PossibleValue::get_name).collect::<Vec<_>>()[..] {
            [] => "expected text that is not empty".into(),
            names => format!("expected one of {}", names.join(", ")),
        }
    }
}
