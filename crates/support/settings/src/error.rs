use std::fmt;
use std::io;
use std::path::PathBuf;

/// A setting that cannot be used. No value is repeated, since it may be a secret in the wrong place
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is missing, forbidden or too large
    #[error("cannot read {}: {error}", path.display())]
    Unreadable {
        /// The file
        path: PathBuf,
        /// Why
        error: io::Error,
    },
    /// The syntax, a key or a value is wrong
    #[error("{origin}: {problem}")]
    Wrong {
        /// Where
        origin: Origin,
        /// What was expected there
        problem: String,
    },
    /// Several at once, one on each line
    #[error("{}", Vec::from_iter(.0.iter().map(Self::to_string)).join("\n"))]
    Several(Vec<Self>),
}

/// Where a setting is written
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Somewhere in a file
    File(PathBuf),
    /// On a line of a file, counted from 1
    Line(PathBuf, usize),
    /// In a variable of the environment
    Variable(String),
}

impl Origin {
    /// Says that what is written here is wrong
    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error::Wrong { origin: self.clone(), problem: problem.into() }
    }

    /// The same for the key or the variable `name`
    pub fn error_about(&self, name: &str, problem: &str) -> Error {
        match self {
            Self::Variable(own) if own == name => self.error(problem),
            _ => self.error(format!("{name}: {problem}")),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::Line(path, line) => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => f.write_str(name),
        }
    }
}
