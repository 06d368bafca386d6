//! A launched service's configuration file.

use std::fs::File;
use std::io::Read;
use std::num::NonZeroU16;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

const FILE_BYTES_MAX: u64 = 1 << 20;

/// The keys have the names of oslo's options, and times are in seconds
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Config<S> {
    pub(super) transport_url: Option<String>,
    pub(super) control_exchange: Option<String>,
    pub(super) host: Option<String>,
    pub(super) concurrency: Option<NonZeroU16>,
    pub(super) report_interval: Option<u64>,
    pub(super) service_down_time: Option<u64>,
    pub(super) graceful_shutdown_timeout: Option<u64>,
    pub(super) log: Option<String>,
    pub(super) settings: S,
}

impl<S: Default + DeserializeOwned> Config<S> {
    pub(super) fn load(path: &Path) -> Result<Self, String> {
        let mut text = String::new();
        let read = File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_string(&mut text));
        match read {
            Ok(length) if length as u64 > FILE_BYTES_MAX => Err("the file is over 1 MiB".into()),
            Ok(_) => Self::parse(&text),
            Err(error) => Err(error.to_string()),
        }
        .map_err(|error| format!("{}: {error}", path.display()))
    }

    /// An error gives the line's number, and never its text or its value, which may be a password
    fn parse(text: &str) -> Result<Self, String> {
        toml::from_str(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start);
            let line = 1 + text.bytes().take(start).filter(|byte| *byte == b'\n').count();
            let message = error.message();
            let quotes_value = ["invalid type", "invalid value", "unknown variant"]
                .iter()
                .any(|it| message.starts_with(it));
            match message.rsplit_once(", expected ") {
                Some((_, expected)) if quotes_value => format!("line {line}: expected {expected}"),
                _ => format!("line {line}: {message}"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default, Deserialize)]
    struct Settings {
        password: String,
    }

    #[test]
    fn a_file_from_windows_reads_like_any_other() {
        let config =
            Config::<Settings>::parse("\u{feff}host = 'a'\r\n[settings]\r\npassword = 'b'\r\n")
                .unwrap();
        assert_eq!((config.host.as_deref(), &*config.settings.password), (Some("a"), "b"));
    }

    #[test]
    fn an_error_names_the_line_and_never_quotes_a_value() {
        for (text, start) in [
            ("host = 'a'\ntransport_url = rabbit://u:90210@h", "line 2: "),
            ("[settings]\n\npassword = 90210", "line 3: expected a string"),
            ("hots = '90210'", "line 1: unknown field `hots`"),
            ("concurrency = 0", "line 1: expected a nonzero"),
        ] {
            let error = Config::<Settings>::parse(text).err().unwrap();
            assert!(error.starts_with(start) && !error.contains("90210"), "{error}");
        }
    }
}
