//! LDAP queries, which are Erlang terms.

use super::Result;
use crate::conf::Entry;
use crate::erlang::{self, Term, Value};
use crate::logins::{Nesting, Query, Text};

const KINDS: &str =
    "constant, exists, in_group, in_group_nested, for, 'not', 'and', 'or', equals or match";

pub(super) fn query_in(entry: &Entry) -> Result<Query> {
    query(&term_in(entry)?)
        .ok_or_else(|| entry.error(format!("expected a query: a tuple that begins with {KINDS}")))
}

pub(super) fn tag_queries_in(entry: &Entry) -> Result<Vec<(String, Query)>> {
    let tagged = |term: &Term| match tuple(term)? {
        (tag, [rest]) => Some((tag.into(), query(rest)?)),
        _ => None,
    };
    list(&term_in(entry)?, tagged).ok_or_else(|| {
        entry.error(format!("expected a list of {{tag, query}}, where a query begins with {KINDS}"))
    })
}

fn term_in(entry: &Entry) -> Result<Term> {
    let term = erlang::parse(&format!("{} .", entry.value.trim_end().trim_end_matches('.')));
    term.map_err(|error| entry.error(error.to_string()))?.ok_or_else(|| entry.error("it is empty"))
}

fn query(term: &Term) -> Option<Query> {
    let in_group = |dn, attribute: Option<&Term>, nesting| {
        let attribute = attribute.map_or(Some("member".into()), word)?;
        Some(Query::InGroup { dn: word(dn)?, attribute, nesting })
    };
    Some(match tuple(term)? {
        ("constant", [flag]) => Query::Constant(word(flag)?.parse().ok()?),
        ("exists", [dn]) => Query::Exists(word(dn)?),
        ("in_group", [dn, rest @ ..]) if rest.len() <= 1 => in_group(dn, rest.first(), None)?,
        ("in_group_nested", [dn, rest @ ..]) if rest.len() <= 2 => {
            let nesting = match rest.get(1).map_or(Some("subtree".into()), word)?.as_str() {
                "subtree" | "whole_subtree" | "wholeSubtree" => Nesting::Subtree,
                "single_level" | "singlelevel" | "singleLevel" | "one_level" | "onelevel" => {
                    Nesting::SingleLevel
                }
                _ => return None,
            };
            in_group(dn, rest.first(), Some(nesting))?
        }
        ("for", [cases]) => Query::For(list(cases, |case| match tuple(case)? {
            (variable, [value, rest]) => Some((variable.into(), word(value)?, query(rest)?)),
            _ => None,
        })?),
        ("not", [inner]) => Query::Not(query(inner)?.into()),
        ("and", [all]) => Query::And(list(all, query)?),
        ("or", [any]) => Query::Or(list(any, query)?),
        ("equals", [left, right]) => Query::Equals(text(left)?, text(right)?),
        ("match", [subject, pattern]) => Query::Match(text(subject)?, text(pattern)?),
        _ => return None,
    })
}

fn text(term: &Term) -> Option<Text> {
    match tuple(term) {
        None => word(term).map(Text::Pattern),
        Some(("string", [pattern])) => word(pattern).map(Text::Pattern),
        Some(("attribute", [dn, name])) => {
            Some(Text::Attribute { dn: word(dn)?, name: word(name)? })
        }
        Some(_) => None,
    }
}

/// Its first atom, and the rest
fn tuple(term: &Term) -> Option<(&str, &[Term])> {
    let Value::Tuple(parts) = &term.value else { return None };
    let (Term { value: Value::Atom(head), .. }, rest) = parts.split_first()? else { return None };
    Some((head, rest))
}

fn list<T>(term: &Term, item: impl Fn(&Term) -> Option<T>) -> Option<Vec<T>> {
    let Value::List(items) = &term.value else { return None };
    items.iter().map(item).collect()
}

fn word(term: &Term) -> Option<String> {
    if let Value::Atom(text) | Value::Text(text) = &term.value { Some(text.clone()) } else { None }
}
