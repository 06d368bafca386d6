//! Turns a file into changes that have all been seen to succeed on a copy of the broker's state.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use arneb_amqp::{TableBuf, Value as Field};
use arneb_broker::{Broker, Directory, Edit, EditError, VhostLimits, VhostSpec};
use arneb_core::{PolicyKind, QueueSpec};

use super::DefinitionsError;
use super::file::{File, Named};
use super::rehearsal::{Rehearsal, Step, Verdict};
use crate::api::parameters::global_edit;
use crate::app::blocking;
use crate::error::{Error, Result};
use crate::forms::{Declaration, Flag, Name, Parameter, PolicyForm, queue_type};

/// How many steps one turn takes, so that the vhost's clients hardly notice an import
const BATCH_LEN_MAX: usize = 128;
/// How the policy keys of mirrored queues, federation and sharding begin
const FOREIGN_POLICY_KEYS: [&str; 4] = ["ha-", "federation-", "shards-per-node", "routing-key"];

#[derive(Default)]
pub(super) struct Plan {
    edits: Vec<Edit>,
    /// By vhost. Each list has its policies first, and its bindings last
    steps: BTreeMap<Arc<str>, Vec<Step>>,
    warnings: Vec<String>,
}

struct Planner {
    plan: Plan,
    faults: Vec<String>,
    /// A copy, with the plan's edits made
    directory: Directory,
    /// Where everything goes, if the import is into one vhost
    target: Option<Name>,
}

impl Plan {
    pub(super) fn new(
        broker: &Broker,
        mut file: File,
        target: Option<Name>,
    ) -> Result<Self, DefinitionsError> {
        let directory = broker.directory().clone();
        let mut planner = Planner { plan: Self::default(), faults: Vec::new(), directory, target };
        file.unknown_keys().for_each(|key| planner.skip(format_args!("'{key}'"), "it is unknown"));
        planner.add_access(&mut file);
        planner.add_settings(&mut file);
        let may_lack_ends = file.is_from_rabbitmqctl();
        planner.add_topology(file);
        planner.rehearse(broker, may_lack_ends);
        match planner.faults.is_empty() {
            true => Ok(planner.plan),
            false => Err(DefinitionsError::Refused(planner.faults)),
        }
    }

    /// Returns the warnings
    pub(super) async fn carry_out(self, broker: &Broker) -> Result<Vec<String>, DefinitionsError> {
        let Self { edits, steps, warnings } = self;
        let editing = broker.edit(|_| Ok::<_, Error>((edits, ()))).await;
        let copy = broker.clone();
        let outcome = match editing {
            Ok(()) => blocking(move || take_steps(&copy, steps)).await,
            Err(error) => Err(error),
        };
        broker.committed().await;
        outcome.map(|()| warnings).map_err(|it| DefinitionsError::Interrupted(it.to_string()))
    }
}

fn take_steps(broker: &Broker, steps: BTreeMap<Arc<str>, Vec<Step>>) -> Result<()> {
    for (vhost, steps) in steps {
        let host = broker.host(&vhost).ok_or(EditError::NoSuchVhost(vhost))?;
        let policies = Vec::from_iter(steps.iter().map_while(|step| match step {
            Step::Policy(_, policy) => Some(policy.clone()),
            _ => None,
        }));
        host.turn().set_policies(&policies)?;
        for batch in steps[policies.len()..].chunks(BATCH_LEN_MAX) {
            let mut turn = host.turn();
            batch.iter().try_for_each(|step| step.take(&mut turn))?;
        }
    }
    Ok(())
}

impl Planner {
    fn skip(&mut self, what: impl Display, why: impl Display) {
        self.plan.warnings.push(format!("skipped {what}: {why}"));
    }

    fn check<T>(&mut self, what: impl Display, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.faults.push(format!("{what}: {error}"))).ok()
    }

    fn edit(&mut self, what: impl Display, edit: Result<Edit>) {
        let tried = match edit.map(|edit| self.directory.apply(edit.clone()).map(|()| edit)) {
            // Every export of `arneb up` holds that user, with the password of its day.
            Ok(Err(reserved @ EditError::Reserved(..))) => return self.skip(what, reserved),
            tried => tried.and_then(|applied| Ok(applied?)),
        };
        let edit = self.check(what, tried);
        self.plan.edits.extend(edit);
    }

    fn step(&mut self, vhost: &VhostSpec, step: Step) {
        self.plan.steps.entry(vhost.name.clone()).or_default().push(step);
    }

    fn vhost(&mut self, what: impl Display, named: Option<&Name>) -> Option<Arc<VhostSpec>> {
        let found = match self.target.as_ref().or(named) {
            Some(name) => self
                .directory
                .vhost(name)
                .cloned()
                .ok_or(EditError::NoSuchVhost(name.shared()).into()),
            None => Err(Error::bad("it names no vhost, so import the file into one")),
        };
        self.check(what, found)
    }

    fn add_access(&mut self, file: &mut File) {
        if self.target.is_some() {
            let lists = [
                ("users", file.users.len()),
                ("vhosts", file.vhosts.len()),
                ("permissions", file.permissions.len() + file.topic_permissions.len()),
                ("global parameters", file.global_parameters.len()),
            ];
            for (list, _) in lists.into_iter().filter(|list| list.1 > 0) {
                self.skip(format_args!("the {list}"), "the import is into one vhost");
            }
            return;
        }
        for Named { name, form, .. } in &file.users {
            let user = form.user(name, self.directory.user(name));
            self.edit(format_args!("user '{name}'"), user.map(Edit::PutUser));
        }
        for Named { name, form, .. } in &file.vhosts {
            if form.tracing.0 {
                self.skip(format_args!("the tracing of vhost '{name}'"), "Arneb has none");
            }
            let spec = form.vhost(name, self.directory.vhost(name));
            self.edit(format_args!("vhost '{name}'"), spec.map(|it| Edit::PutVhost(it.into())));
        }
        for it in file.permissions.drain(..) {
            let edit = Edit::PutPermission(it.form.permission(&it.vhost, &it.user));
            self.edit(format_args!("the permissions of '{}' in '{}'", it.user, it.vhost), Ok(edit));
        }
        for it in file.topic_permissions.drain(..) {
            let edit = Edit::PutTopicPermission(it.form.permission(&it.vhost, &it.user));
            self.edit(
                format_args!("a topic permission of '{}' in '{}'", it.user, it.vhost),
                Ok(edit),
            );
        }
        // The id is the other cluster's identity, and no setting.
        for it in file.global_parameters.iter().filter(|it| *it.name != *"internal_cluster_id") {
            let edit = global_edit(&it.name, &it.form.value);
            self.edit(format_args!("global parameter '{}'", it.name), edit);
        }
    }

    fn add_settings(&mut self, file: &mut File) {
        if let Some(form) = &file.limits
            && let Some(vhost) = self.vhost("limits", None)
        {
            let mut limits = vhost.limits;
            let limits = form.apply_to(&mut limits).map(|()| limits);
            self.edit("limits", limits.map(|limits| with_limits(&vhost, limits)));
        }
        for Named { name, vhost, form } in file.parameters.drain(..) {
            let what = format!("{} parameter '{name}'", form.component);
            let Some(vhost) = self.vhost(&what, vhost.as_ref()) else { continue };
            let what = format!("{what} in vhost '{}'", vhost.name);
            match self.check(&what, Parameter::parse(&form.component, form.value)) {
                Some(Some(Parameter::Limits(limits))) => {
                    self.edit(what, Ok(with_limits(&vhost, limits)))
                }
                Some(Some(Parameter::OperatorPolicy(form))) => {
                    self.add_policy(&vhost, PolicyKind::Operator, name, form)
                }
                Some(None) => self.skip(what, "Arneb has no such component"),
                None => {}
            }
        }
        for Named { name, vhost, form } in file.policies.drain(..) {
            if let Some(vhost) = self.vhost(format_args!("policy '{name}'"), vhost.as_ref()) {
                self.add_policy(&vhost, PolicyKind::Regular, name, form);
            }
        }
    }

    fn add_policy(
        &mut self,
        vhost: &VhostSpec,
        kind: PolicyKind,
        name: Name,
        mut form: PolicyForm,
    ) {
        let what = format!("policy '{name}' in vhost '{}'", vhost.name);
        let given = std::mem::take(&mut form.definition.0);
        let (foreign, own): (Vec<_>, Vec<_>) = given.as_table().iter().partition(|(key, _)| {
            FOREIGN_POLICY_KEYS.iter().any(|start| key.starts_with(start.as_bytes()))
        });
        if !foreign.is_empty() {
            let keys: Vec<_> =
                foreign.iter().map(|(key, _)| String::from_utf8_lossy(key)).collect();
            let (keys, why) = (keys.join(", "), "Arneb has no mirroring, federation or sharding");
            if own.is_empty() {
                return self.skip(format_args!("{what}, which has only {keys}"), why);
            }
            self.skip(format_args!("{keys} of {what}"), why);
        }
        form.definition.0 = own.into_iter().collect();
        if let Some(policy) = self.check(&what, form.policy(kind, name.clone())) {
            self.step(vhost, Step::Policy(name, policy));
        }
    }

    /// Unlike a PUT, a file declares what is durable unless it says otherwise
    fn add_topology(&mut self, file: File) {
        for Named { name, vhost, mut form } in file.exchanges {
            form.durable.get_or_insert(Flag(true));
            if let Some(vhost) = self.vhost(format_args!("exchange '{name}'"), vhost.as_ref()) {
                self.step(&vhost, Step::Exchange(form.exchange(name)));
            }
        }
        for Named { name, vhost, mut form } in file.queues {
            form.durable.get_or_insert(Flag(true));
            let what = format!("queue '{name}'");
            if let Some(vhost) = self.vhost(&what, vhost.as_ref())
                && let Some(spec) = self.check(&what, queue(name, form))
            {
                self.step(&vhost, Step::Queue(spec));
            }
        }
        for form in file.bindings {
            let (named, binding) = (form.vhost.clone(), form.binding());
            let what = format_args!("a binding from '{}'", binding.source);
            // The default exchange's bindings come with their queues.
            if let Some(vhost) =
                self.vhost(what, named.as_ref()).filter(|_| !binding.source.is_empty())
            {
                self.step(&vhost, Step::Binding(binding));
            }
        }
    }

    fn rehearse(&mut self, broker: &Broker, may_lack_ends: bool) {
        for (name, steps) in &mut self.plan.steps {
            let spec = self.directory.vhost(name).expect("each step's vhost was looked up");
            let mut rehearsal = Rehearsal::new(broker, spec);
            steps.retain(|step| {
                match rehearsal.judge(step, may_lack_ends) {
                    Verdict::Take => return true,
                    Verdict::Needless => {}
                    Verdict::Skip(why) => {
                        self.plan.warnings.push(format!("skipped {step} in vhost '{name}': {why}"))
                    }
                    Verdict::Fault(why) => {
                        self.faults.push(format!("{step} in vhost '{name}': {why}"))
                    }
                }
                false
            });
        }
    }
}

fn with_limits(vhost: &VhostSpec, limits: VhostLimits) -> Edit {
    Edit::PutVhost(Arc::new(VhostSpec { limits, ..vhost.clone() }))
}

/// An export gives a queue's type in `type` where its arguments have none, or have "undefined"
fn queue(name: Name, mut form: Declaration) -> Result<QueueSpec> {
    if name.is_empty() {
        return Err(Error::bad("a queue needs a name"));
    }
    let given = form.arguments.0.as_table().iter();
    let mut arguments: TableBuf =
        given.filter(|&it| it != (b"x-queue-type", Field::from("undefined"))).collect();
    let kind = form.kind.as_deref().filter(|&kind| kind != "undefined");
    if let (Some(kind), None) = (kind, arguments.as_table().get("x-queue-type")) {
        arguments.push("x-queue-type", queue_type(kind).map_or(kind, |it| it.name()).into());
    }
    form.arguments.0 = arguments;
    Ok(form.queue(name))
}
