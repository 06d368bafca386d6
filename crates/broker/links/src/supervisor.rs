//! Keeps one task for each link that the parameters and the policies call for.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;
use std::sync::Arc;

use arneb_auth::{Directory, Parameter};
use arneb_core::{AppliedPolicy, Destination, Federation, QueueType};
use arneb_engine::{Bulletin, Engine, VhostHandle};
use parking_lot::Mutex;
use tokio::task::{JoinHandle, spawn_blocking};

use crate::definition::{Shovel, Upstreams};
use crate::exchange_link::PURPOSE;
use crate::link::{Definition, Link, Stop};
use crate::{Kind, LinkKey, Report, SHOVEL};

/// The links of this process. Clones are the same ones
#[derive(Clone, Default)]
pub struct Links(Arc<Mutex<Tasks>>);

#[derive(Default)]
struct Tasks {
    running: BTreeMap<LinkKey, (Arc<Link>, Task)>,
    /// Those that have been removed, and may still be cleaning up
    leaving: HashMap<LinkKey, Task>,
}

/// Dropping it ends the link at once
struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

type Wanted = BTreeMap<LinkKey, (Arc<Parameter>, Definition)>;

/// Dropping it ends every link
struct Supervisor {
    links: Links,
    engine: Engine,
    cluster_id: Option<u64>,
    /// By vhost, as of the last edit
    upstreams: HashMap<Arc<str>, Upstreams>,
    /// All that a policy federates, with or without an upstream
    federated: BTreeSet<(Arc<str>, Destination)>,
}

impl Links {
    /// Runs the links of an engine that serves, until this future is dropped
    pub async fn run(&self, engine: Engine, cluster_id: Option<u64>) -> Infallible {
        let (links, upstreams, federated) = (self.clone(), HashMap::new(), BTreeSet::new());
        let mut supervisor =
            Supervisor { links, engine: engine.clone(), cluster_id, upstreams, federated };
        let vhosts = Vec::from_iter(engine.vhosts().into_iter().filter(has_federation));
        let mut bulletin = Bulletin { has_edits: true, ..Bulletin::default() };
        if !vhosts.is_empty() {
            let found =
                spawn_blocking(move || Vec::from_iter(vhosts.iter().flat_map(find_federated)));
            bulletin.federated.extend(found.await.unwrap_or_default());
        }
        loop {
            supervisor.follow(bulletin).await;
            bulletin = engine.next_bulletin().await;
        }
    }

    /// Every link, by its key
    pub fn reports(&self) -> Vec<Report> {
        self.0.lock().running.values().map(|(link, _)| link.report()).collect()
    }

    /// Has a link start anew. Returns whether there is one
    pub fn restart(&self, key: &LinkKey) -> bool {
        let mut tasks = self.0.lock();
        let Some((link, _)) = tasks.running.get(key) else { return false };
        let wanted = (link.parameter.clone(), link.definition.clone());
        let (engine, cluster_id) = (link.engine.clone(), link.cluster_id);
        tasks.start(engine, cluster_id, key.clone(), wanted);
        true
    }
}

impl Tasks {
    /// It waits for the link that had this key to end, so that the two never meet at the upstream
    fn start(
        &mut self,
        engine: Engine,
        cluster_id: Option<u64>,
        key: LinkKey,
        wanted: (Arc<Parameter>, Definition),
    ) {
        let before = self.stop(&key, Stop::Replaced).or_else(|| self.leaving.remove(&key));
        let ((parameter, definition), (status, news, stop)) = (wanted, Default::default());
        let link = Arc::new(Link {
            engine,
            cluster_id,
            key: key.clone(),
            parameter,
            definition,
            status,
            news,
            stop,
        });
        let running = link.clone();
        let task = tokio::spawn(async move {
            if let Some(mut before) = before {
                _ = (&mut before.0).await;
            }
            running.run().await;
        });
        self.running.insert(key, (link, Task(task)));
    }

    fn stop(&mut self, key: &LinkKey, why: Stop) -> Option<Task> {
        let (link, task) = self.running.remove(key)?;
        _ = link.stop.set(why);
        Some(task)
    }
}

impl Supervisor {
    async fn follow(&mut self, Bulletin { has_edits, mut federated }: Bulletin) {
        self.links.0.lock().leaving.retain(|_, task| !task.0.is_finished());
        if has_edits {
            self.upstreams.clear();
            let present = self
                .links
                .0
                .lock()
                .running
                .keys()
                .filter(|it| it.kind == Kind::Shovel)
                .cloned()
                .collect();
            self.reconcile(present, shovels(&self.engine.directory()));
            federated.extend(self.federated.iter().cloned());
        }
        for (vhost, subject) in federated {
            self.review(vhost, subject);
            tokio::task::consume_budget().await;
        }
    }

    /// Brings the links of one exchange or queue up to date
    fn review(&mut self, vhost: Arc<str>, subject: Destination) {
        let policy = self.engine.vhost(&vhost).and_then(|it| policy_of(&it, &subject));
        let (kind, name) = match &subject {
            Destination::Exchange(name) => (Kind::Exchange, name.clone()),
            Destination::Queue(name) => (Kind::Queue, name.clone()),
        };
        let first = LinkKey {
            vhost: vhost.clone(),
            kind,
            name,
            upstream: "".into(),
            upstream_name: "".into(),
        };
        let mut wanted = Wanted::new();
        if let Some(federation) = Federation::of(policy.as_deref()) {
            let read = || Upstreams::of(&self.engine.directory(), &vhost);
            for member in
                self.upstreams.entry(vhost.clone()).or_insert_with(read).meant_by(federation)
            {
                let upstream = &member.upstream;
                let other = if kind == Kind::Queue { &upstream.queue } else { &upstream.exchange };
                let key = LinkKey {
                    upstream: (*member.parameter.key.name).into(),
                    upstream_name: other.as_ref().map_or(&first.name, |it| &it.0).clone(),
                    ..first.clone()
                };
                wanted.insert(
                    key,
                    (member.parameter.clone(), Definition::Federation(upstream.clone())),
                );
            }
            self.federated.insert((vhost, subject));
        } else {
            self.federated.remove(&(vhost, subject));
        }
        let is_own =
            |it: &&LinkKey| (&it.vhost, it.kind, &it.name) == (&first.vhost, kind, &first.name);
        let present = self
            .links
            .0
            .lock()
            .running
            .range(&first..)
            .map(|it| it.0)
            .take_while(is_own)
            .cloned()
            .collect();
        self.reconcile(present, wanted);
    }

    /// Makes `wanted` of the links that are `present`
    fn reconcile(&self, present: Vec<LinkKey>, wanted: Wanted) {
        let mut tasks = self.links.0.lock();
        for key in present.into_iter().filter(|key| !wanted.contains_key(key)) {
            let task = tasks.stop(&key, Stop::Removed);
            tasks.leaving.extend(task.map(|task| (key, task)));
        }
        for (key, (parameter, definition)) in wanted {
            match tasks.running.get(&key) {
                Some((link, _)) if link.parameter == parameter && link.definition == definition => {
                    link.news.notify_one()
                }
                _ => {
                    tasks.start(self.engine.clone(), self.cluster_id, key, (parameter, definition))
                }
            }
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        *self.links.0.lock() = Tasks::default();
    }
}

fn shovels(directory: &Directory) -> Wanted {
    let parameters = directory.parameters().filter(|it| *it.key.component == *SHOVEL);
    let shovel = |parameter: &Arc<Parameter>| {
        let shovel = Shovel::parse(&serde_json::from_str(&parameter.value).ok()?).ok()?;
        let (vhost, name) = (parameter.key.vhost.clone(), (*parameter.key.name).into());
        let key = LinkKey {
            vhost,
            kind: Kind::Shovel,
            name,
            upstream: "".into(),
            upstream_name: "".into(),
        };
        Some((key, (parameter.clone(), Definition::Shovel(shovel.into()))))
    };
    parameters.filter_map(shovel).collect()
}

/// `None` for what is never federated: a link's own queue or exchange, a stream, or an exclusive queue
fn policy_of(vhost: &Arc<VhostHandle>, subject: &Destination) -> Option<Arc<AppliedPolicy>> {
    match subject {
        Destination::Exchange(name) => {
            let it = vhost.exchange(name).ok()?;
            it.policy.filter(|_| it.spec.arguments.as_table().get(PURPOSE).is_none())
        }
        Destination::Queue(name) => {
            let it = vhost
                .queue(name)
                .ok()
                .filter(|it| it.kind != QueueType::Stream && !it.spec.exclusive)?;
            it.policy.filter(|_| it.spec.arguments.as_table().get(PURPOSE).is_none())
        }
    }
}

fn has_federation(vhost: &Arc<VhostHandle>) -> bool {
    let policies = vhost.policies();
    policies
        .iter()
        .any(|it| it.definition.as_table().iter().any(|(key, _)| key.starts_with(b"federation-")))
}

/// This blocks
fn find_federated(vhost: &Arc<VhostHandle>) -> Vec<(Arc<str>, Destination)> {
    let exchanges = vhost
        .exchanges()
        .into_iter()
        .map(|it| (it.policy, Destination::Exchange(it.spec.name.clone())));
    let queues =
        vhost.queues().into_iter().map(|it| (it.policy, Destination::Queue(it.spec.name.clone())));
    let federated =
        exchanges.chain(queues).filter(|(policy, _)| Federation::of(policy.as_deref()).is_some());
    federated.map(|(_, subject)| (vhost.name().clone(), subject)).collect()
}
