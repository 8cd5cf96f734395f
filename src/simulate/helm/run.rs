//! Plays an operation through in Helm's order: `crds/`, the ownership check, hooks, writes, deletions, hooks.
//!
//! Helm stops at the first fault. This goes on, so that one fault never hides another.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Cause, Deploy, Failure, Forecast, Operation, Outdated, PlannedWrite, conflicts};
use crate::{
    model::{
        crd::Definition,
        helm::Status,
        immutable,
        manifest::{ManifestObject, Role},
        object::{Kind, Live, NAMESPACE, ObjectKey},
        ownership::removal,
    },
    simulate::World,
};

#[derive(Clone, Copy)]
enum Presence<'a> {
    Absent,
    /// As it was read.
    Live(&'a Live),
    /// Written earlier in this operation, as a hook or from `crds/`.
    Written,
}

struct Run<'a> {
    world: &'a World<'a>,
    deploy: &'a Deploy,
    changed: BTreeMap<&'a ObjectKey, Presence<'a>>,
    /// The templates that were there when Helm checked their owners.
    found: BTreeSet<&'a ObjectKey>,
    /// The templates have yet to be written.
    is_early: bool,
    forecast: Forecast,
}

impl Deploy {
    pub fn forecast(&self, world: &World) -> Forecast {
        self.forecast_knowing(world, &Outdated::new())
    }

    /// The same, once dry runs have shown more objects to need the chart's CRDs.
    pub fn forecast_knowing(&self, world: &World, outdated: &Outdated) -> Forecast {
        let mut run = Run::start(world, self);
        run.forecast.compare_crds(world, self, outdated);
        run.install_crds();
        run.check_kinds();
        run.check_owners();
        run.check_flags();
        run.create_namespace();
        run.run_hooks("pre");
        run.write_templates();
        run.delete_the_rest();
        run.run_hooks("post");
        run.follow_deletions();
        run.forecast.check_unnamed(self);
        run.forecast
    }
}

/// Why Helm would not begin the operation.
fn refusal(deploy: &Deploy) -> Option<Cause> {
    use {Operation::*, Status::*};
    let (newest, has_deployed) =
        deploy.stored.as_ref().map(|it| (it.newest.status, it.deployed.is_some())).unzip();

    let is_blocked = |status: Status| status.is_pending() && !deploy.deployer.program.unlocks;
    match (deploy.chosen(), newest) {
        (Install { .. } | Upgrade { or_install: true } | Uninstall { ignore_missing: true }, None) => None,
        (_, None) => Some(Cause::NotInstalled),
        (Install { replace: true }, Some(Uninstalled | Failed)) => None,
        (Uninstall { .. }, Some(Uninstalled)) if deploy.deployer.keeps_history => Some(Cause::NotInstalled),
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
    fn start(world: &'a World<'a>, deploy: &'a Deploy) -> Self {
        let operation = deploy.operation;
        let stored = deploy.stored.as_ref();
        let deployer = deploy.deployer;
        let current = deploy.current();
        let applies = match operation {
            Operation::Install { .. } | Operation::Uninstall { .. } => true,
            Operation::Upgrade { .. } => current.and(stored).is_none_or(|stored| stored.newest.server_side),
            Operation::Rollback { server_side } => server_side,
        };
        let is_upgrade = matches!(operation, Operation::Upgrade { .. });
        let server_side = deployer.program.applies_on_server && deployer.server_side.unwrap_or(applies);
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
            failures: refusal(deploy).map(|cause| Failure { key: None, cause }).into_iter().collect(),
            ..Forecast::default()
        };
        Self { world, deploy, changed: BTreeMap::new(), found: BTreeSet::new(), is_early: true, forecast }
    }

    /// None if the object has not been read.
    fn presence(&self, key: &ObjectKey) -> Option<Presence<'a>> {
        let read = || Some(self.world.live.get(key)?.as_ref().map_or(Presence::Absent, Presence::Live));
        self.changed.get(key).copied().or_else(read)
    }

    fn step(&mut self, key: &ObjectKey, action: Action) {
        let before = self.forecast.steps.entry(key.clone()).or_insert(action);
        // The worst that happens to an object that was there is what the user needs to know.
        if action.destroys() && *before != Action::Create {
            *before = if *before == Action::Delete { Action::Delete } else { action };
        }
    }

    fn write(&mut self, position: usize, over: Presence) {
        let meets_live = matches!(over, Presence::Live(_));
        self.forecast.writes.insert(PlannedWrite { position, meets_live, is_early: self.is_early });
    }

    /// The CRD from `crds/` that the kind has by the time that Helm reads the manifests, if that is another than now.
    fn early_crd(&self, kind: &Kind) -> Option<Definition<'a>> {
        let change = self.forecast.redefinitions.get(kind).filter(|change| change.comes())?;
        let crd = self.deploy.next.get(change.position).filter(|crd| crd.role == Role::Crd)?;
        crd.body().map(Definition)
    }

    fn is_served(&self, object: &ManifestObject) -> bool {
        let kind = object.key().kind();
        match self.early_crd(&kind) {
            Some(crd) => crd.serves(object.api_version()),
            None => self.world.serves(object) || self.deploy.coming_kinds.contains(&kind),
        }
    }

    /// The apiVersion of a stored template once its record is cured, where that is the chart's.
    fn stored_version(&self, stored: &'a ManifestObject) -> &'a str {
        let next = || self.deploy.templates().find(|it| it.key() == stored.key() && self.is_served(it));
        if self.is_served(stored) { stored } else { next().unwrap_or(stored) }.api_version()
    }

    fn successor(&self, stored: &'a ManifestObject) -> Option<String> {
        let kind = stored.key().kind();
        let version = match (self.stored_version(stored), self.early_crd(&kind)) {
            (charts, _) if charts != stored.api_version() => return Some(charts.into()),
            (_, Some(crd)) => crd.best_version()?,
            (_, None) => &self.world.setup.discovery.get(&kind)?.version,
        };
        Some(format!("{}/{version}", kind.group).trim_start_matches('/').into())
    }

    /// Each with its position.
    fn crds(&self) -> Vec<(usize, &'a ManifestObject)> {
        let installs = self.forecast.writes_crd(self.deploy, false);
        self.deploy.next.iter().enumerate().filter(|(_, it)| installs && it.role == Role::Crd).collect()
    }

    fn install_crds(&mut self) {
        for (position, crd) in self.crds() {
            match self.presence(crd.key()) {
                _ if !self.is_served(crd) => self
                    .forecast
                    .fail(crd.key(), Cause::KindNotServed { api_version: crd.api_version().to_owned() }),
                Some(Presence::Absent) => {
                    self.step(crd.key(), Action::Create);
                    self.write(position, Presence::Absent);
                    self.changed.insert(crd.key(), Presence::Written);
                }
                Some(Presence::Live(live)) if self.forecast.writes_crd(self.deploy, true) => {
                    self.step(crd.key(), Action::Update);
                    self.write(position, Presence::Live(live));
                    self.compare(crd, live);
                }
                _ => {}
            }
        }
    }

    /// Helm must know every kind of both manifests before it starts, and installs only `crds/` ahead of that.
    fn check_kinds(&mut self) {
        let deploy = self.deploy;
        let is_read = |it: &&ManifestObject| !deploy.is_uninstall() || removal::uninstall_deletes(it);
        for object in deploy.current_templates().filter(is_read) {
            if !self.is_served(object) {
                self.fail_as_stored(object);
            }
        }
        // An audit repeats an upgrade, and should also tell of the hooks that would stop an uninstall.
        let stored_hooks = deploy.next.iter().filter(|_| deploy.repeats_stored);
        let defined: BTreeSet<Kind> = deploy.next.iter().filter_map(ManifestObject::defines).collect();
        for object in stored_hooks.filter(|it| matches!(&it.role, Role::Hook(hook) if hook.runs_in("delete")))
        {
            if !self.is_served(object) && !defined.contains(&object.key().kind()) {
                self.fail_as_stored(object);
            }
        }
        // With no chart at hand, there is no telling which version it would render now.
        for object in deploy.templates().filter(|_| !deploy.repeats_stored) {
            if !self.is_served(object) {
                self.forecast.fail(
                    object.key(),
                    Cause::KindNotServed { api_version: object.api_version().to_owned() },
                );
            }
        }
    }

    fn fail_as_stored(&mut self, object: &'a ManifestObject) {
        let api_version = object.api_version().to_owned();
        let successor = self.successor(object);
        self.forecast.fail(object.key(), Cause::StoredKindNotServed { api_version, successor });
    }

    /// Helm checks only what is new to the release, and a new apiVersion counts as new. A rollback checks nothing.
    fn check_owners(&mut self) {
        let exists =
            |key: &&ObjectKey| matches!(self.presence(key), Some(Presence::Live(_) | Presence::Written));
        self.found = self.deploy.templates().map(ManifestObject::key).filter(exists).collect();
        if self.deploy.deployer.take_ownership || matches!(self.deploy.operation, Operation::Rollback { .. })
        {
            return;
        }
        let known: BTreeSet<_> =
            self.deploy.current_templates().map(|it| (it.key(), self.stored_version(it))).collect();
        for object in self.deploy.templates().filter(|it| !known.contains(&(it.key(), it.api_version()))) {
            match self.presence(object.key()) {
                Some(Presence::Live(live)) if live.facts.owner().as_ref() == Some(&self.deploy.release) => {}
                Some(Presence::Live(_) | Presence::Written) => {
                    self.forecast.fail(object.key(), Cause::NotOwned)
                }
                Some(Presence::Absent) | None => {}
            }
        }
    }

    /// An install that finds none of its templates creates them all, and never looks whether one is there by now.
    fn only_creates(&self) -> bool {
        self.forecast.is_install && self.found.is_empty()
    }

    /// Helm 4 finds a flag unfit only when it first uses it, which an install of new objects may never do.
    fn check_flags(&mut self) {
        let deployer = self.deploy.deployer;
        if !deployer.program.checks_flags {
            return;
        }
        let updates = !self.only_creates();
        let why = match (deployer.force_conflicts, deployer.overwrites, self.forecast.server_side) {
            (true, true, _) => "cannot have both --force-conflicts and --force-replace; drop --force-replace",
            (true, _, false) if updates || !self.crds().is_empty() => {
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
        let home = NAMESPACE.key("", &self.deploy.release.namespace);
        let Some(shipped) = self.deploy.templates().find(|it| *it.key() == home) else { return };
        let creates = self.forecast.is_install && self.deploy.deployer.creates_namespace;
        if creates && matches!(self.presence(&home), Some(Presence::Absent)) {
            self.step(&home, Action::Create);
            self.changed.insert(shipped.key(), Presence::Written);
        }
    }

    fn run_hooks(&mut self, when: &str) {
        if !self.deploy.deployer.runs_hooks {
            return;
        }
        let objects = self.deploy.objects();
        let event = format!("{when}-{}", self.forecast.event);
        let comes_first = |object: &&ManifestObject| match object.role {
            Role::Template => !self.is_early,
            Role::Hook(_) => true,
            Role::Crd => false,
        };
        let defined: BTreeSet<Kind> =
            objects.iter().filter(comes_first).filter_map(ManifestObject::defines).collect();
        let mut finished = Vec::new();
        for (position, object) in objects.iter().enumerate() {
            let (key, Role::Hook(hook)) = (object.key(), &object.role) else { continue };
            if !hook.runs_at(&event) {
                continue;
            }
            if !self.is_served(object) && !defined.contains(&key.kind()) {
                if self.deploy.is_uninstall() {
                    self.fail_as_stored(object);
                } else {
                    self.forecast
                        .fail(key, Cause::KindNotServed { api_version: object.api_version().to_owned() });
                }
            }
            let Some(state) = self.presence(key) else { continue };
            self.write(position, if hook.deletes_before { Presence::Absent } else { state });
            match state {
                Presence::Absent => self.step(key, Action::Create),
                _ if hook.deletes_before => self.step(key, Action::Replace),
                _ if !self.forecast.server_side => self.forecast.fail(key, Cause::AlreadyExists),
                Presence::Live(live) => {
                    self.step(key, Action::Update);
                    self.compare(object, live);
                }
                Presence::Written => {}
            }
            if hook.deletes_before || matches!(state, Presence::Absent) {
                self.changed.insert(key, Presence::Written);
            }
            finished.extend(hook.deletes_after.then_some(key));
        }
        for key in finished {
            self.step(key, Action::Replace);
            self.changed.insert(key, Presence::Absent);
        }
    }

    fn write_templates(&mut self) {
        self.is_early = false;
        let listed: BTreeSet<_> = self.deploy.current_templates().map(ManifestObject::key).collect();
        let Deploy { operation, deployer, release, .. } = self.deploy;
        // Some versions can patch only an object of the revision that they come from, or one just checked.
        let checks = !matches!(operation, Operation::Rollback { .. });
        let objects = self.deploy.next.iter().enumerate();
        for (position, object) in objects.filter(|(_, object)| object.role == Role::Template) {
            let key = object.key();
            let is_listed = listed.contains(object.key());
            let Some(state) = self.presence(key) else { continue };
            let action = match state {
                Presence::Absent => Action::Create,
                Presence::Live(live) if live.facts.owner().as_ref() != Some(release) => Action::Take,
                _ if is_listed => Action::Update,
                _ => Action::Adopt,
            };
            self.step(key, action);
            self.write(position, state);
            let is_unknown = !(is_listed || (checks && self.found.contains(key)));
            let must_be_new = (is_unknown && !deployer.program.rolls_back_onto_kept)
                || (self.only_creates() && !self.forecast.server_side);
            match state {
                Presence::Live(_) if must_be_new => self.forecast.fail(key, Cause::AlreadyExists),
                Presence::Written if must_be_new => self.forecast.fail(key, Cause::WrittenTwice),
                _ => {}
            }
            match state {
                Presence::Live(live) => self.compare(object, live),
                _ => _ = self.changed.insert(key, Presence::Written),
            }
        }
    }

    /// The faults of writing `object` over `live`.
    fn compare(&mut self, object: &ManifestObject, live: &Live) {
        // The ownership keys of an object that fails Helm's check are one fault, not two.
        let is_refused = self.forecast.is_not_owned(object.key());
        let Some(written) = object.written(Some(&self.deploy.release).filter(|_| !is_refused)) else {
            return;
        };
        let stored = live.value();
        if self.forecast.meets_conflicts(object, &self.deploy.deployer) {
            let conflicts = conflicts::between(&written, &stored, &live.object());
            self.forecast.add_conflicts(object, conflicts);
        }
        if immutable::row(object.key()).is_none() {
            return;
        }
        let result = self.forecast.after_write(self.deploy, object.key(), &stored, &written);
        let fields = immutable::changed_fields(object.key(), &stored, &result);
        if !fields.is_empty() {
            self.forecast.fail(object.key(), Cause::Immutable(fields));
        }
    }

    fn delete_the_rest(&mut self) {
        let Deploy { release, deployer, operation, .. } = self.deploy;
        let world = self.world;
        let by_version =
            deployer.program.deletes_on_new_version && matches!(operation, Operation::Upgrade { .. });
        let name =
            |object: &'a ManifestObject, version: &'a str| (object.key(), by_version.then_some(version));
        let stays: BTreeSet<_> = self.deploy.templates().map(|it| name(it, it.api_version())).collect();
        let leaves = |it: &&'a ManifestObject| !stays.contains(&name(it, self.stored_version(it)));
        for object in self.deploy.current_templates().filter(leaves).collect::<Vec<_>>() {
            let (key, live) = match self.presence(object.key()) {
                Some(Presence::Live(live)) => (object.key(), Some(live)),
                Some(Presence::Written) => (object.key(), None),
                Some(Presence::Absent) | None => continue,
            };
            let deletes = if self.deploy.is_uninstall() {
                let is_own = live.and_then(|live| live.facts.owner()).as_ref() == Some(release);
                removal::uninstall_deletes(object) && (is_own || !deployer.program.checks_owner_on_uninstall)
            } else {
                live.is_none_or(|live| removal::dropping_deletes(&live.facts))
            };
            let is_protected = |live: &Live| {
                world.guards(key)
                    && world
                        .ownership(key)
                        .protection_from(release, live.object().metadata.created_at())
                        .is_some()
            };
            if deletes && !live.is_some_and(is_protected) {
                self.step(key, Action::Delete);
                self.changed.insert(key, Presence::Absent);
            } else {
                self.step(key, Action::Keep);
                self.forecast.guarded.extend(deletes.then(|| key.clone()));
            }
        }
    }

    fn follow_deletions(&mut self) {
        self.forecast.own_deletions = self.forecast.steps.clone();
        self.forecast.own_deletions.retain(|_, action| action.destroys());
        let deleted = self.forecast.own_deletions.keys().cloned().collect();
        let followers = self.world.followers(&deleted, !self.deploy.deployer.orphans);
        let holds_data = |key: &ObjectKey| self.world.data(key).is_certain();
        for (key, leaders) in &followers {
            // What the release does not list gets a step only if nothing else would tell of its data. A StatefulSet
            // in between does not, since its claims have steps of their own.
            let is_news = holds_data(key)
                && !leaders.iter().any(holds_data)
                && !self.world.get(key).is_some_and(Live::has_claim_templates);
            if self.forecast.steps.contains_key(key) || is_news {
                self.step(key, Action::Delete);
            }
        }
        self.forecast.followers = followers;
    }
}
