//! The syntax of `rabbitmq.conf`, as RabbitMQ's parser, cuttlefish, has it.

#[derive(Debug, PartialEq)]
pub(super) enum Statement<'a> {
    Set {
        key: &'a str,
        value: &'a str,
    },
    /// A file's name, which may have `*` in it
    Include(&'a str),
}

const BLANKS: [char; 2] = [' ', '\t'];

/// Returns each statement with its line, or else a line and what was expected there
pub(super) fn parse(text: &str) -> Result<Vec<(usize, Statement<'_>)>, (usize, &'static str)> {
    let (mut statements, mut rest, mut line) = (Vec::new(), text, 1);
    while !rest.is_empty() {
        let (statement, after) = statement(rest).map_err(|expected| (line, expected))?;
        let (end, next) = after.split_once('\n').unwrap_or((after, ""));
        if !end.split('#').next().unwrap_or_default().trim_matches(BLANKS).is_empty() {
            return Err((line, "expected nothing but a comment after the closing quote"));
        }
        statements.extend(statement.map(|statement| (line, statement)));
        line += rest[..rest.len() - next.len()].matches('\n').count();
        rest = next;
    }
    Ok(statements)
}

/// Also returns what follows it
fn statement(text: &str) -> Result<(Option<Statement<'_>>, &str), &'static str> {
    let text = text.trim_start_matches(BLANKS);
    if text.is_empty() || text.starts_with(['#', '\n']) {
        return Ok((None, text));
    }
    let is_of_key = |it: char| it.is_ascii_alphanumeric() || "_-.\\".contains(it);
    let (key, rest) = text.split_at(text.find(|it| !is_of_key(it)).unwrap_or(text.len()));
    match rest.trim_start_matches(BLANKS).strip_prefix('=') {
        Some(rest) if !key.is_empty() => {
            let (value, rest) = value(rest.trim_start_matches(BLANKS))?;
            Ok((Some(Statement::Set { key, value }), rest))
        }
        None if key == "include" && rest.starts_with(BLANKS) => {
            let (name, rest) = unquoted(rest.trim_start_matches(BLANKS))?;
            Ok((Some(Statement::Include(name)), rest))
        }
        _ if text.starts_with(['[', '%']) => {
            Err("expected key = value; Erlang's terms belong in advanced.config")
        }
        _ => Err("expected key = value"),
    }
}

/// Only single quotes are quotes. They keep a `#`, and may span lines
fn value(text: &str) -> Result<(&str, &str), &'static str> {
    let quoted = |quote| text.strip_prefix(quote)?.split_once(quote);
    match (quoted("'''"), quoted("'")) {
        (Some((value, rest)), _) => Ok((value.trim_matches(['\'', '\n']), rest)),
        (None, Some(parts)) => Ok(parts),
        (None, None) => unquoted(text),
    }
}

fn unquoted(text: &str) -> Result<(&str, &str), &'static str> {
    let (value, rest) = text.split_at(text.find(['#', '\n']).unwrap_or(text.len()));
    match value.trim_end_matches(BLANKS) {
        "" => Err("expected a value"),
        value => Ok((value, rest)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_what_cuttlefish_makes_of_them() {
        for (text, value) in [
            ("a.b=1", "1"),
            (" \ta.b\t= two words \t# a comment", "two words"),
            ("a.b = pass#word", "pass"),
            ("a.b = 'pass#word ' # it's quoted", "pass#word "),
            ("a.b = \"quotes stay\"", "\"quotes stay\""),
            ("a.b = it's = so", "it's = so"),
            ("a.b = 'unclosed", "'unclosed"),
            ("a.b = ''", ""),
            ("a.b = '''\none\n'two' three\n'''", "one\n'two' three"),
        ] {
            assert_eq!(parse(text), Ok(vec![(1, Statement::Set { key: "a.b", value })]), "{text}");
        }
        assert_eq!(
            parse("\ninclude d/*.conf # all"),
            Ok(vec![(2, Statement::Include("d/*.conf"))])
        );
    }

    #[test]
    fn an_error_has_its_line() {
        for (text, line) in [
            ("a = '1\n2'\n\nb =\n", 4),
            ("# a\nb", 2),
            ("a = 'b' c", 1),
            ("\n= 1", 2),
            ("a b = 1", 1),
        ] {
            assert_eq!(parse(text).unwrap_err().0, line, "{text}");
        }
    }

    #[test]
    fn a_comment_and_an_empty_line_change_the_meaning_of_no_text() {
        let pieces = ["a", ".", " ", "=", " = ", "'", "'''", "#", "\n", "é", "include ", "\\"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let text = String::from_iter((0..8).map(|_| pieces[random.usize(..pieces.len())]));
            let moved = parse(&text)
                .map(|all| Vec::from_iter(all.into_iter().map(|(line, it)| (line + 2, it))))
                .map_err(|(line, expected)| (line + 2, expected));
            assert_eq!(parse(&format!("# it's a = 1\n\n{text}")), moved, "{text:?}");
        }
    }
}
