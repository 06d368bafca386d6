//! Finds the files of a node, follows their includes, and fills in `$(NAME)`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use arneb_settings::{Origin, read_text};

use super::syntax::{self, Statement};
use super::{Conf, Entry};
use crate::environment::Variables;
use crate::{Environment, Error};

/// Of includes, and of keys that `$(KEY)` leads through
const DEPTH_MAX: usize = 8;
const FILE_COUNT_MAX: usize = 1000;
const VALUE_BYTES_MAX: usize = 64 << 10;
/// In one value
const SUBSTITUTION_COUNT_MAX: usize = 256;

impl Conf {
    /// Reads one file, and those that it includes
    pub(crate) fn of_file(path: &Path, variables: &Variables) -> Result<Self, Error> {
        let mut conf = Self::default();
        if is_classic(path)? {
            conf.overlay_classic(path)?;
        } else {
            conf.read(path, 0)?;
            conf.substitute(variables)?;
        }
        Ok(conf)
    }

    /// Reads all that `rabbitmq-server` would. `main` takes the place of `RABBITMQ_CONFIG_FILE`
    pub(crate) fn of_node(environment: &Environment, main: Option<&Path>) -> Result<Self, Error> {
        let named = environment.path("CONFIG_FILE", || environment.etc("rabbitmq"));
        let candidates = ["", "config", "conf"].map(|suffix| named.with_added_extension(suffix));
        let main = main.or(candidates.iter().map(PathBuf::as_path).find(|path| path.is_file()));
        let advanced =
            environment.path("ADVANCED_CONFIG_FILE", || environment.etc("advanced.config"));
        let (main, classic) = match main {
            // RabbitMQ then reads no advanced.config.
            Some(path) if is_classic(path)? => (None, Some(path)),
            main => (main, Some(&*advanced).filter(|path| path.is_file())),
        };
        let mut conf = Self::default();
        for path in main.into_iter().map(PathBuf::from).chain(additional_files(environment)?) {
            conf.read(&path, 0)?;
        }
        conf.substitute(environment.variables())?;
        classic.map(|path| conf.overlay_classic(path)).transpose()?;
        Ok(conf)
    }

    fn read(&mut self, path: &Path, depth: usize) -> Result<(), Error> {
        let (text, folder) = (read_text(path)?, path.with_file_name(""));
        let at = |line| Origin::Line(path.into(), line);
        self.files.push(path.into());
        for (line, statement) in syntax::parse(&text).map_err(|(line, why)| at(line).error(why))? {
            match statement {
                Statement::Set { key, value } => {
                    let mut entry =
                        Entry { name: key.into(), value: value.into(), origin: at(line) };
                    if let Some(name) =
                        value.strip_prefix("$(<").and_then(|it| it.strip_suffix(')'))
                    {
                        let text = read_text(&folder.join(name.trim()));
                        let text = text.map_err(|error| entry.error(error.to_string()))?;
                        entry.value = text.trim_end_matches('\n').into();
                    }
                    self.set(key.into(), entry)?;
                }
                Statement::Include(name) => {
                    for included in matching(&folder, name).map_err(|why| at(line).error(why))? {
                        if depth == DEPTH_MAX || self.files.len() >= FILE_COUNT_MAX {
                            let problem = "includes go over 8 deep, or to over 1,000 files";
                            return Err(at(line).error(problem));
                        }
                        self.read(&included, depth + 1)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn substitute(&mut self, variables: &Variables) -> Result<(), Error> {
        let mut values = Vec::new();
        for (_, entry) in self.entries.values() {
            let value = self.expand(&entry.value, variables, 0, &mut 0);
            values.push(value.map_err(|problem| entry.error(problem))?);
        }
        self.entries.values_mut().zip(values).for_each(|((_, entry), value)| entry.value = value);
        Ok(())
    }

    /// `$(NAME)` is the key of that name, or else the variable
    fn expand(
        &self,
        mut text: &str,
        variables: &Variables,
        depth: usize,
        count: &mut usize,
    ) -> Result<String, String> {
        let mut value = String::new();
        while let Some((before, rest)) = text.split_once("$(")
            && let Some((name, after)) = rest.split_once(')')
        {
            *count += 1;
            if depth == DEPTH_MAX
                || *count > SUBSTITUTION_COUNT_MAX
                || value.len() > VALUE_BYTES_MAX
            {
                return Err("its $(...) lead in a circle, or to too much".into());
            }
            let name = name.trim();
            let variable = variables.get(OsStr::new(name)).and_then(|it| it.to_str());
            value += before;
            value += &match (self.entries.get(name), variable) {
                (Some((_, other)), _) => self.expand(&other.value, variables, depth + 1, count)?,
                (None, Some(variable)) => variable.into(),
                (None, None) => return Err(unset(name)),
            };
            text = after;
        }
        Ok(value + text)
    }
}

/// Other text between `$(` and `)` is more likely a part of a password than a name
fn unset(name: &str) -> String {
    let is_usual = name.len() <= 64
        && name.contains('_')
        && name.chars().all(|it| it.is_ascii_alphanumeric() || "_.".contains(it));
    format!("$({}) is neither a key nor a variable", if is_usual { name } else { "..." })
}

/// Whether a file holds Erlang's terms
fn is_classic(path: &Path) -> Result<bool, Error> {
    Ok(match path.extension().and_then(OsStr::to_str) {
        Some("conf") => false,
        Some("config") => true,
        _ => read_text(path)?.trim_start().starts_with(['[', '%']),
    })
}

/// Those of `conf.d`
fn additional_files(environment: &Environment) -> Result<Vec<PathBuf>, Error> {
    let files = match environment.text("CONFIG_FILES")? {
        None => matching(&environment.etc("conf.d"), "*.conf"),
        Some(folder) if Path::new(folder).is_dir() => matching(Path::new(folder), "*"),
        Some(pattern) => matching(Path::new(""), pattern),
    };
    files.map_err(|problem| environment.error("CONFIG_FILES", &problem))
}

/// The regular files that `pattern` matches from `folder`, in the order of their names
fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let paths = glob::glob(&pattern.to_string_lossy()).map_err(|error| error.msg)?;
    let files = paths.filter(|path| path.as_ref().map_or(true, |path| path.is_file()));
    let files: Result<Vec<_>, _> = files.take(FILE_COUNT_MAX + 1).collect();
    match files
        .map_err(|error| format!("cannot read {}: {}", error.path().display(), error.error()))?
    {
        files if files.len() > FILE_COUNT_MAX => Err("it matches over 1,000 files".into()),
        files => Ok(files),
    }
}
