use std::fmt;
use std::sync::Arc;

use arneb_amqp::Value;
use arneb_core::{
    Binding, Destination, ExchangeSpec, Message, Pattern, PatternError, QueueSpec, Resource,
};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Answers, Basis, Pass, Permission, Question, Scope, TopicPermission, User};

/// A backend is asked for each of a message's routing keys
const ASKED_KEYS_MAX: usize = 256;

/// One of the three things that a permission allows
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Right {
    /// Declare and delete
    Configure,
    /// Publish to, or bind to
    Write,
    /// Consume, purge, or bind from
    Read,
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}

/// A request that the user's permissions do not cover, in RabbitMQ's words
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's text says what it is")]
pub enum Denied {
    #[error("{right} access to {resource} refused for user '{user}'")]
    Resource { right: Right, resource: Resource, user: Arc<str> },
    #[error("{right} access to topic '{key}' in {exchange} refused for user '{user}'")]
    Topic { right: Right, key: String, exchange: Resource, user: Arc<str> },
    #[error("user_id property set to '{claimed}' but authenticated user was '{user}'")]
    UserId { claimed: String, user: Arc<str> },
    /// Ask the [`Authority`](super::Authority), tell [`Grants::note_answer`], and check again
    #[error("the backend has yet to be asked")]
    Undecided(Box<Question>),
}

impl TopicPermission {
    /// The write and the read pattern, with the variables filled in as literal text
    pub(super) fn compile(&self, client_id: Option<&str>) -> Result<[Pattern; 2], PatternError> {
        let variables = [
            ("{username}", Some(&*self.user)),
            ("{vhost}", Some(&*self.vhost)),
            ("{client_id}", client_id),
        ];
        let compile = |source: &str| {
            // Escaping keeps the braces in one value from being taken for the next variable.
            let fill = |source: String, (name, value): (&str, Option<&str>)| match value {
                Some(value) => source.replace(name, &Pattern::escape(value)),
                None => source,
            };
            Pattern::new(&variables.into_iter().fold(source.into(), fill))
        };
        Ok([compile(&self.write)?, compile(&self.read)?])
    }
}

/// What one user may do in one vhost, as it was at one moment
///
/// The `check_new_*` and `check_*_topics` methods count only if the queue or exchange is new, or the
/// exchange routes by topic. That is for the caller to find out, if one of them denies.
#[derive(Clone, Debug)]
pub struct Grants {
    user: Arc<User>,
    /// Set for an outsider
    pass: Option<Arc<Pass>>,
    vhost: Arc<str>,
    rules: Rules,
    /// These two spare the usual publisher any look at names
    publishes_freely: bool,
    takes_any_key: bool,
}

#[derive(Clone, Debug)]
enum Rules {
    /// With the write and the read pattern of each topic exchange that has any
    Permission(Arc<Permission>, HashMap<Box<[u8]>, [Pattern; 2]>),
    /// Those that are for this vhost
    Scopes(Vec<Scope>),
    Asked(Answers<Question>),
}

impl Grants {
    pub(super) fn new<'a>(
        user: Arc<User>,
        permission: Arc<Permission>,
        topics: impl Iterator<Item = &'a Arc<TopicPermission>>,
        client_id: Option<&str>,
    ) -> Option<Self> {
        // Each compiled when it was put, so only a client's id can make one too large.
        let compiled =
            topics.map(|it| Some((it.exchange.as_bytes().into(), it.compile(client_id).ok()?)));
        let topics: HashMap<_, _> = compiled.collect::<Option<_>>()?;
        Some(Self {
            user,
            pass: None,
            vhost: permission.vhost.clone(),
            publishes_freely: permission.write.as_str() == ".*",
            takes_any_key: topics.is_empty(),
            rules: Rules::Permission(permission, topics),
        })
    }

    /// What an outsider may do in `vhost`, or `None` if its token does not open that
    pub fn of_pass(pass: &Arc<Pass>, vhost: &Arc<str>) -> Option<Self> {
        let (rules, publishes_freely, takes_any_key) = match &pass.basis {
            _ if pass.opens(vhost) == Some(false) => return None,
            Basis::Token { scopes, .. } => {
                let scopes = Vec::from_iter(scopes.iter().filter_map(|it| it.in_vhost(vhost)));
                let frees = |it: &Scope| it.right == Right::Write && it.name.matches_all();
                let (is_free, takes_any_key) =
                    (scopes.iter().any(frees), scopes.iter().all(|it| it.key.matches_all()));
                (Rules::Scopes(scopes), is_free, takes_any_key)
            }
            Basis::Http | Basis::Ldap { .. } => (Rules::Asked(Answers::default()), false, false),
        };
        let (user, pass, vhost) = (pass.to_user(), Some(pass.clone()), vhost.clone());
        Some(Self { user, pass, vhost, rules, publishes_freely, takes_any_key })
    }

    /// What has let the user in, if it is an outsider
    pub fn pass(&self) -> Option<&Arc<Pass>> {
        self.pass.as_ref()
    }

    /// Takes the answer to a [`Denied::Undecided`]
    pub fn note_answer(&mut self, question: Question, answer: bool) {
        if let Rules::Asked(answers) = &mut self.rules {
            answers.insert(question, answer);
        }
    }

    /// The user
    pub fn user(&self) -> &Arc<User> {
        &self.user
    }

    /// Checks one right on a queue
    pub fn check_queue(&self, right: Right, name: &str) -> Result<(), Denied> {
        self.check(right, name, Resource::queue)
    }

    /// Checks one right on an exchange; patterns know the default one as `amq.default`
    pub fn check_exchange(&self, right: Right, name: &str) -> Result<(), Denied> {
        self.check(right, if name.is_empty() { "amq.default" } else { name }, Resource::exchange)
    }

    /// To create a queue with a dead-letter exchange takes the rights that a binding would
    pub fn check_new_queue(&self, spec: &QueueSpec) -> Result<(), Denied> {
        let outlet = spec.arguments.as_table().get("x-dead-letter-exchange");
        let Some(Value::String(outlet)) = outlet else { return Ok(()) };
        self.check_queue(Right::Read, &spec.name)?;
        self.check_exchange(Right::Write, &String::from_utf8_lossy(outlet))
    }

    /// To create an exchange with an alternate one takes the rights that a binding would
    pub fn check_new_exchange(&self, spec: &ExchangeSpec) -> Result<(), Denied> {
        let outlet = spec.arguments.as_table().get("alternate-exchange");
        let Some(Value::String(outlet)) = outlet else { return Ok(()) };
        self.check_exchange(Right::Read, &spec.name)?;
        self.check_exchange(Right::Write, &String::from_utf8_lossy(outlet))
    }

    /// Checks both ends of a bind or an unbind
    pub fn check_binding(&self, binding: &Binding) -> Result<(), Denied> {
        match &binding.destination {
            Destination::Queue(name) => self.check_queue(Right::Write, name)?,
            Destination::Exchange(name) => self.check_exchange(Right::Write, name)?,
        }
        self.check_exchange(Right::Read, &binding.source)
    }

    /// Checks the key of a bind or an unbind
    pub fn check_binding_topics(&self, binding: &Binding) -> Result<(), Denied> {
        let keys = [binding.routing_key.as_bytes()].into_iter();
        self.check_topics(Right::Read, binding.source.as_bytes(), keys)
    }

    /// Checks a message's exchange
    #[inline(always)]
    pub fn check_publish(&self, message: &Message) -> Result<(), Denied> {
        if self.publishes_freely { Ok(()) } else { self.check_exchange_of(message) }
    }

    fn check_exchange_of(&self, message: &Message) -> Result<(), Denied> {
        if message.skips_exchanges() {
            return self.check_queue(Right::Write, &String::from_utf8_lossy(message.routing_key()));
        }
        self.check_exchange(Right::Write, &String::from_utf8_lossy(message.exchange()))
    }

    /// Checks all of a message's routing keys
    #[inline(always)]
    pub fn check_publish_topics(&self, message: &Message) -> Result<(), Denied> {
        if self.takes_any_key { Ok(()) } else { self.check_keys_of(message) }
    }

    fn check_keys_of(&self, message: &Message) -> Result<(), Denied> {
        let keys = [message.routing_key()].into_iter().chain(message.copy_keys());
        self.check_topics(Right::Write, message.exchange(), keys)
    }

    /// Checks that a publisher claims to be nobody else
    #[inline(always)]
    pub fn check_user_id(&self, message: &Message) -> Result<(), Denied> {
        let Some(claimed) = message.claimed_user() else { return Ok(()) };
        self.check_claim(claimed)
    }

    fn check_claim(&self, claimed: &[u8]) -> Result<(), Denied> {
        if claimed == self.user.name.as_bytes() || self.user.has_tag("impersonator") {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed).into();
        Err(Denied::UserId { claimed, user: self.user.name.clone() })
    }

    fn check(
        &self,
        right: Right,
        name: &str,
        resource: fn(String, &Arc<str>) -> Resource,
    ) -> Result<(), Denied> {
        let resource = || resource(name.into(), &self.vhost);
        let is_allowed = match &self.rules {
            Rules::Permission(permission, _) => match right {
                Right::Configure => allows(&permission.configure, name),
                Right::Write => allows(&permission.write, name),
                Right::Read => allows(&permission.read, name),
            },
            Rules::Scopes(scopes) => {
                scopes.iter().any(|it| it.right == right && it.name.matches(name))
            }
            Rules::Asked(answers) => {
                let (vhost, kind) = (self.vhost.clone(), resource().kind_and_name().0);
                recall(answers, Question::Resource { vhost, kind, name: name.into(), right })?
            }
        };
        if is_allowed {
            return Ok(());
        }
        Err(Denied::Resource { right, resource: resource(), user: self.user.name.clone() })
    }

    fn check_topics<'a>(
        &self,
        right: Right,
        exchange: &[u8],
        keys: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), Denied> {
        let name = String::from_utf8_lossy(exchange);
        for (index, key) in keys.map(String::from_utf8_lossy).enumerate() {
            let is_allowed = match &self.rules {
                Rules::Permission(_, topics) => topics.get(exchange).is_none_or(|[write, read]| {
                    allows(if right == Right::Write { write } else { read }, &key)
                }),
                Rules::Scopes(scopes) => (scopes.iter())
                    .any(|it| it.right == right && it.name.matches(&name) && it.key.matches(&key)),
                Rules::Asked(answers) => {
                    let (vhost, exchange, key) =
                        (self.vhost.clone(), (*name).into(), (*key).into());
                    index < ASKED_KEYS_MAX
                        && recall(answers, Question::Topic { vhost, exchange, key, right })?
                }
            };
            if !is_allowed {
                let (exchange, user) =
                    (Resource::exchange(name, &self.vhost), self.user.name.clone());
                return Err(Denied::Topic { right, key: key.into(), exchange, user });
            }
        }
        Ok(())
    }
}

fn recall(answers: &Answers<Question>, question: Question) -> Result<bool, Denied> {
    answers.get(&question).ok_or_else(|| Denied::Undecided(question.into()))
}

/// RabbitMQ reads an empty pattern as `^$`
fn allows(pattern: &Pattern, name: &str) -> bool {
    if pattern.as_str().is_empty() { name.is_empty() } else { pattern.is_match(name) }
}
