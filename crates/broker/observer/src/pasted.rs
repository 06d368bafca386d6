//! Finds the id in what an operator pastes: the id alone, a log line, or a whole traceback.

const REQUEST_PREFIX: &str = "req-";

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || it == '_' || it == '-';
    text.split(move |it| !is_in_word(it)).filter(|word| !word.is_empty())
}

fn only_word(text: &str) -> Option<&str> {
    let word = text.trim_matches(|it: char| it.is_whitespace() || "\"'`.,[]\u{feff}".contains(it));
    (!word.is_empty() && !word.contains(char::is_whitespace)).then_some(word)
}

/// What a pasted text is about
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(tag = "kind", content = "id", rename_all = "lowercase")]
pub enum PastedId<'a> {
    /// With its `_msg_id`
    Call(&'a str),
    /// With its request id
    Request(&'a str),
}

/// The call that a text names, or else the request
pub fn find_id(text: &str) -> Option<PastedId<'_>> {
    let is_request = |id: &&str| id.starts_with(REQUEST_PREFIX);
    let call = find_msg_id(text).filter(|id| !is_request(id)).map(PastedId::Call);
    call.or_else(|| find_request_id(text).map(PastedId::Request))
}

/// The id of a call. Of several the last counts, which in a traceback is that of the exception
pub fn find_msg_id(text: &str) -> Option<&str> {
    let is_id = |word: &&str| word.len() == 32 && word.bytes().all(|it| it.is_ascii_hexdigit());
    let labels = ["message ID", "message id", "msg_id"].into_iter();
    let ends = labels.flat_map(|label| text.match_indices(label).map(|(at, it)| at + it.len()));
    let labelled = ends.filter_map(|end| Some((end, words(&text[end..]).next().filter(is_id)?)));
    // A log line's context has the ids of a user and a project, which look the same.
    let outside_contexts = text.split(['[', ']']).filter(|part| !part.contains(REQUEST_PREFIX));
    (labelled.max().map(|(_, id)| id))
        .or_else(|| outside_contexts.flat_map(words).filter(is_id).last())
        .or_else(|| only_word(text))
}

/// The id of a request. Of a log line's two, the first is the global one, which finds more
pub fn find_request_id(text: &str) -> Option<&str> {
    only_word(text).or_else(|| words(text).find(|word| word.starts_with(REQUEST_PREFIX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "3f2a9c0e5b7d4e1f8a6b2c4d6e8f0a1b";
    const PREFIX: &str = "2026-03-21 07:26:33.337 7 ERROR nova.api [None req-9d3d48f1-97e3 \
        1dc0db32a936496ebfc50be54924a7cc 43f66bb82e684bbe9eb9ef6892bd7fd6 - - default default]";

    #[test]
    fn the_id_of_a_call_is_found_in_each_line_that_oslo_logs() {
        let queue = "reply_44aa443801b5421ba47ea07497be66a6";
        for text in [
            format!(" {ID}.\r\n"),
            format!("{PREFIX} MessagingTimeout: Timed out waiting for a reply to message ID {ID}"),
            format!(
                "Timed out waiting for a reply {queue} to message ID {ID}.\n{PREFIX} Traceback"
            ),
            format!("('… to message ID %(msg_id)s.', {{'msg_id': '{ID}', 'reply_q': '{queue}'}})"),
            format!("{PREFIX} No calling threads waiting for msg_id : {ID}"),
            format!("{PREFIX} The reply {ID} failed to send due to a missing queue ({queue})."),
        ] {
            assert_eq!(find_msg_id(&text), Some(ID), "{text}");
        }
        assert_eq!(find_msg_id("'call-7'"), Some("call-7"));
        assert_eq!(find_msg_id("it timed out"), None);
    }

    #[test]
    fn a_text_is_about_its_call_if_it_names_one_and_else_about_its_request() {
        let source_line = format!("{PREFIX}     'to message ID %s' % msg_id)\n").repeat(40);
        let traceback = format!("{source_line}{PREFIX} a reply to message ID {ID}\n{PREFIX}");
        assert_eq!(find_id(&traceback), Some(PastedId::Call(ID)));
        for text in [&source_line, PREFIX, "req-9d3d48f1-97e3"] {
            assert_eq!(find_id(text), Some(PastedId::Request("req-9d3d48f1-97e3")));
        }
        assert_eq!(find_id("it timed out"), None);
    }

    #[test]
    fn the_id_of_a_request_is_found_alone_or_in_a_line() {
        for text in [PREFIX, "[req-9d3d48f1-97e3]", "x-openstack-request-id: req-9d3d48f1-97e3"] {
            assert_eq!(find_request_id(text), Some("req-9d3d48f1-97e3"));
        }
        assert_eq!(find_request_id("no such thing"), None);
    }
}
