//! On the stories' random clusters, `plan`, `check --cluster`, `audit`, `explain` and the scan say the same
//! about the same operation: an upgrade to the chart that is deployed, and an uninstall.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::{
    chosen_seeds,
    story::{Story, items},
    support::*,
    tally::Tally,
    world::Slot,
};

/// The findings about an upgrade that need no dry run, and so are those of `audit` too.
const OF_UPGRADES: [&str; 5] =
    ["field-conflict", "immutable-field", "already-exists", "deletes-shipped", "kind-not-served"];

struct Witness<'a> {
    story: &'a Story<'a>,
    helm: Helm,
    namespace: &'a str,
    name: &'a str,
}

impl Witness<'_> {
    fn ask(&self, line: &str) -> Value {
        let output = run(self
            .story
            .command("titledeed", self.helm)
            .args(line.split_whitespace())
            .args(["-o", "json"]));
        assert!(matches!(output.code, Some(0 | 1)), "`{}`:\n{}", output.command, output.text());
        serde_json::from_str(&output.stdout).unwrap()
    }

    fn is_named_by(&self, it: &Value) -> bool {
        it["release"] == json!({"namespace": self.namespace, "name": self.name})
    }

    /// The release's findings that are about an object.
    fn found(&self, report: &Value, codes: &[&str]) -> BTreeSet<(String, Slot)> {
        // To `audit`, a CRD that holds what others deploy is no fault until someone means to delete it.
        let own = items(&report["findings"]).filter(|it| {
            self.is_named_by(it)
                && it["object"].is_object()
                && !it["message"].to_string().contains("although it holds")
        });
        let pairs =
            own.map(|it| (it["code"].as_str().unwrap().to_owned(), self.story.world.slot_of(&it["object"])));
        pairs.filter(|(code, _)| codes.is_empty() || codes.contains(&&**code)).collect()
    }

    fn compare(&self, deployed: &Value, scan: &Server, tally: &mut Tally) {
        let (Self { namespace, name, story, .. }, chart) = (self, Chart::new(&[]));
        let hooks = items(&deployed["hooks"]).map(|hook| &hook["manifest"]);
        let documents: Vec<_> = hooks.chain([&deployed["manifest"]]).filter_map(Value::as_str).collect();
        let file = format!("{}/templates/all.yaml", chart.path());
        fs::write(&file, documents.join("\n---\n")).unwrap();

        let upgrade = self.ask(&format!(
            "plan upgrade {name} {} -n {namespace} --disable-openapi-validation",
            chart.path()
        ));
        let uninstall = self.ask(&format!("plan uninstall {name} -n {namespace}"));
        let audit = self.ask(&format!("audit --release {namespace}/{name}"));
        if documents.concat().contains("kind:") {
            let version = if self.helm == Helm::V3 { 3 } else { 4 };
            let check = self.ask(&format!(
                "check --cluster --release {name} -n {namespace} --helm-version {version} {file}"
            ));
            assert_eq!(
                self.found(&check, &[]),
                self.found(&upgrade, &[]),
                "check (left) and plan (right) differ"
            );
        }
        assert_eq!(
            self.found(&audit, &OF_UPGRADES),
            self.found(&upgrade, &OF_UPGRADES),
            "audit (left) and plan upgrade (right) differ"
        );
        let (wrongful, deletes) = (["former-owner-deletes"], |step: &&Value| {
            step["action"] == "delete" || step["action"] == "replace"
        });
        let mut audited = self.found(&audit, &wrongful);
        audited.retain(|(_, slot)| {
            items(&uninstall["steps"])
                .any(|it| it["action"] == "delete" && story.world.slot_of(&it["object"]) == *slot)
        });
        assert!(
            audited.is_superset(&self.found(&uninstall, &wrongful)),
            "audit has {audited:?}, and plan {uninstall:#}"
        );
        audited.retain(|(_, slot)| *slot != Slot::Widget);
        assert!(
            audited.is_subset(&self.found(&uninstall, &wrongful)),
            "audit has {audited:?}, and plan {uninstall:#}"
        );

        for slot in story.world.uids().into_keys() {
            let object = story.world.named(slot);
            let text = |value: &Value| value.as_str().unwrap_or(namespace).to_owned();
            let group = text(&object["apiVersion"])
                .split_once('/')
                .map(|(group, _)| format!(".{group}"))
                .unwrap_or_default();
            let explained = self.ask(&format!(
                "explain {}{group}/{} -n {}",
                text(&object["kind"]),
                text(&object["metadata"]["name"]),
                text(&object["metadata"]["namespace"])
            ));
            for row in items(&explained["next"]).filter(|row| self.is_named_by(row)) {
                let plan = match row["action"].as_str() {
                    Some("upgrade") => &upgrade,
                    Some("uninstall") => &uninstall,
                    _ => continue,
                };
                // For an object that the chart lacks, `explain` speaks of an upgrade that adds it.
                let Some(step) =
                    items(&plan["steps"]).find(|step| story.world.slot_of(&step["object"]) == slot)
                else {
                    continue;
                };
                let fails_on_it = self.found(plan, &OF_UPGRADES[..3]).iter().any(|(_, at)| *at == slot);
                let agrees = match row["outcome"].as_str().unwrap() {
                    "fails" => plan["succeeds"] == false,
                    "deletes" => deletes(&step) && !fails_on_it,
                    outcome => outcome == format!("{}s", step["action"].as_str().unwrap()) && !fails_on_it,
                };
                assert!(agrees, "explain says of {slot:?} {row}, and plan {plan:#}");
                tally.count(format!("explain: {}", row["outcome"].as_str().unwrap()));
            }
        }

        // The scan watches no Widgets, and counts what it finds.
        for code in OF_UPGRADES[..3].iter().chain(&wrongful).chain(&["hook-replaces"]) {
            let count = self.found(&audit, &[code]).iter().filter(|(_, slot)| *slot != Slot::Widget).count();
            let labels = [("code", *code), ("release_namespace", namespace), ("release", name)];
            eventually(&format!("the scan has {count} {code}"), || {
                scan.metric("titledeed_findings", &labels) == count as f64
            });
            (0..count).for_each(|_| tally.count(*code));
        }
        tally.count("comparisons");
    }
}

#[test]
fn the_commands_and_the_scan_agree() {
    let cluster = Cluster::start_without_crds();
    // In audit mode it changes nothing.
    let titledeed = cluster.titledeed(json!({"mode": "audit", "scan": {"interval": "1s"}}));
    let (chosen, mut tally) = (chosen_seeds(), Tally::default());
    for seed in chosen.clone().unwrap_or(vec![1, 2, 3]) {
        let mut story = Story::new(&cluster, seed, false);
        for _ in 0..2 {
            (0..3).for_each(|_| story.stumble_on());
            println!("seed {seed}:\n{}", std::mem::take(&mut story.log).join("\n"));
            for release in &story.releases {
                let records: Vec<_> = cluster.records_of(release).iter().map(release_in).collect();
                let Some(newest) = records.last().filter(|it| it["info"]["status"] != "uninstalled") else {
                    continue;
                };
                let deployed =
                    records.iter().rfind(|it| it["info"]["status"] == "deployed").unwrap_or(newest);
                let (namespace, name) = release.split_once('/').unwrap();
                let helm = if newest["apply_method"] == "ssa" { Helm::V4 } else { Helm::V3 };
                Witness { story: &story, helm, namespace, name }.compare(deployed, &titledeed, &mut tally);
            }
        }
        story.world.clear();
    }
    println!("in all: {tally}");
    for event in ["field-conflict", "former-owner-deletes", "explain: deletes", "explain: fails"]
        .iter()
        .filter(|_| chosen.is_none())
    {
        assert!(tally.has(event), "the usual seeds no longer include this, so choose others: {event}");
    }
}
