//! Plays an operation through in Helm's order: `crds/`, the ownership check, hooks, writes, deletions, hooks.
//!
//! Helm stops at the first fault. This goes on, so that one fault never hides another.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Action, Cause, Failure, Forecast, Operation, Program, Request, Role, Shipped, Write, conflicts,
    immutable, manifest::kind_defined_by,
};
use crate::model::{
    helm::Status,
    object::{CRD, Kind, Live, NAMESPACE, ObjectKey},
    ownership::removal,
};

#[derive(Clone, Copy)]
enum State<'a> {
    Absent,
    /// As it was read.
    Live(&'a Live),
    /// Written earlier in this operation, as a hook or from `crds/`.
    Written,
}

struct Run<'a> {
    request: Request<'a>,
    changed: BTreeMap<&'a ObjectKey, State<'a>>,
    /// The templates that were there when Helm checked their owners.
    found: BTreeSet<&'a ObjectKey>,
    /// The templates have yet to be written.
    is_early: bool,
    forecast: Forecast,
}

pub fn forecast(request: Request) -> Forecast {
    let mut run = Run::start(request);
    run.install_crds();
    run.check_kinds();
    run.check_owners();
    run.check_flags();
    run.create_namespace();
    run.run_hooks("pre");
    run.write_templates();
    run.delete_the_rest();
    run.run_hooks("post");
    run.forecast.own_deletions = run.forecast.steps.clone();
    run.forecast.own_deletions.retain(|_, action| action.destroys());
    run.delete_contents();
    run.collect_garbage();
    run.forecast
}

fn templates(objects: &[Shipped]) -> impl Iterator<Item = &Shipped> {
    objects.iter().filter(|object| object.role == Role::Template)
}

/// Why Helm would not begin the operation.
fn refusal(request: &Request) -> Option<Cause> {
    use {Operation::*, Status::*};
    let (newest, has_deployed) = request.stored.map(|it| (it.newest.status, it.deployed.is_some())).unzip();
    // Flux marks a pending revision as failed by itself.
    let is_blocked = |status: Status| status.is_pending() && request.deployer.program != Program::Flux;
    match (request.chosen(), newest) {
        (Install { .. } | Upgrade { or_install: true } | Uninstall { ignore_missing: true }, None) => None,
        (_, None) => Some(Cause::NotInstalled),
        (Install { replace: true }, Some(Uninstalled | Failed)) => None,
        (Uninstall { .. }, Some(Uninstalled)) if request.deployer.keeps_history => Some(Cause::NotInstalled),
        (Install { .. }, Some(_)) => Some(Cause::NameInUse),
        (Upgrade { .. }, Some(status)) if is_blocked(status) => Some(Cause::Busy),
        (Upgrade { .. }, Some(Uninstalling)) if has_deployed == Some(false) => Some(Cause::Busy),
        (Upgrade { or_install: false }, Some(Uninstalled)) if has_deployed == Some(false) => {
            Some(Cause::NotInstalled)
        }
        _ => None,
    }
}

impl<'a> Run<'a> {
    fn start(request: Request<'a>) -> Self {
        let Request { operation, stored, deployer, .. } = request;
        let current = request.current();
        let applies = match operation {
            Operation::Install { .. } | Operation::Uninstall { .. } => true,
            Operation::Upgrade { .. } => current.and(stored).is_none_or(|stored| stored.newest.server_side),
            Operation::Rollback { server_side } => server_side,
        };
        let is_upgrade = matches!(operation, Operation::Upgrade { .. });
        let server_side = deployer.program != Program::Helm3 && deployer.server_side.unwrap_or(applies);
        let is_install = current.is_none() && (is_upgrade || matches!(operation, Operation::Install { .. }));
        let forecast = Forecast {
            is_install,
            event: match operation {
                Operation::Uninstall { .. } => "delete",
                Operation::Rollback { .. } => "rollback",
                _ if is_install => "install",
                _ => "upgrade",
            },
            server_side,
            overwrites: deployer.overwrites && !server_side,
            takes_own_fields: !(is_upgrade && current.is_some_and(|current| current.server_side)),
            failures: refusal(&request).map(|cause| Failure { key: None, cause }).into_iter().collect(),
            ..Forecast::default()
        };
        Self { request, changed: BTreeMap::new(), found: BTreeSet::new(), is_early: true, forecast }
    }

    /// None if the object has not been read.
    fn state(&self, key: &ObjectKey) -> Option<State<'a>> {
        let read = || Some(self.request.live.get(key)?.as_ref().map_or(State::Absent, State::Live));
        self.changed.get(key).copied().or_else(read)
    }

    fn step(&mut self, key: &ObjectKey, action: Action) {
        let before = self.forecast.steps.entry(key.clone()).or_insert(action);
        // The worst that happens to an object that was there is what the user needs to know.
        if action.destroys() && *before != Action::Create {
            *before = if *before == Action::Delete { Action::Delete } else { action };
        }
    }

    fn write(&mut self, position: usize, over: State) {
        let meets_live = matches!(over, State::Live(_));
        self.forecast.writes.insert(Write { position, meets_live, is_early: self.is_early });
    }

    fn is_uninstall(&self) -> bool {
        matches!(self.request.operation, Operation::Uninstall { .. })
    }

    /// Each with its position.
    fn crds(&self) -> impl Iterator<Item = (usize, &'a Shipped)> + use<'a> {
        let installs = self.forecast.is_install && self.request.deployer.installs_crds;
        self.request.next.iter().enumerate().filter(move |(_, object)| installs && object.role == Role::Crd)
    }

    fn install_crds(&mut self) {
        // Helm 3 and Flux leave an existing one alone. Helm 4 applies it.
        let applies = self.forecast.server_side && self.request.deployer.program != Program::Flux;
        for (position, crd) in self.crds() {
            match self.state(crd.key()) {
                Some(State::Absent) => {
                    self.step(crd.key(), Action::Create);
                    self.write(position, State::Absent);
                    self.changed.insert(crd.key(), State::Written);
                }
                Some(State::Live(live)) if applies => {
                    self.step(crd.key(), Action::Update);
                    self.write(position, State::Live(live));
                    self.compare(crd, live);
                }
                _ => {}
            }
        }
    }

    /// Helm must know every kind of both manifests before it starts, and installs only `crds/` ahead of that.
    fn check_kinds(&mut self) {
        let brought: BTreeSet<Kind> = self.crds().filter_map(|(_, crd)| crd.defines()).collect();
        let is_served = self.request.is_served;
        for object in
            templates(self.request.next).filter(|it| !is_served(it) && !brought.contains(&it.key().kind()))
        {
            self.forecast
                .fail(object.key(), Cause::KindNotServed { api_version: object.api_version.clone() });
        }
        for object in self.request.current_templates().filter(|object| !is_served(object)) {
            let is_skipped = self.is_uninstall() && !removal::uninstall_deletes(&object.listed);
            let cause = Cause::StoredKindNotServed { api_version: object.api_version.clone() };
            if !is_skipped {
                self.forecast.failures.retain(|failure| failure.key.as_ref() != Some(object.key()));
                self.forecast.fail(object.key(), cause);
            }
        }
    }

    /// Helm checks only what is new to the release, and a new apiVersion counts as new. A rollback checks nothing.
    fn check_owners(&mut self) {
        let exists = |key: &&ObjectKey| matches!(self.state(key), Some(State::Live(_) | State::Written));
        self.found = templates(self.request.next).map(Shipped::key).filter(exists).collect();
        if self.request.deployer.take_ownership
            || matches!(self.request.operation, Operation::Rollback { .. })
        {
            return;
        }
        let known: BTreeSet<_> =
            self.request.current_templates().map(|it| (it.key(), &it.api_version)).collect();
        for object in templates(self.request.next).filter(|it| !known.contains(&(it.key(), &it.api_version)))
        {
            match self.state(object.key()) {
                Some(State::Live(live)) if live.facts.owner().as_ref() == Some(self.request.release) => {}
                Some(State::Live(_) | State::Written) => self.forecast.fail(object.key(), Cause::NotOwned),
                Some(State::Absent) | None => {}
            }
        }
    }

    /// An install that finds none of its templates creates them all, and never looks whether one is there by now.
    fn only_creates(&self) -> bool {
        self.forecast.is_install && self.found.is_empty()
    }

    /// Helm 4 finds a flag unfit only when it first uses it, which an install of new objects may never do.
    fn check_flags(&mut self) {
        let deployer = self.request.deployer;
        if !matches!(deployer.program, Program::Helm4 | Program::Helm4CheckingUninstall) {
            return;
        }
        let updates = !self.only_creates();
        let why = match (deployer.force_conflicts, deployer.overwrites, self.forecast.server_side) {
            (true, true, _) => "cannot have both --force-conflicts and --force-replace; drop --force-replace",
            (true, _, false) if updates || self.crds().next().is_some() => {
                "is applied on the client, where Helm refuses --force-conflicts; drop that flag"
            }
            (_, true, true) if updates => {
                "is applied on the server, where Helm refuses --force and --force-replace; drop that flag"
            }
            _ => return,
        };
        self.forecast.fail_whole(Cause::Rejected(why.into()));
    }

    /// It matters only to a chart that ships the release's own Namespace.
    fn create_namespace(&mut self) {
        let home = NAMESPACE.key("", &self.request.release.namespace);
        let Some(shipped) = templates(self.request.next).find(|it| *it.key() == home) else { return };
        let creates = self.forecast.is_install && self.request.deployer.creates_namespace;
        if creates && matches!(self.state(&home), Some(State::Absent)) {
            self.step(&home, Action::Create);
            self.changed.insert(shipped.key(), State::Written);
        }
    }

    fn run_hooks(&mut self, when: &str) {
        if !self.request.deployer.runs_hooks {
            return;
        }
        let (objects, event) = (self.request.objects(), format!("{when}-{}", self.forecast.event));
        let comes_first = |object: &&Shipped| !self.is_early || object.role != Role::Template;
        let defined: BTreeSet<Kind> =
            objects.iter().filter(comes_first).filter_map(Shipped::defines).collect();
        let mut finished = Vec::new();
        for (position, object) in objects.iter().enumerate() {
            let (key, Role::Hook(hook)) = (object.key(), &object.role) else { continue };
            if !hook.events.contains(&event) {
                continue;
            }
            if !(self.request.is_served)(object) && !defined.contains(&key.kind()) {
                self.forecast.fail(key, Cause::KindNotServed { api_version: object.api_version.clone() });
            }
            let Some(state) = self.state(key) else { continue };
            self.write(position, if hook.deletes_before { State::Absent } else { state });
            match state {
                State::Absent => self.step(key, Action::Create),
                _ if hook.deletes_before => self.step(key, Action::Replace),
                _ if !self.forecast.server_side => self.forecast.fail(key, Cause::AlreadyExists),
                State::Live(live) => {
                    self.step(key, Action::Update);
                    self.compare(object, live);
                }
                State::Written => {}
            }
            if hook.deletes_before || matches!(state, State::Absent) {
                self.changed.insert(key, State::Written);
            }
            finished.extend(hook.deletes_after.then_some(key));
        }
        for key in finished {
            self.step(key, Action::Replace);
            self.changed.insert(key, State::Absent);
        }
    }

    fn write_templates(&mut self) {
        self.is_early = false;
        let listed: BTreeSet<_> = self.request.current_templates().map(Shipped::key).collect();
        let Request { operation, deployer, release, .. } = self.request;
        // Helm 3 can patch only an object that it has in the revision that it comes from, or has just checked.
        let checks = !matches!(operation, Operation::Rollback { .. });
        let objects = self.request.next.iter().enumerate();
        for (position, object) in objects.filter(|(_, object)| object.role == Role::Template) {
            let (key, is_listed) = (object.key(), listed.contains(object.key()));
            let Some(state) = self.state(key) else { continue };
            let action = match state {
                State::Absent => Action::Create,
                State::Live(live) if live.facts.owner().as_ref() != Some(release) => Action::Take,
                _ if is_listed => Action::Update,
                _ => Action::Adopt,
            };
            self.step(key, action);
            self.write(position, state);
            let is_unknown = !(is_listed || (checks && self.found.contains(key)));
            let must_be_new = (is_unknown && deployer.program == Program::Helm3)
                || (self.only_creates() && !self.forecast.server_side);
            match state {
                State::Live(_) if must_be_new => self.forecast.fail(key, Cause::AlreadyExists),
                State::Written if must_be_new => self.forecast.fail(key, Cause::WrittenTwice),
                _ => {}
            }
            match state {
                State::Live(live) => self.compare(object, live),
                _ => _ = self.changed.insert(key, State::Written),
            }
        }
    }

    /// The faults of writing `object` over `live`.
    fn compare(&mut self, object: &Shipped, live: &Live) {
        // The ownership keys of an object that fails Helm's check are one fault, not two.
        let is_refused = self.forecast.causes_for(object.key()).any(|cause| *cause == Cause::NotOwned);
        let Some(written) = object.written(Some(self.request.release).filter(|_| !is_refused)) else {
            return;
        };
        let stored = live.value();
        if self.forecast.meets_conflicts(object, &self.request.deployer) {
            let conflicts = conflicts::between(&written, &stored, &live.object());
            self.forecast.add_conflicts(object, conflicts);
        }
        let is_whole = self.forecast.server_side || self.forecast.overwrites;
        let fields = immutable::changes(object.key(), &written, &stored, is_whole);
        if !fields.is_empty() {
            self.forecast.fail(object.key(), Cause::Immutable(fields));
        }
    }

    fn delete_the_rest(&mut self) {
        let stays: BTreeSet<_> = templates(self.request.next).map(Shipped::key).collect();
        for object in self.request.current_templates().filter(|object| !stays.contains(object.key())) {
            let facts = match self.state(object.key()) {
                Some(State::Live(live)) => Some(&live.facts),
                Some(State::Written) => None,
                Some(State::Absent) | None => continue,
            };
            let deletes = if self.is_uninstall() {
                let is_checked = self.request.deployer.program == Program::Helm4CheckingUninstall;
                let is_own = facts.and_then(|facts| facts.owner()).as_ref() == Some(self.request.release);
                removal::uninstall_deletes(&object.listed) && (is_own || !is_checked)
            } else {
                facts.is_none_or(removal::dropping_deletes)
            };
            self.step(object.key(), if deletes { Action::Delete } else { Action::Keep });
            if deletes {
                self.changed.insert(object.key(), State::Absent);
            }
        }
    }

    /// Kubernetes deletes a CRD's objects and a Namespace's contents with it, whatever Helm means to keep.
    fn delete_contents(&mut self) {
        let live = |key: &ObjectKey| self.request.live.get(key)?.as_ref();
        let doomed =
            || self.forecast.steps.iter().filter(|(_, action)| action.destroys()).map(|(key, _)| key);
        let kinds: BTreeSet<Kind> = doomed()
            .filter(|key| key.is(&CRD))
            .filter_map(|key| kind_defined_by(&live(key)?.value()))
            .collect();
        let namespaces: BTreeSet<_> =
            doomed().filter(|key| key.is(&NAMESPACE)).map(ObjectKey::name).collect();
        let is_inside =
            |key: &&ObjectKey| kinds.contains(&key.kind()) || namespaces.contains(key.namespace());
        let inside: Vec<_> =
            self.forecast.steps.keys().filter(is_inside).filter(|key| live(key).is_some()).cloned().collect();
        for key in inside {
            self.step(&key, Action::Delete);
        }
    }

    /// The same for an object whose ownerReferences all lead to deleted ones, and so on down.
    fn collect_garbage(&mut self) {
        while !self.request.deployer.orphans {
            let steps = &self.forecast.steps;
            let is_doomed = |key: &ObjectKey| steps.get(key).is_some_and(|action| action.destroys());
            let existing = self.request.live.values().flatten();
            let garbage: Vec<_> = existing
                .filter(|live| steps.contains_key(&live.key) && !is_doomed(&live.key))
                .filter(|live| live.doomed_owners(is_doomed).is_some())
                .map(|live| (live.key.clone(), Action::Delete))
                .collect();
            if garbage.is_empty() {
                return;
            }
            self.forecast.steps.extend(garbage);
        }
    }
}
