//! One story: random steps, each checked against the promises.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    Tally,
    dice::Dice,
    promises::{Memory, Step},
    support::*,
    world::{RELEASES, Release, Revision, Slot, State, World},
};

const STEPS: usize = 25;
/// In one story of three, this many deploys take objects from each other before any replica has run.
const UNSEEN_STEPS: usize = 5;

pub struct Story<'a> {
    world: &'a World<'a>,
    titledeed: &'a mut Titledeed,
    tally: &'a mut Tally,
    dice: Dice,
    /// The program of each release.
    helms: [&'a str; 3],
    memory: Memory,
    has_replica: bool,
    pub log: Vec<String>,
}

impl<'a> Story<'a> {
    pub fn new(
        world: &'a World<'a>,
        titledeed: &'a mut Titledeed,
        helms: &[&'a str],
        seed: u64,
        tally: &'a mut Tally,
    ) -> Self {
        let mut dice = Dice(seed);
        let helms = [(); 3].map(|()| dice.pick(helms));
        let has_replica = titledeed.is_ready();
        Self { world, titledeed, tally, dice, helms, memory: Memory::default(), has_replica, log: Vec::new() }
    }

    pub fn play(&mut self) -> Result<(), String> {
        let mut before = self.world.state();
        let first_start = if self.dice.percent(33) { UNSEEN_STEPS } else { 0 };
        for number in 0..STEPS {
            let is_up_by_chance = self.dice.percent(if self.has_replica { 93 } else { 45 });
            self.set_replica(number == first_start || (number > first_start && is_up_by_chance));
            let release = self.dice.below(RELEASES.len());
            let (verb, output) = if number < first_start {
                self.count("steps before the first replica");
                ("deploy", self.deploy(release, &before))
            } else {
                self.act(release, &before)
            };
            let after = self.world.state();
            let succeeded = output.succeeded();
            let actor = (verb != "command").then_some(release);
            let doomed = if succeeded { doomed(verb, release, &before, &after) } else { BTreeSet::new() };

            self.count("steps");
            self.count(&format!("{verb} {}", if succeeded { "succeeds" } else { "fails" }));
            if verb == "deploy" && matches!(&after.revisions[release][..], [only] if only.status == "failed")
            {
                self.count("first installs that fail");
            }
            if !self.has_replica {
                self.count("steps with no replica");
            }
            self.log.extend(output.stderr.lines().map(|line| format!("      {line:.300}")));
            let owners = after
                .objects
                .iter()
                .map(|(slot, object)| format!("{slot:?}={}", owner(object).unwrap_or_default()));
            self.log.push(format!("    -> {succeeded}: {}", owners.collect::<Vec<_>>().join(" ")));
            let step = Step {
                before: &before,
                after: &after,
                actor,
                doomed,
                succeeded,
                has_replica: self.has_replica,
            };
            self.memory.check(self.world, &step, self.tally)?;
            before = after;
        }
        Ok(())
    }

    fn count(&mut self, event: &str) {
        *self.tally.entry(event.into()).or_default() += 1;
    }

    fn set_replica(&mut self, is_wanted: bool) {
        if is_wanted != std::mem::replace(&mut self.has_replica, is_wanted) {
            self.log.push(format!("the replica is {}", if is_wanted { "started" } else { "killed" }));
            if is_wanted { self.titledeed.restart() } else { self.titledeed.kill() }
        }
    }

    fn act(&mut self, release: Release, state: &State) -> (&'static str, Output) {
        let revisions = &state.revisions[release];
        let roll = self.dice.below(100);
        let status = revisions.last().map(|revision| revision.status.as_str());
        // A roll below the first number makes a rollback, and one below the second an uninstall.
        let (rollback_below, uninstall_below) = match status {
            None => (0, 0),
            Some("failed") => (35, 60),
            Some("uninstalled") => (35, 45),
            Some("uninstalling") => (0, 60),
            _ => (20, 40),
        };
        if roll < rollback_below {
            let target = revisions[self.dice.below(revisions.len())].number.to_string();
            ("rollback", self.helm(release, "rollback", &[&target], ""))
        } else if roll < uninstall_below {
            let flags: &[_] = if self.dice.percent(25) { &["--keep-history"] } else { &[] };
            ("uninstall", self.helm(release, "uninstall", flags, ""))
        } else if status.is_some_and(|status| status == "uninstalling" || status.starts_with("pending")) {
            ("command", self.command(&["unlock", &self.world.id(release), "--older-than=0s"]))
        } else if roll >= 90 && !state.objects.is_empty() {
            ("command", self.hand_over(release, state))
        } else {
            ("deploy", self.deploy(release, state))
        }
    }

    fn deploy(&mut self, release: Release, state: &State) -> Output {
        let mut slots: Vec<_> = Slot::SHARED.into_iter().filter(|_| self.dice.percent(30)).collect();
        // Helm cannot make a CRD and an object of its kind in one go.
        let has_namespace = slots.contains(&Slot::Namespace);
        slots.retain(|slot| {
            slot.holder().is_none_or(|holder| {
                state.uid(holder).is_some() || (holder == Slot::Namespace && has_namespace)
            })
        });
        slots.extend(Slot::own(release).into_iter().filter(|_| self.dice.percent(60)));
        let mut summary = format!("{slots:?}");
        // Helm sends nothing for an object that has not changed.
        let label = json!({"metadata": {"labels": {"step": self.dice.below(3).to_string()}}});
        let mut objects: Vec<_> =
            slots.iter().map(|slot| merged(self.world.object(*slot), label.clone())).collect();

        if self.dice.percent(20) {
            let slot = Slot::Settings(self.dice.below(2));
            let events =
                self.dice.pick(&["pre-install,pre-upgrade", "post-install,post-upgrade", "pre-rollback"]);
            objects.push(hook(self.world.object(slot), events));
            summary += &format!(", {slot:?} as {events}");
        }
        if self.dice.percent(25) {
            let invalid =
                merged(service(self.world.home(release), "invalid"), json!({"spec": {"type": "NoSuch"}}));
            let when = self.dice.pick(&["pre-install,pre-upgrade", "midway", "post-install,post-upgrade"]);
            objects.push(if when == "midway" { invalid } else { hook(invalid, when) });
            summary += &format!(", failing {when}");
        }
        let chart = Chart::new(&objects);
        let mut args = vec![chart.path(), "--install", "--disable-openapi-validation"];
        args.extend(self.dice.percent(85).then_some("--take-ownership"));
        args.extend(self.dice.percent(15).then_some("--cleanup-on-fail"));
        self.helm(release, "upgrade", &args, &summary)
    }

    fn hand_over(&mut self, release: Release, state: &State) -> Output {
        let slot = self.dice.pick(&state.objects.keys().copied().collect::<Vec<_>>());
        self.memory.listers.entry(slot).or_default().insert(None);
        let object = self.world.object(slot);
        let id = self.world.id(release);
        let text = |value: &Value| value.as_str().unwrap_or("default").to_owned();
        let group = text(&object["apiVersion"]).split_once('/').map(|(group, _)| format!(".{group}"));
        let name = format!(
            "{}{}/{}",
            text(&object["kind"]),
            group.unwrap_or_default(),
            text(&object["metadata"]["name"])
        );
        let verb = self
            .dice
            .pick(&[
                &["move", "--to", &id][..],
                &["move", "--to", &id],
                &["adopt", "--release", &id],
                &["disown"],
            ])
            .to_vec();
        self.command(&[&verb[..], &[&name, "-n", &text(&object["metadata"]["namespace"])]].concat())
    }

    fn command(&mut self, args: &[&str]) -> Output {
        self.log.push(format!("titledeed {}", args.join(" ")));
        run(self.world.cluster.command("titledeed").args(args).arg("--yes"))
    }

    fn helm(&mut self, release: Release, verb: &str, args: &[&str], summary: &str) -> Output {
        let program = self.helms[release];
        let name = RELEASES[release].0;
        self.log.push(format!("{program} {verb} {name} {} {summary}", args.join(" ")));
        self.count(&format!("steps by {program}"));
        let mut helm = self.world.cluster.command(program);
        // A hook waits this long for an object that the guard has spared.
        helm.args([verb, name, "-n", self.world.home(release), "--timeout=3s"]).args(args);
        run(helm.args((verb != "uninstall" && !program.starts_with("helm3")).then_some("--force-conflicts")))
    }
}

fn hook(object: Value, events: &str) -> Value {
    let policy = "before-hook-creation,hook-succeeded,hook-failed";
    merged(
        object,
        json!({"metadata": {"annotations": {"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy}}}),
    )
}

/// What an operation that succeeds deletes, with no webhook.
fn doomed(verb: &str, release: Release, before: &State, after: &State) -> BTreeSet<Slot> {
    let newest = before.revisions[release].last();
    let lists =
        |revision: Option<&Revision>| revision.map(|revision| revision.lists.clone()).unwrap_or_default();
    let is_installed = newest.is_some_and(|revision| revision.status != "uninstalled");
    let from = match verb {
        "uninstall" if is_installed => return lists(newest),
        "deploy" if is_installed => {
            before.revisions[release].iter().rfind(|revision| revision.status == "deployed").or(newest)
        }
        "rollback" => newest,
        _ => None,
    };
    &lists(from) - &lists(after.revisions[release].last())
}
