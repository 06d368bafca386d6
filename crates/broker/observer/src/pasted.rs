//! Finds the id in what an operator pastes: the id alone, a log line, or a whole traceback.

fn words(text: &str) -> impl Iterator<Item = &str> {
    let is_in_word = |it: char| it.is_ascii_alphanumeric() || it == '_' || it == '-';
    text.split(move |it| !is_in_word(it)).filter(|word| !word.is_empty())
}

fn only_word(text: &str) -> Option<&str> {
    let word = text.trim_matches(|it: char| it.is_whitespace() || "\"'`.,[]\u{feff}".contains(it));
    (!word.is_empty() && !word.contains(char::is_whitespace)).then_some(word)
}

/// The id of a call. A log line also has the ids of a user and a project, which look the same
pub fn find_msg_id(text: &str) -> Option<&str> {
    let is_id = |word: &&str| word.len() == 32 && word.bytes().all(|it| it.is_ascii_hexdigit());
    let label_at = ["message ID", "message id", "msg_id"].iter().find_map(|it| text.find(it));
    let labelled = label_at.and_then(|at| words(&text[at..]).find(is_id));
    labelled.or_else(|| words(text).filter(is_id).last()).or_else(|| only_word(text))
}

/// The id of a request. Of a log line's two, the first is the global one, which finds more
pub fn find_request_id(text: &str) -> Option<&str> {
    only_word(text).or_else(|| words(text).find(|word| word.starts_with("req-")))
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
    fn the_id_of_a_request_is_found_alone_or_in_a_line() {
        for text in [PREFIX, "[req-9d3d48f1-97e3]", "x-openstack-request-id: req-9d3d48f1-97e3"] {
            assert_eq!(find_request_id(text), Some("req-9d3d48f1-97e3"));
        }
        assert_eq!(find_request_id("no such thing"), None);
    }
}
