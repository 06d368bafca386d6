//! oslo.config's dialect of INI, by the rules of its `iniparser.py`.
//!
//! Its errors never repeat a line, which may hold a password.

/// One `key = value`
#[derive(Debug, PartialEq)]
pub(super) struct Assignment {
    /// In lower case, unless it is `DEFAULT`
    pub(super) section: String,
    pub(super) key: String,
    pub(super) value: String,
    pub(super) line: usize,
}

/// Returns the assignments in their order, or the number of a line and what is wrong with it
pub(super) fn parse(text: &str) -> Result<Vec<Assignment>, (usize, &'static str)> {
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let (mut assignments, mut section) = (Vec::<Assignment>::new(), None);
    let mut may_continue = false;
    for (number, line) in (1..).zip(text.split(['\n', '\r']).map(str::trim_end)) {
        if line.starts_with([' ', '\t']) {
            let last = assignments.last_mut().filter(|_| may_continue);
            let last = last.ok_or((number, "an indented line must continue a value"))?;
            last.value = format!("{}\n{}", last.value, line.trim_start());
            continue;
        }
        may_continue = false;
        if let Some(rest) = line.strip_prefix('[') {
            let name = rest.strip_suffix(']').filter(|name| !name.is_empty());
            section =
                Some(normalize(name.ok_or((number, "expected [SECTION], alone on its line"))?));
        } else if !line.is_empty() && !line.starts_with(['#', ';']) {
            let pair = line.split_once(['=', ':']).filter(|(key, _)| !key.is_empty());
            let (key, value) = pair.ok_or((number, "expected KEY = VALUE"))?;
            let section = section.clone().ok_or((number, "a [SECTION] must come first"))?;
            let (key, value) = (key.trim().into(), unquote(value.trim()).into());
            assignments.push(Assignment { section, key, value, line: number });
            may_continue = true;
        }
    }
    Ok(assignments)
}

pub(super) fn normalize(section: &str) -> String {
    if section == "DEFAULT" { section.into() } else { section.to_lowercase() }
}

fn unquote(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_is_read_as_oslo_config_reads_it() {
        let text = "# note\n[DEFAULT]\na=1\nb : http://x=y \n; note\n[Nova]\nc = \"p # q\"\nd = x,\n\ty\n  \ne =";
        let expected = [
            ("DEFAULT", "a", "1"),
            ("DEFAULT", "b", "http://x=y"),
            ("nova", "c", "p # q"),
            ("nova", "d", "x,\ny"),
            ("nova", "e", ""),
        ];
        for text in [
            text.into(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
            text.replace('\n', "\r"),
        ] {
            let read = parse(&text).unwrap();
            assert_eq!(
                Vec::from_iter(read.iter().map(|it| (&*it.section, &*it.key, &*it.value))),
                expected
            );
        }
    }

    #[test]
    fn what_oslo_config_refuses_is_refused_by_its_line() {
        for (text, line) in [
            ("a=1", 1),
            ("[a]\nb", 2),
            ("[a]\nb=1\n\n c", 4),
            ("[a] # b", 1),
            ("[]", 1),
            ("[a]\n=1", 2),
        ] {
            assert_eq!(parse(text).unwrap_err().0, line, "{text}");
        }
    }
}
