use std::sync::Arc;

use arneb_amqp::{Properties, TableBuf};
use arneb_auth::{
    Edit, HashAlgorithm, Parameter, ParameterKey, PasswordHash, Permission, TopicPermission, User,
    UserLimits, VhostLimits, VhostSpec,
};
use arneb_core::{
    Address, ApplyTo, Binding, Bookmark, Destination, Dialect, ExchangeSpec, Foreign, Intention,
    Message, Outline, Pattern, Place, PolicyKind, PolicySpec, ProxyId, QueueId, QueueSpec,
    QueueType, Record, Span, StoredContent, StoredEntry, StoredRun, Takeover,
};
use minicbor::{Decode, Encode};

use crate::{Change, EntryId, FormatLevel, RaftIndex};

/// What release 0.1.0 wrote for [`edits`] and for the first 18 of [`records`]
const FORMAT_1: &[u8] = include_bytes!("../fixtures/format-1.bin");
/// What release 0.2.0 writes for [`changes`]
const FORMAT_2: &[u8] = include_bytes!("../fixtures/format-2.bin");

/// One of each kind, with no two neighbouring fields alike
fn edits() -> Vec<Edit> {
    let (user, vhost) = (Arc::<str>::from("u"), Arc::<str>::from("v"));
    let [configure, write, read] = ["c", "w", "r"].map(|it| Pattern::new(it).unwrap());
    vec![
        Edit::PutUser(Arc::new(User {
            name: user.clone(),
            password: PasswordHash::from_base64(HashAlgorithm::Md5, "AAECAwQFBgcICQoLDA0ODxAREhM="),
            tags: vec!["monitoring".into()],
            limits: UserLimits { connections: Some(1), channels: Some(200) },
        })),
        Edit::DeleteUser(user.clone()),
        Edit::PutVhost(Arc::new(VhostSpec {
            name: vhost.clone(),
            description: "d".into(),
            tags: vec!["t".into()],
            default_queue_type: QueueType::Stream,
            is_protected: true,
            limits: VhostLimits { connections: None, queues: Some(3) },
        })),
        Edit::DeleteVhost(vhost.clone()),
        Edit::PutPermission(Arc::new(Permission {
            user: user.clone(),
            vhost: vhost.clone(),
            configure,
            write,
            read,
        })),
        Edit::DeletePermission { user: user.clone(), vhost: vhost.clone() },
        Edit::PutTopicPermission(Arc::new(TopicPermission {
            user: user.clone(),
            vhost: vhost.clone(),
            exchange: "x".into(),
            write: "w".into(),
            read: "r".into(),
        })),
        Edit::DeleteTopicPermission { user, vhost, exchange: Some("x".into()) },
        Edit::PutGlobalParameter { name: "n".into(), value: "1".into() },
        Edit::DeleteGlobalParameter("n".into()),
    ]
}

fn records() -> Vec<Record> {
    let (queue, lane) = (QueueId(300), 2);
    let arguments = TableBuf::from_iter([("k", "v".into())]);
    let message = Message::new(b"x", b"key", &Properties::default(), &[0, 0], b"body").unwrap();
    let binding = |destination| {
        let (source, routing_key, arguments) = ("x".into(), "key".into(), arguments.clone());
        Arc::new(Binding { source, destination, routing_key, arguments })
    };
    let (name, kind) = ("x".into(), "topic".into());
    let exchange = ExchangeSpec {
        name,
        kind,
        durable: true,
        auto_delete: false,
        internal: true,
        arguments: arguments.clone(),
    };
    let spec = QueueSpec {
        name: "q".into(),
        durable: true,
        exclusive: false,
        auto_delete: true,
        arguments: arguments.clone(),
    };
    let policy = PolicySpec {
        kind: PolicyKind::Operator,
        name: "p".into(),
        pattern: Pattern::new("^q").unwrap(),
        apply_to: ApplyTo::QuorumQueues,
        priority: -5,
        definition: arguments.clone(),
    };
    let places = [u64::MAX, 6].map(|time| Place { queue, lane, seq: 5, time, returns: 7 });
    let run = StoredRun {
        span: Span { spool: 1, start: 2, end: 3 },
        seqs: 4..5,
        earliest: 6,
        latest: 7,
        count: 8,
        bytes: 9,
        referred_spools: 0..0,
        referred_bytes: 0,
    };
    let referring_run = StoredRun { referred_spools: 3..5, referred_bytes: 6, ..run.clone() };
    let entry = StoredEntry {
        seq: 1,
        time: 2,
        returns: 3,
        redelivered: false,
        predates_crash: false,
        content: StoredContent::Inline(message.clone()),
    };
    let outline = Outline { size: 4, body_len: 3, ttl_ms: Some(2), is_oslo: true };
    let content = StoredContent::Reference(Address { spool: 5, offset: 6 }, outline);
    let referring_entry = StoredEntry { predates_crash: true, content, ..entry };
    let steps = [
        Intention::Publish { message: message.clone(), queues: vec![queue] },
        Intention::Settle { queue, lane, seq: 3, is_rejected: true },
        Intention::Nothing,
    ];
    vec![
        Record::DeclareExchange { spec: exchange.into(), holding_queue: Some(queue) },
        Record::DeleteExchange { name: "x".into() },
        Record::DeclareQueue { id: queue, spec: spec.into() },
        Record::DeleteQueue { id: queue },
        Record::Bind(binding(Destination::Queue("q".into()))),
        Record::Unbind(binding(Destination::Exchange("y".into()))),
        Record::SetPolicy(policy.into()),
        Record::ClearPolicy { kind: PolicyKind::Regular, name: "p".into() },
        Record::Enqueue { message, places: places[..].into() },
        Record::Settle { queue, lane, seqs: 3..4 },
        Record::Return { queue, lane, seq: 3, returns: 4 },
        Record::PurgeAllBut { queue, kept: vec![(lane, 3)] },
        Record::Release { queue, last: (3, 4) },
        Record::Position { queue, next_seq: 4, redelivered_below: 3 },
        Record::Runs { queue, lane, runs: vec![run] },
        Record::Resident { queue, lane, in_tail: true, entry },
        Record::Trim { queue, below_seq: 3 },
        Record::Consumed { queue },
        Record::Purge { queue, kept_below: vec![(lane, 3)] },
        Record::Intend { intent: 1, first_step: 2, steps: steps.into() },
        Record::Advance { intent: 1, next_step: 2 },
        Record::Conclude { intent: 1 },
        Record::Requeue { queue, lane, seq: 3, returns: 4, new_seq: 5 },
        Record::Reject { queue, lane, seq: 3 },
        Record::Runs { queue, lane, runs: vec![referring_run] },
        Record::Resident { queue, lane, in_tail: false, entry: referring_entry },
        Record::Bookmark { proxy: ProxyId(1), bookmark: Bookmark { begun: 3, doubtful: 2 } },
        Record::Takeover { queue, takeover: Takeover { imported_below: 2, reserved_below: 3 } },
    ]
}

fn records_of_other_protocols() -> Vec<Record> {
    let with_native = Foreign {
        exchange: b"x",
        routing_key: &[b'k'; 300],
        dialect: Dialect::Mqtt,
        native: &[b"n"],
        body: b"b",
        ..Foreign::default()
    };
    let Record::DeclareQueue { id, spec } = records().swap_remove(2) else {
        panic!("it is the third")
    };
    vec![
        Record::Mark { queue: id, name: "m".into(), value: Some(2 << 64 | 3) },
        Record::Mark { queue: id, name: "m".into(), value: None },
        Record::Retain { message: with_native.to_message().unwrap(), until: 4 },
        Record::AmendQueue { id, spec },
    ]
}

fn changes() -> [Change; 7] {
    let vhost = Change::Vhost { name: "v".into(), records: records() };
    let session = arneb_auth::Session { key: [1; 32], user: "u".into(), began_at: 2 };
    let sessions = vec![Edit::PutSession(session), Edit::DeleteSession([3; 32])];
    let key = ParameterKey { vhost: "v".into(), component: "c".into(), name: "n".into() };
    let parameter = Parameter { key: key.clone(), value: "{}".into(), author: Some("u".into()) };
    let seen = Record::Seen { queue: QueueId(1), id: 2 << 64 | 3, until: 4 };
    [
        Change::Directory(edits()),
        vhost,
        Change::Level(FormatLevel(2)),
        Change::Directory(sessions),
        Change::Directory(vec![Edit::PutParameter(parameter.into()), Edit::DeleteParameter(key)]),
        Change::Vhost { name: "v".into(), records: vec![seen] },
        Change::Vhost { name: "v".into(), records: records_of_other_protocols() },
    ]
}

fn decode_all(mut bytes: &[u8]) -> Result<Vec<Change>, crate::FormatError> {
    let mut changes = Vec::new();
    while !bytes.is_empty() {
        let change;
        (change, bytes) = Change::decode(bytes)?;
        changes.push(change);
    }
    Ok(changes)
}

#[test]
fn every_edit_and_record_of_format_1_is_read() {
    let vhost = Change::Vhost { name: "v".into(), records: records()[..18].into() };
    assert_eq!(decode_all(FORMAT_1).unwrap(), [Change::Directory(edits()), vhost]);
}

#[test]
fn every_edit_and_record_of_format_2_is_read() {
    assert_eq!(decode_all(FORMAT_2).unwrap(), changes());
}

#[test]
fn what_is_written_is_read_back() {
    let mut bytes = Vec::new();
    changes().iter().for_each(|change| change.encode(&mut bytes));
    assert_eq!(decode_all(&bytes).unwrap(), changes());
}

#[test]
fn a_field_can_be_added() {
    #[derive(Debug, PartialEq, Encode, Decode)]
    struct Later(#[n(0)] u64, #[n(1)] RaftIndex, #[n(2)] Option<String>);

    let now = EntryId { term: 1, index: RaftIndex(2) };
    let from_now: Later = minicbor::decode(&minicbor::to_vec(now).unwrap()).unwrap();
    assert_eq!(from_now, Later(now.term, now.index, None));
    let later = minicbor::to_vec(Later(now.term, now.index, Some("zone".into()))).unwrap();
    assert_eq!(minicbor::decode::<EntryId>(&later).unwrap(), now);
}

#[test]
fn altered_bytes_are_refused_or_read_and_never_a_panic() {
    let (mut rng, mut refused_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let mut bytes = [FORMAT_1, FORMAT_2][rng.usize(..2)].to_vec();
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(..);
        refused_count += usize::from(decode_all(&bytes).is_err());
    }
    assert!((500..1900).contains(&refused_count), "{refused_count}");
}
