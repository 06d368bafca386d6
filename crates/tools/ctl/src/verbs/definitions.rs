use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::{Value, json};

use super::Context;
use crate::Error;
use crate::api::DOCUMENT_BYTES_MAX;

#[derive(Subcommand)]
#[command(rename_all = "snake_case")]
pub(crate) enum Verb {
    /// Save the users, virtual hosts, policies and topology as JSON
    ExportDefinitions {
        /// `-` for standard output
        file: PathBuf,
        /// The only format
        #[arg(long, value_parser = ["json"], default_value = "json")]
        format: String,
    },
    /// Add what a definitions file holds to the broker
    ImportDefinitions {
        /// `-` for standard input
        #[arg(default_value = "-")]
        file: PathBuf,
        /// The only format
        #[arg(long, value_parser = ["json"], default_value = "json")]
        format: String,
    },
}

impl Verb {
    pub(super) fn run(self, context: &mut Context<'_>) -> Result<(), Error> {
        let definitions = context.api.at(&["definitions"]);
        match self {
            Self::ExportDefinitions { file, .. } if file == Path::new("-") => {
                context.out.json(&definitions.get()?)
            }
            Self::ExportDefinitions { file, .. } => {
                let shown = file.display();
                context
                    .out
                    .say(format!("Exporting definitions in JSON to a file at \"{shown}\" ..."));
                write(&file, &definitions.get()?).map_err(|error| unusable(&file, error))
            }
            Self::ImportDefinitions { file, .. } => {
                let (source, document) = if file == Path::new("-") {
                    ("standard input".to_owned(), read(io::stdin()))
                } else {
                    (format!("a file at \"{}\"", file.display()), File::open(&file).and_then(read))
                };
                let document = document.map_err(|error| unusable(&file, error))?;
                context.out.say(format!("Importing definitions in JSON from {source} ..."));
                let warnings = definitions.post_for_warnings(&document)?;
                context.out.say("Successfully imported the definitions.");
                if warnings.is_empty() {
                    return Ok(());
                }
                // Even with --quiet, since a part of the file has had no effect.
                if context.out.is_json() {
                    return context.out.json(&json!({ "warnings": warnings }));
                }
                warnings.iter().try_for_each(|it| context.out.line(&format!("Warning: {it}")))
            }
        }
    }
}

fn unusable(path: &Path, error: io::Error) -> Error {
    Error::File { path: path.to_owned(), reason: error.to_string() }
}

/// A new file is private, since it holds password hashes
fn write(path: &Path, document: &Value) -> io::Result<()> {
    let mut file =
        OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(format!("{document:#}\n").as_bytes())
}

fn read(source: impl Read) -> io::Result<Value> {
    let text = io::read_to_string(source.take(DOCUMENT_BYTES_MAX + 1))?;
    if text.len() as u64 > DOCUMENT_BYTES_MAX {
        return Err(io::Error::other("it is larger than 1 GiB"));
    }
    // Some editors start a file with a byte order mark.
    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(document @ Value::Object(_)) => Ok(document),
        Ok(_) => Err(io::Error::other("it is not a JSON object")),
        Err(error) => Err(io::Error::other(format!("it is not valid JSON: {error}"))),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn an_exported_file_is_private_and_reads_back() {
        let folder = tempfile::tempdir().unwrap();
        let (path, document) = (folder.path().join("out.json"), json!({"users": [{"name": "é"}]}));
        write(&path, &document).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        assert_eq!(File::open(&path).and_then(read).unwrap(), document);
    }

    #[test]
    fn a_file_as_editors_save_it_is_read_or_its_fault_is_named() {
        assert_eq!(read("\u{feff}{\r\n}\r\n".as_bytes()).unwrap(), json!({}));
        for (bytes, fault) in [
            (&b"\xff\xfe{\0}\0"[..], "UTF-8"),
            (b"{\n\"users\": [],\n}", "trailing comma at line 3"),
            (b"[]", "not a JSON object"),
        ] {
            let message = read(bytes).unwrap_err().to_string();
            assert!(message.contains(fault), "{message}");
        }
    }
}
