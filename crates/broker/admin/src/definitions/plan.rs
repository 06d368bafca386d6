//! Turns a file into changes that have all been seen to succeed on a copy of the broker's state.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use arneb_auth::Principal;
use arneb_auth::{Directory, Edit, EditError, ParameterKey, VhostLimits, VhostSpec};
use arneb_core::{Policy, PolicyKind, PolicySpec};
use arneb_engine::{Defaults, Engine, Request};
use arneb_links::{COMPONENTS, Invalid};
use serde_json::Value;

use super::file::{File, Named, Release};
use super::rehearsal::{Rehearsal, Step, Verdict};
use super::{DefinitionsError, old_policies, queues, ties};
use crate::api::links;
use crate::api::parameters::global_edit;
use crate::error::{Error, Result};
use crate::forms::{Flag, Name, Parameter, queue_type};

#[derive(Default)]
pub(super) struct Plan {
    edits: Vec<Edit>,
    /// By vhost. Each list has its policies first, and its bindings last
    steps: BTreeMap<Arc<str>, Vec<Step>>,
    /// The vhosts whose tracing is to be turned on or off
    tracing: Vec<(Arc<str>, bool)>,
    pub(super) warnings: Vec<String>,
}

struct Planner {
    plan: Plan,
    faults: Vec<String>,
    /// A copy, with the plan's edits made
    directory: Directory,
    defaults: Defaults,
    /// Where everything goes, if the import is into one vhost
    target: Option<Name>,
    /// The release of RabbitMQ that wrote the file
    release: Option<Release>,
}

impl Plan {
    pub(super) fn new(
        engine: &Engine,
        mut file: File,
        target: Option<Name>,
    ) -> Result<Self, DefinitionsError> {
        let (directory, release) = (Arc::unwrap_or_clone(engine.directory()), file.release());
        let defaults = engine.config().defaults.clone();
        let mut planner = Planner {
            plan: Self::default(),
            faults: Vec::new(),
            directory,
            defaults,
            target,
            release,
        };
        file.unknown_keys().for_each(|key| planner.skip(format_args!("'{key}'"), "it is unknown"));
        planner.add_access(&mut file);
        planner.add_settings(engine, &mut file);
        let may_lack_ends = file.is_from_rabbitmqctl();
        planner.add_topology(file);
        planner.rehearse(engine, may_lack_ends);
        match planner.faults.is_empty() {
            true => Ok(planner.plan),
            false => Err(DefinitionsError::Refused(planner.faults)),
        }
    }

    /// Returns the warnings
    pub(super) async fn carry_out(self, engine: &Engine) -> Result<Vec<String>, DefinitionsError> {
        let Self { edits, steps, tracing, warnings } = self;
        let interrupted = |why: &dyn Display| DefinitionsError::Interrupted(why.to_string());
        let edit = async |edits| {
            engine.edit(|_| Ok::<_, Error>((edits, ()))).await.map_err(|it| interrupted(&it))
        };
        // Links come last, or a shovel would declare its queues before the file does, and otherwise.
        let (links, edits) = edits.into_iter().partition(|it| matches!(it, Edit::PutParameter(_)));
        edit(edits).await?;
        for (vhost, steps) in steps {
            let taking = async {
                engine.visit(&Principal::Operator, &vhost).await?.change_all(requests(steps)).await
            };
            taking.await.map_err(|it| interrupted(&it))?;
        }
        edit(links).await?;
        for (name, is_on) in tracing {
            engine.vhost(&name).inspect(|vhost| engine.set_tracing(vhost, is_on));
        }
        Ok(warnings)
    }
}

/// The policies are one request, so that the vhost's queues are matched against them once
fn requests(mut steps: Vec<Step>) -> impl Iterator<Item = Request> {
    let policies = Vec::from_iter(steps.iter().map_while(|step| match step {
        Step::Policy(policy) => Some(policy.clone()),
        _ => None,
    }));
    let others = steps.split_off(policies.len()).into_iter().map(Request::from);
    [Request::SetPolicies(policies)].into_iter().chain(others)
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
            // An export from another broker may have a user of that name.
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
            let user = form.user(name, self.directory.user(name), &self.defaults);
            self.edit(format_args!("user '{name}'"), user.map(Edit::PutUser));
        }
        for Named { name, form, .. } in &mut file.vhosts {
            self.plan.tracing.extend(form.tracing.map(|is_on| (name.shared(), is_on.0)));
            // Unlike its PUT, RabbitMQ's import reads the default only from the `metadata`.
            let overlooked = form.default_queue_type.take().and_then(|it| queue_type(&it));
            let spec = form.vhost(name, self.directory.vhost(name), &self.defaults);
            if let (Some(kind), Ok(spec)) = (overlooked, &spec)
                && kind != spec.default_queue_type
            {
                let what = format_args!("the default_queue_type of vhost '{name}'");
                self.skip(what, "as in RabbitMQ, only that in its metadata counts");
            }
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

    fn add_settings(&mut self, engine: &Engine, file: &mut File) {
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
            if COMPONENTS.contains(&&*form.component) {
                self.add_link(
                    engine,
                    what,
                    links::key(&form.component, &vhost.name, &name),
                    &form.value,
                );
                continue;
            }
            match self.check(&what, Parameter::parse(&form.component, form.value)) {
                Some(Some(Parameter::Limits(limits))) => {
                    self.edit(what, Ok(with_limits(&vhost, limits)))
                }
                Some(Some(Parameter::OperatorPolicy(form))) => {
                    self.add_policy(&vhost, form.spec(PolicyKind::Operator, name))
                }
                Some(None) => self.skip(what, "Arneb has no such component"),
                None => {}
            }
        }
        for Named { name, vhost, form } in file.policies.drain(..) {
            if let Some(vhost) = self.vhost(format_args!("policy '{name}'"), vhost.as_ref()) {
                self.add_policy(&vhost, form.spec(PolicyKind::Regular, name));
            }
        }
    }

    fn add_link(&mut self, engine: &Engine, what: String, key: ParameterKey, value: &Value) {
        match arneb_links::check(engine, &key.component, value, None) {
            Err(Invalid::Unsupported(why)) => self.skip(what, why),
            checked => {
                let parameter =
                    arneb_auth::Parameter { key, value: value.to_string().into(), author: None };
                self.edit(
                    what,
                    checked.map(|()| Edit::PutParameter(parameter.into())).map_err(Error::bad),
                );
            }
        }
    }

    /// Every queue must get the policy that it had, so no key and no policy is left out for being inert
    fn add_policy(&mut self, vhost: &VhostSpec, spec: PolicySpec) {
        let what = format!("policy '{}' in vhost '{}'", spec.name, vhost.name);
        let Some(policy) = self.check(&what, Policy::imported(spec.clone()).map_err(Error::bad))
        else {
            return;
        };
        let keys = Vec::from_iter(spec.foreign_keys()).join(", ");
        if !keys.is_empty() {
            self.plan.warnings.push(format!(
                "kept {keys} of {what} only for the choice among policies: Arneb has no mirroring or sharding"
            ));
        }
        let Some(parts) = self.release.and_then(|release| old_policies::split(&spec, release))
        else {
            return self.step(vhost, Step::Policy(policy));
        };
        if parts.is_empty() {
            return self.skip(what, "the release that wrote the file gave it to nothing");
        }
        let reached = Vec::from_iter(parts.iter().map(|part| part.1)).join(" and ");
        self.plan.warnings.push(format!(
            "imported {what} for {reached}, since the release that wrote the file gave it to those"
        ));
        for (part, _) in parts {
            let name = Name::try_from(part.name.to_string()).map_err(Error::bad);
            let policy = name.and_then(|_| Policy::imported(part).map_err(Error::bad));
            if let Some(policy) = self.check(&what, policy) {
                self.step(vhost, Step::Policy(policy));
            }
        }
    }

    /// Unlike a PUT, a file declares what is durable unless it says otherwise
    fn add_topology(&mut self, file: File) {
        let is_from_rabbitmqctl = file.is_from_rabbitmqctl();
        for Named { name, vhost, mut form } in file.exchanges {
            form.durable.get_or_insert(Flag(true));
            if let Some(vhost) = self.vhost(format_args!("exchange '{name}'"), vhost.as_ref()) {
                self.step(&vhost, Step::Exchange(form.exchange(name)));
            }
        }
        for Named { name, vhost, mut form } in file.queues {
            form.durable.get_or_insert(Flag(true));
            let what = format!("queue '{name}'");
            let Some(vhost) = self.vhost(&what, vhost.as_ref()) else { continue };
            let queue = queues::read(name, form, vhost.default_queue_type, is_from_rabbitmqctl);
            if let Some((spec, warning)) = self.check(&what, queue) {
                let warning = warning.map(|it| format!("{what} in vhost '{}' {it}", vhost.name));
                self.plan.warnings.extend(warning);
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

    fn rehearse(&mut self, engine: &Engine, may_lack_ends: bool) {
        for (name, steps) in &mut self.plan.steps {
            let spec = self.directory.vhost(name).expect("each step's vhost was looked up");
            let mut rehearsal = Rehearsal::new(engine, spec);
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
            self.plan.warnings.extend(ties::find(name, spec.default_queue_type, steps));
        }
    }
}

fn with_limits(vhost: &VhostSpec, limits: VhostLimits) -> Edit {
    Edit::PutVhost(Arc::new(VhostSpec { limits, ..vhost.clone() }))
}
