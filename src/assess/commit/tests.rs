//! What `check --base` says, and how far each acceptance reaches.

use serde_json::{Value, json};

use super::*;
use crate::{
    model::{names, policy::Policies},
    simulate::{FilesOnly, tests::*},
    testing::Marking,
};

fn merge(before: Layout, after: Layout) -> Merge {
    Merge::of(&FilesOnly(&Policies::default()), &deployers(before), &deployers(after))
}

fn report(merges: Vec<(&str, Merge)>, accepted: &str) -> Report {
    let accepted: Vec<Accepted> = accepted.split_terminator(',').map(|one| one.parse().unwrap()).collect();
    conclude(
        merges.into_iter().map(|(folder, merge)| (folder.into(), merge)).collect(),
        Report::default(),
        &accepted,
    )
}

/// Each object that is still reported as lost, as `NAME` or `NAME@CLUSTER`.
fn lost(report: &Report) -> String {
    let lost = report.findings.iter().flat_map(|finding| &finding.advice.as_ref().unwrap().lost);
    let names = lost.map(|it| {
        it.cluster.iter().fold(it.object.name.clone(), |name, cluster| format!("{name}@{cluster}"))
    });
    Vec::from_iter(names).join(" ")
}

#[test]
fn an_acceptance_reaches_only_what_it_names() {
    let shop = kustomization("shop");
    let cache = claim("cache");
    let orders = claim("orders");
    let both = || merge(&[(&shop, &[&cache, &orders])], &[(&shop, &[])]);
    for (accepted, in_one_cluster, in_two) in [
        ("", "cache orders", "cache@staging orders@staging cache@prod orders@prod"),
        ("deletes-data", "", ""),
        ("not-checked", "cache orders", "cache@staging orders@staging cache@prod orders@prod"),
        (
            "deletes-data:PersistentVolumeClaim/cache",
            "orders",
            "cache@staging orders@staging cache@prod orders@prod",
        ),
        (
            "deletes-data:PersistentVolumeClaim/other/cache",
            "cache orders",
            "cache@staging orders@staging cache@prod orders@prod",
        ),
        (
            "deletes-data:PersistentVolumeClaim/shop/cache@staging",
            "cache orders",
            "orders@staging cache@prod orders@prod",
        ),
        ("deletes-data:Kustomization/shop", "", "cache@staging orders@staging cache@prod orders@prod"),
        ("deletes-data:Kustomization/shop@staging", "cache orders", "cache@prod orders@prod"),
    ] {
        assert_eq!(lost(&report(vec![("prod", both())], accepted)), in_one_cluster, "{accepted}");
        assert_eq!(
            lost(&report(vec![("staging", both()), ("prod", both())], accepted)),
            in_two,
            "{accepted}"
        );
    }

    // The deployer of that name in the other cluster loses nothing, and still makes the old form ambiguous.
    let same = merge(&[(&shop, &[&cache])], &[(&shop, &[&cache])]);
    let found = report(vec![("staging", same), ("prod", both())], "deletes-data:Kustomization/shop");
    assert_eq!(lost(&found), "cache@prod orders@prod");
    assert!(
        found.notes.iter().any(|note| note.contains("accepts nothing, as it fits 2")),
        "{:?}",
        found.notes
    );
}

#[test]
fn the_printed_trailer_accepts_its_finding_and_no_later_loss() {
    let shop = kustomization("shop");
    let cache = claim("cache");
    let orders = claim("orders");
    let dropping = |left: &[&Value]| merge(&[(&shop, &[&cache, &orders])], &[(&shop, left)]);
    let clusters = |staging, prod| {
        vec![("./clusters/staging one", dropping(staging)), ("clusters/prod", dropping(prod))]
    };
    let (all, less): (&[&Value], &[&Value]) = (&[&cache, &orders], &[&orders]);
    let first = report(clusters(less, all), "");
    let trailer = first.findings[0].advice.as_ref().unwrap().accept.strip_prefix(TRAILER).unwrap();
    assert_eq!(trailer, " deletes-data:PersistentVolumeClaim/shop/cache@clusters/staging-one");
    assert_eq!(lost(&report(clusters(less, all), trailer)), "");
    assert_eq!(lost(&report(clusters(all, less), trailer)), "cache@clusters/prod");
    assert_eq!(lost(&report(clusters(&[], all), trailer)), "orders@clusters/staging-one");
}

#[test]
fn a_deployers_annotation_counts_only_in_the_change_that_adds_it_or_removes_the_deployer() {
    let db = release("db");
    let data = claim("data");
    let accepting = db.annotate(names::ACCEPT, "deletes-data");
    let marked = data.annotate(names::ACCEPT, "orphaned, deletes-data");
    let cases: [(Layout, Layout, &str); 5] = [
        (&[(&db, &[&data])], &[(&accepting, &[])], ""),
        (&[(&accepting, &[&data])], &[], ""),
        (&[(&accepting, &[&data])], &[(&accepting, &[])], "data"),
        (&[(&accepting, &[&data])], &[(&db, &[])], "data"),
        (&[(&db, &[&marked])], &[(&db, &[])], ""),
    ];
    for (number, (before, after, expected)) in cases.into_iter().enumerate() {
        assert_eq!(lost(&report(vec![("prod", merge(before, after))], "")), expected, "case {number}");
    }
}

#[test]
fn what_is_not_checked_is_accepted_only_by_its_own_word() {
    let db = release("db");
    let data = claim("data");
    let vague = with(&db, json!({"releaseName": "${NAME}"}));
    let unchecked = |accepted| {
        report(vec![("prod", merge(&[(&db, &[&data])], &[(&vague, &[&data])]))], accepted).unchecked
    };
    assert!(
        unchecked("deletes-data")
            .first()
            .unwrap()
            .contains("`Titledeed-Accept: not-checked:HelmRelease/shop/db`")
    );
    assert!(unchecked("not-checked:HelmRelease/shop/db").is_empty());
}

#[test]
fn each_message_reads_whole() {
    let shop = kustomization("shop");
    let store = kustomization("store");
    let db = release("db");
    let team = kustomization("team");
    let data = claim("data");
    let cache = claim("cache");
    let thing = object("example.com/v1", "Thing", "thing", json!({}));
    let topic = object("kafka.strimzi.io/v1", "KafkaTopic", "orders", json!({}));
    let fast = with(&data, json!({"storageClassName": "fast"}));
    let forcing = with(&shop, json!({"force": true}));
    let paused = data.annotate(names::FLUX_RECONCILE, "disabled");
    let changes: [(Layout, Layout); 9] = [
        (&[(&shop, &[&data, &thing])], &[(&shop, &[])]),
        (&[(&shop, &[&topic])], &[(&shop, &[])]),
        (&[(&shop, &[&paused])], &[(&shop, &[])]),
        (&[(&shop, &[&data])], &[(&shop, &[&fast])]),
        (&[(&forcing, &[&data])], &[(&forcing, &[&fast])]),
        (&[(&db, &[&data])], &[(&release("store"), &[&data])]),
        (&[(&db, &[&data])], &[(&with(&db, json!({"targetNamespace": "other"})), &[&data])]),
        (&[(&db, &[])], &[(&with(&db, json!({"releaseName": "other"})), &[])]),
        (
            &[(&shop, &[&db, &team]), (&db, &[&data]), (&team, &[&cache])],
            &[(&store, &[&db, &team]), (&db, &[&data]), (&team, &[&cache])],
        ),
    ];
    let mut text = String::new();
    for (before, after) in changes {
        let findings = report(vec![("prod", merge(before, after))], "").findings;
        let [finding] = findings.as_slice() else { panic!("one cause is one finding: {findings:#?}") };
        let steps =
            finding.advice.iter().flat_map(|advice| &advice.steps).map(|step| format!("  - {step}\n"));
        text += &format!("{}: {}\n{}\n", finding.code, finding.message, String::from_iter(steps));
    }
    insta::assert_snapshot!(text);
}
