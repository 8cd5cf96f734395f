//! One story: two releases want the same few objects, and each operation is foreseen and then run.

use std::{collections::BTreeSet, fs, process::Command, thread, time::Duration};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    charts::{Contents, Role},
    dice::Dice,
    files::Base,
    meddling,
    operations::Verb,
    support::*,
    tally::Tally,
    world::{Slot, Uids, World},
};

const OPERATIONS: usize = 8;

/// The findings for which `--fix` may have a cure.
const CURABLE: [&str; 4] = ["unowned", "orphaned", "field-conflict", "other-owner"];

pub struct Story<'a> {
    pub world: World<'a>,
    pub log: Vec<String>,
    pub tally: Tally,
    dice: Dice,
    /// As `NAMESPACE/NAME`.
    pub releases: [String; 2],
    /// The chart that each release was last given.
    charts: [Contents; 2],
    usual_helm: Helm,
    /// Reading the schemas is slow, so most stories skip that.
    validates: bool,
    /// Whether its operations may have `--force`.
    forces: bool,
    /// Helm's cache and titledeed's journal.
    folder: TempDir,
}

struct Operation {
    helm: Helm,
    verb: Verb,
    line: Vec<String>,
    /// As `NAMESPACE/NAME`.
    release: String,
    /// The story's other release.
    rival: String,
    _chart: Option<Chart>,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn lost(before: &Uids, after: &Uids) -> BTreeSet<Slot> {
    before.iter().filter(|(slot, uid)| after.get(slot) != Some(uid)).map(|(slot, _)| *slot).collect()
}

impl<'a> Story<'a> {
    pub fn new(cluster: &'a Cluster, seed: u64, is_wide: bool) -> Self {
        let mut dice = Dice(seed);
        let world = World::new(cluster, seed, is_wide, &mut dice);
        let second = dice.pick(&[["api", &world.home], ["api", &world.away], ["web", &world.away]]);
        Self {
            releases: [format!("{}/web", world.home), format!("{}/{}", second[1], second[0])],
            charts: [Contents::random(&world, 75, &mut dice), Contents::random(&world, 40, &mut dice)],
            validates: seed % 10 == 1,
            forces: seed.is_multiple_of(5),
            usual_helm: dice.pick(&Helm::BOTH),
            folder: TempDir::new_in(cluster.folder()).unwrap(),
            log: Vec::new(),
            tally: Tally::default(),
            world,
            dice,
        }
    }

    pub fn play(&mut self) {
        for _ in 0..OPERATIONS {
            let (operation, before) = self.prepare();
            self.compare(&operation, &before);
        }
    }

    /// One operation with no forecast, whatever comes of it.
    pub fn stumble_on(&mut self) {
        let (operation, _) = self.prepare();
        let output = run(self.command(operation.helm.program(), operation.helm).args(&operation.line));
        self.log.push(format!("  Helm exits {:?}. {}", output.code, output.stderr.trim()));
        self.meddle();
    }

    fn meddle(&mut self) {
        while self.dice.percent(38) {
            self.log.push(meddling::with_an_object(&self.world, &self.releases, &mut self.dice));
        }
    }

    fn prepare(&mut self) -> (Operation, Uids) {
        self.meddle();
        let which = usize::from(self.dice.percent(25));
        if self.dice.percent(15) {
            self.log.push(meddling::with_records(&self.world, &self.releases[which], &mut self.dice));
        }
        let before = self.world.uids();
        (self.choose(which, &before), before)
    }

    fn choose(&mut self, which: usize, existing: &Uids) -> Operation {
        let Self { world, dice, .. } = self;
        let helm = if dice.percent(75) { self.usual_helm } else { dice.pick(&Helm::BOTH) };
        let (namespace, name) = self.releases[which].split_once('/').unwrap();
        let records = world.cluster.records_of(&self.releases[which]);
        let verb = Verb::random(&records, dice);
        let (mut chart, mut described) = (None, String::new());
        if verb.takes_chart() {
            let mut contents = self.charts[which].changed(world, dice);
            // Without --wait, Helm 4 does not wait until a kind from crds/ is served, so the result is a race.
            let races = helm == Helm::V4 && contents.role(Slot::Crd) == Some(Role::InCrds);
            // Otherwise a Widget with no CRD fails for certain, and a few such failures are enough.
            let is_unserved = contents.role(Slot::Crd) != Some(Role::InCrds) && dice.percent(75);
            if !existing.contains_key(&Slot::Crd) && (races || is_unserved) {
                contents.0.remove(&Slot::Widget);
            }
            (chart, described) = (Some(contents.write(world, namespace)), contents.describe());
            self.charts[which] = contents;
        }
        let words = verb.name().split(' ').chain([name]).chain(chart.as_ref().map(Chart::path));
        let mut line: Vec<_> = words.map(String::from).collect();
        line.extend(verb.random_arguments(helm, &records, dice));
        if world.is_wide {
            line.extend(verb.rare_flags(dice));
        }
        if self.forces {
            verb.force(helm, &mut line, dice);
        }
        if verb.takes_chart() && !self.validates {
            line.push("--disable-openapi-validation".into());
        }
        line.push(format!("--namespace={namespace}"));
        let history: Vec<_> =
            records.iter().filter_map(|it| it["metadata"]["labels"]["status"].as_str()).collect();
        self.log.push(format!(
            "{} {}{described}\n  history {history:?}, existing {:?}",
            helm.program(),
            line.join(" "),
            existing.keys()
        ));
        Operation {
            helm,
            verb,
            line,
            release: self.releases[which].clone(),
            rival: self.releases[1 - which].clone(),
            _chart: chart,
        }
    }

    /// Foresees the operation, perhaps follows the advice, and then runs it.
    fn compare(&mut self, operation: &Operation, before: &Uids) {
        let mut forecast = self.plan(operation, &[]).1;
        let mut rescued = BTreeSet::new();
        let mut after_fix = None;
        if items(&forecast["findings"]).any(|it| it["fix"].is_string()) && self.dice.percent(75) {
            rescued = self.follow_fixes(operation.helm, &forecast);
            self.assert_same_objects(before, "a printed fix");
            forecast = self.plan(operation, &[]).1;
        }
        let has = |code: &&str| items(&forecast["findings"]).any(|it| it["code"] == *code);
        if CURABLE.iter().any(has) && self.dice.percent(60) {
            let is_rivals = |it: &Value| {
                let owner =
                    ["namespace", "name"].map(|field| it["owner"][field].as_str().unwrap_or_default());
                it["code"] == "other-owner" && owner.join("/") == operation.rival
            };
            let mut flags = vec!["--fix", "--yes"];
            if items(&forecast["findings"]).any(is_rivals) && self.dice.percent(70) {
                flags.extend(["--take-from", &operation.rival]);
            }
            let versions = self.world.versions(&self.releases);
            let (is_cured, after) = self.while_orphans_are_let_go(|story| story.plan(operation, &flags));
            let recreated = items(&after["fixed"]).filter(|finding| finding["code"] == "immutable-field");
            let recreated: Vec<_> =
                recreated.map(|finding| json!({"action": "delete", "object": finding["object"]})).collect();
            let recreated = self.deletions(&json!({"steps": recreated}), before);
            if recreated.is_empty() {
                self.assert_same_objects(before, "--fix");
            } else {
                let now = self.world.uids();
                assert_eq!(lost(before, &now), recreated, "--fix lost an object");
                assert!(!recreated.contains(&Slot::Claim) && !recreated.contains(&Slot::Crd));
                after_fix = Some(now);
            }
            self.tally.count(if is_cured { "--fix cures" } else { "--fix declines" });
            if is_cured {
                assert_eq!(after["succeeds"], true, "--fix exits 0 although Helm will fail");
                forecast = if recreated.is_empty() { after } else { self.plan(operation, &[]).1 };
            } else {
                assert_eq!(self.world.versions(&self.releases), versions, "--fix declined, and yet it wrote");
            }
        }

        let before = after_fix.as_ref().unwrap_or(before);
        let base = Base::read(&self.world, &operation.release, operation.verb, before);
        let output = run(self.command(operation.helm.program(), operation.helm).args(&operation.line));
        let lost = lost(before, &self.world.uids());
        self.log.push(format!(
            "  Helm exits {:?} and deletes {lost:?}. {}",
            output.code,
            output.stderr.trim()
        ));
        assert_eq!(forecast["succeeds"], output.succeeded(), "the forecast (left) and Helm (right) differ");
        let foreseen = self.deletions(&forecast, before);
        if output.succeeded() {
            assert_eq!(foreseen, lost, "the forecast (left) and Helm (right) delete different objects");
        } else {
            assert!(lost.is_subset(&foreseen), "Helm deleted {lost:?}, and the forecast only {foreseen:?}");
        }
        if let Some(base) = base.filter(|_| output.succeeded()) {
            base.compare(&self.world, &operation.line, &lost, &mut self.tally);
        }
        // What goes with its CRD or Namespace is beyond the reach of a fix for the object itself.
        rescued.retain(|slot| slot.holder().is_none_or(|holder| !lost.contains(&holder)));
        assert!(lost.is_disjoint(&rescued), "Helm deleted {lost:?} after the fixes for {rescued:?}");

        let (helm, outcome) =
            (operation.helm.program(), if output.succeeded() { "succeeds" } else { "fails" });
        self.tally.count("operations");
        self.tally.count(format!("{helm} {outcome}"));
        self.tally.count(format!("{} {outcome}", operation.verb.name()));
        if operation.line.iter().any(|word| word == "--force" || word == "--force-replace") {
            self.tally.count(format!("--force {outcome}"));
        }
        if !lost.is_empty() {
            self.tally.count(format!("{helm} deletes"));
        }
        lost.range(Slot::Gadget..).for_each(|slot| self.tally.count(format!("{slot:?} deleted")));
    }

    /// This control plane has no garbage collector, for which a deletion with orphaning waits.
    fn while_orphans_are_let_go<T: Send>(&mut self, work: impl FnOnce(&mut Self) -> T + Send) -> T {
        let cluster = self.world.cluster;
        let home = self.world.home.clone();
        thread::scope(|scope| {
            let worker = scope.spawn(|| work(self));
            while !worker.is_finished() {
                for deployment in cluster.list("apps/v1", "Deployment", &home, "") {
                    if deployment["metadata"]["finalizers"] == json!(["orphan"]) {
                        cluster.patch(&deployment, json!({"metadata": {"finalizers": null}})).ok();
                    }
                }
                thread::sleep(Duration::from_millis(200));
            }
            worker.join().unwrap()
        })
    }

    /// A cure may make a CRD from `crds/`, and nothing else.
    fn assert_same_objects(&self, before: &Uids, after_what: &str) {
        let mut now = self.world.uids();
        now.retain(|slot, _| *slot != Slot::Crd || before.contains_key(slot));
        assert_eq!(&now, before, "{after_what} lost or made an object");
    }

    /// Whether `titledeed plan` exits with 0, and what it prints.
    fn plan(&mut self, operation: &Operation, flags: &[&str]) -> (bool, Value) {
        let mut command = self.command("titledeed", operation.helm);
        let output = run(command.arg("plan").args(&operation.line).args(flags).args(["-o", "json"]));
        // A rollback to a revision that does not exist is an error in the arguments.
        if output.code == Some(2) && output.stderr.contains("has no revision") {
            self.log.push(format!("  plan: {}", output.stderr.trim()));
            return (false, json!({"succeeds": false}));
        }
        assert!(matches!(output.code, Some(0 | 1)), "`{}`:\n{}", output.command, output.text());
        let forecast: Value = serde_json::from_str(&output.stdout).expect("plan prints JSON");
        let step = |it: &Value| format!("{} {:?}", it["action"], self.world.slot_of(&it["object"]));
        let steps: Vec<_> = items(&forecast["steps"]).map(step).collect();
        self.log.push(format!("  plan {flags:?}: succeeds {}; {}", forecast["succeeds"], steps.join(", ")));
        self.log
            .extend(items(&forecast["findings"]).map(|it| format!("    {}: {}", it["code"], it["message"])));
        self.log.extend(items(&forecast["notes"]).map(|note| format!("    note: {note}")));
        let is_silent = items(&forecast["findings"]).next().is_none();
        assert!(forecast["succeeds"] == true || !is_silent, "plan foresees a failure, and gives no reason");
        (output.succeeded(), forecast)
    }

    /// Runs each printed fix as a user would. Returns the objects that those were for.
    fn follow_fixes(&mut self, helm: Helm, forecast: &Value) -> BTreeSet<Slot> {
        let mut objects = BTreeSet::new();
        for finding in items(&forecast["findings"]) {
            let Some(fix) = finding["fix"].as_str() else { continue };
            self.log.push(format!("  {fix} --yes"));
            let output = run(self.command("sh", helm).args(["-c", &format!("{fix} --yes")]));
            self.log.extend(output.ok().lines().map(|line| format!("    {line}")));
            self.tally.count("printed fix followed");
            objects.extend(finding.get("object").map(|object| self.world.slot_of(object)));
        }
        objects
    }

    /// What the forecast says will be deleted or replaced.
    fn deletions(&self, forecast: &Value, existing: &Uids) -> BTreeSet<Slot> {
        let slot = |step: &Value| self.world.slot_of(&step["object"]);
        let steps = || items(&forecast["steps"]);
        let mut slots = BTreeSet::new();
        for step in steps().filter(|step| step["action"] == "delete" || step["action"] == "replace") {
            slots.insert(slot(step));
            // An object that the release does not list has no step, and is announced as its holder's contents.
            let is_unlisted = |held: &&Slot| !steps().any(|it| slot(it) == **held);
            let held = existing.keys().filter(|it| it.holder() == Some(slot(step))).filter(is_unlisted);
            slots.extend(held.filter(|_| step["contents"] == "1 object"));
        }
        slots
    }

    pub fn command(&self, program: &str, helm: Helm) -> Command {
        // A rollback or uninstall trusts Helm's cache of the served kinds, which no forecast can see.
        let cache = self.folder.path().join("cache");
        if self.world.slots.contains(&Slot::Crd) && cache.join("discovery").exists() {
            fs::remove_dir_all(cache.join("discovery")).unwrap();
        }
        let mut command = self.world.cluster.command(program);
        command
            .env("PATH", search_path(None))
            .env("HELM_BIN", crate::support::command(helm.program()).get_program());
        command.env("KUBECACHEDIR", cache).env("XDG_STATE_HOME", self.folder.path());
        // Helm otherwise spends most of its time on its own rate limit and on collecting garbage.
        command.env("HELM_QPS", "200").env("GOGC", "off");
        command
    }
}
