//! Each request against each right that it needs.

use std::sync::Arc;

use arneb_amqp::{ArrayBuf, Method, Table, Value};
use arneb_auth::{Edit, EditError, Permission, TopicPermission, User, UserLimits};
use arneb_core::Pattern;
use arneb_testing::{Declare, Letter, table};

use super::Sim;

impl Sim {
    pub(super) fn edit(&self, edit: Edit) {
        self.engine.edit_now(|_| Ok::<_, EditError>((vec![edit], ()))).unwrap();
    }

    /// Gives guest every right but one, such as `read q`
    fn deny(&self, denied: &str) {
        let [configure, write, read] = ["configure ", "write ", "read "].map(|right| {
            let name = denied.strip_prefix(right).unwrap_or("nothing");
            Pattern::new(&format!("^(?!{name}$)")).unwrap()
        });
        let (user, vhost) = ("guest".into(), "/".into());
        self.edit(Edit::PutPermission(Arc::new(Permission {
            user,
            vhost,
            configure,
            write,
            read,
        })));
    }
}

fn declare_queue<'a>(queue: &'a str, arguments: Table<'a>) -> Method<'a> {
    Declare { arguments, ..Declare::default() }.queue(queue)
}

fn declare_exchange<'a>(exchange: &'a str, arguments: Table<'a>) -> Method<'a> {
    Declare { arguments, ..Declare::default() }.exchange(exchange, "topic")
}

#[test]
fn each_request_needs_each_of_its_rights() {
    let (queue, exchange, routing_key, arguments) = ("q", "x", "", Table::default());
    let (source, destination, consumer_tag) = ("x", "y", "");
    let [no_wait, no_ack, no_local, exclusive, if_unused, if_empty] = [false; 6];
    let dead_letters = table(&[("x-dead-letter-exchange", "x".into())]);
    let alternate = table(&[("alternate-exchange", "x".into())]);
    let consume = Method::BasicConsume {
        queue,
        consumer_tag,
        no_local,
        no_ack,
        exclusive,
        no_wait,
        arguments,
    };
    let requests: [(Method<'_>, &[&str]); 11] = [
        (declare_exchange("y", alternate.as_table()), &["configure y", "read y", "write x"]),
        (declare_queue("q", dead_letters.as_table()), &["configure q", "read q", "write x"]),
        (
            Method::QueueBind { queue, exchange, routing_key, no_wait, arguments },
            &["write q", "read x"],
        ),
        (Method::QueueUnbind { queue, exchange, routing_key, arguments }, &["write q", "read x"]),
        (
            Method::ExchangeBind { destination, source, routing_key, no_wait, arguments },
            &["write y", "read x"],
        ),
        (
            Method::ExchangeUnbind { destination, source, routing_key, no_wait, arguments },
            &["write y", "read x"],
        ),
        (Method::BasicGet { queue, no_ack }, &["read q"]),
        (Method::QueuePurge { queue, no_wait }, &["read q"]),
        (consume, &["read q"]),
        (Method::QueueDelete { queue, if_unused, if_empty, no_wait }, &["configure q"]),
        (Method::ExchangeDelete { exchange, if_unused, no_wait }, &["configure x"]),
    ];
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.must(declare_exchange("x", arguments));
    for (request, rights) in requests {
        for denied in rights {
            sim.deny(denied);
            let (text, (right, name)) = (client.refusal(request), denied.split_once(' ').unwrap());
            assert!(text.starts_with(&format!("ACCESS_REFUSED - {right} access to ")), "{text}");
            assert!(text.contains(&format!("'{name}'")), "{text}");
        }
        sim.deny("");
        client.must(request);
    }
}

#[test]
fn a_publish_needs_its_exchange_and_every_one_of_its_topics() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("q", &[]);
    client.bind("q", "amq.topic", "#");
    sim.deny("write amq.default");
    client.publish(Letter::to("q", "direct"));
    assert!(client.channel_error().contains("write access to exchange 'amq.default'"));

    let (user, vhost, exchange) = ("guest".into(), "/".into(), "amq.topic".into());
    let (write, read) = ("^{username}$".into(), "^$".into());
    sim.edit(Edit::PutTopicPermission(Arc::new(TopicPermission {
        user,
        vhost,
        exchange,
        write,
        read,
    })));
    let (own, others) =
        (Letter::to("guest", "own").via("amq.topic"), ArrayBuf::from_iter(["other".into()]));
    for header in ["CC", "BCC"] {
        client.publish(own.with_headers(&[(header, Value::Array(others.as_array()))]));
        assert!(client.channel_error().contains("write access to topic 'other'"));
    }
    let (queue, exchange, no_wait, arguments) = ("q", "amq.topic", false, Table::default());
    let bind = Method::QueueBind { queue, exchange, routing_key: "other", no_wait, arguments };
    assert!(client.refusal(bind).contains("read access to topic 'other'"));
    client.publish(own);
    assert_eq!(client.drain_texts("q"), ["own"]);
}

#[test]
fn a_right_that_is_taken_away_ends_what_relied_on_it() {
    let sim = Sim::new(1);
    let mut client = sim.client();
    client.queue("q", &[]);
    client.consume("q", "c", &[]);
    sim.deny("read q");
    assert!(client.channel_error().contains("read access to queue 'q'"));

    sim.edit(Edit::DeletePermission { user: "guest".into(), vhost: "/".into() });
    assert_eq!(client.closing().0, 0, "the whole connection is closed");
    assert!(sim.client_from("127.0.0.1:1").err().unwrap().to_string().contains("530"));
}

#[test]
fn to_declare_again_needs_no_right_on_the_outlet() {
    let dead_letters = table(&[("x-dead-letter-exchange", "x".into())]);
    let alternate = table(&[("alternate-exchange", "x".into())]);
    let declares =
        [declare_queue("q", dead_letters.as_table()), declare_exchange("y", alternate.as_table())];
    let sim = Sim::new(1);
    let mut client = sim.client();
    for denied in ["", "write x"] {
        sim.deny(denied);
        declares.into_iter().for_each(|declare| _ = client.must(declare));
    }
}

#[test]
fn to_ask_for_a_reply_address_needs_no_right() {
    let sim = Sim::new(1);
    sim.deny("configure amq.*");
    let text = sim.client().refusal(declare_queue("amq.rabbitmq.reply-to.gone", Table::default()));
    assert!(text.starts_with("NOT_FOUND"), "{text}");
}

#[test]
fn what_is_closed_no_longer_counts_against_a_users_limits() {
    let sim = Sim::new(1);
    let guest = User::clone(sim.engine.directory().user("guest").unwrap());
    let limits = UserLimits { connections: Some(2), channels: Some(3) };
    sim.edit(Edit::PutUser(Arc::new(User { limits, ..guest })));
    let (mut first, mut second) = (sim.client(), sim.client());
    let refusal = sim.client_from("127.0.0.1:1").err().unwrap().to_string();
    assert!(refusal.ends_with("user connection limit (2) is reached"), "{refusal}");

    first.open_channel(2).unwrap();
    first.must(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 });
    second.open_channel(2).unwrap();
    let refusal = second.open_channel(3).unwrap_err().to_string();
    assert!(refusal.ends_with("user limit of (3)"), "{refusal}");
    sim.client().open_channel(2).unwrap();
}
