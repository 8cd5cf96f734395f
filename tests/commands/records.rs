//! The commands that write Helm's records: `move`, `disown`, `unlock` and `undo`.

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

/// Labels, annotations and field managers.
pub fn metadata(at: &Place, object: &Value) -> Value {
    let stored = at.get(object).ok();
    json!(["labels", "annotations", "managedFields"].map(|field| stored["metadata"][field].clone()))
}

pub fn releases(at: &Place, name: &str) -> Vec<Value> {
    at.records_of(&at.release(name)).iter().map(release_in).collect()
}

#[test]
fn an_uninstall_spares_what_has_left_the_release_with_no_webhook_and_no_keep() {
    with_each_helm("spared", |at| {
        let [moved, disowned, stays] =
            ["moved", "disowned", "stays"].map(|name| data(&at.ns, name, SECRET_VALUE));
        at.deploy("old", &[moved.clone(), disowned.clone(), stays.clone()]);

        at.sh("titledeed move cm/moved --to new --yes && titledeed disown cm/disowned --yes").ok();
        at.sh("helm uninstall old --wait --timeout 20s").ok();

        assert_eq!([&moved, &disowned, &stays].map(|it| at.exists(it)), [true, true, false]);
        assert_eq!(at.get(&moved).ok()["metadata"]["annotations"]["helm.sh/resource-policy"], Value::Null);
    });
}

#[test]
fn the_added_revision_keeps_everything_else_of_the_record() {
    with_each_helm("faithful", |at| {
        at.chart("chart", &[config_map("", "a"), config_map("", "b")]);
        at.sh(&format!("helm install old ./chart --set password={SECRET_VALUE} --labels team=shop")).ok();
        at.rewrite(&at.records_of(&at.release("old"))[0], |release| {
            release["future"] = json!({"big": 9007199254740993_u64})
        });

        exits(&at.sh("titledeed move cm/a --to new --yes"), 0);

        let [before, after] = &releases(at, "old")[..] else { panic!("two revisions") };
        let rest = |release: &Value| {
            merged(release.clone(), json!({"info": null, "manifest": null, "version": null}))
        };
        assert_eq!(rest(before), rest(after));
        assert_eq!(at.records_of(&at.release("old"))[1]["metadata"]["labels"]["team"], "shop");
        says(&at.sh("helm history old"), 0, &["superseded", "deployed", "titledeed"]);
        assert_eq!(parse_yaml(&at.sh("helm get manifest old").ok()), [config_map("", "b")]);
    });
}

#[test]
fn plan_foresees_that_a_rollback_takes_a_moved_object_back() {
    with_each_helm("back", |at| {
        at.deploy("old", &[config_map("", "a"), config_map("", "b")]);
        says(&at.sh("titledeed move cm/a --to new --yes"), 0, &["back to revision 1"]);

        let plan =
            serde_json::from_str::<Value>(&at.sh("titledeed plan rollback old 1 -o json").stdout).unwrap();

        assert_eq!(plan["steps"][0]["action"], "take");
        assert_eq!(plan["succeeds"], at.sh("helm rollback old 1").succeeded(), "{plan:#}");
    });
}

#[test]
fn undo_puts_back_metadata_and_records_exactly() {
    with_each_helm("undo", |at| {
        let (own, bare) = (data(&at.ns, "own", SECRET_VALUE), data(&at.ns, "bare", "old"));
        at.deploy("old", &[own.clone(), cluster_role(&at.ns)]);
        at.manager("kubectl").apply(&bare).ok();
        at.chart("next", &[own.clone(), cluster_role(&at.ns), data("", "bare", "new")]);
        let state = || {
            (
                metadata(at, &own),
                metadata(at, &bare),
                metadata(at, &cluster_role(&at.ns)),
                releases(at, "old"),
            )
        };
        let before = state();
        at.sh("titledeed plan install new ./next --take-from old --fix --yes").ok();
        assert_eq!([at.owner_of(&own), at.owner_of(&bare)], ["new"; 2]);

        exits(&at.sh("titledeed undo --yes"), 0);

        assert_eq!(state(), before);
        says(&at.sh("titledeed undo --yes"), 2, &["nothing to undo"]);
        at.sh("helm upgrade old ./chart").ok();
    });
}

#[test]
fn undo_refuses_whole_if_what_it_wrote_has_changed_or_a_release_has_moved_on() {
    let at = Place::shared(Helm::V4, "too-late");
    let objects = ["a", "b"].map(|name| config_map(&at.ns, name));
    at.deploy("old", &objects);
    at.sh("titledeed move --release old --to new --yes").ok();

    at.sh("kubectl annotate cm/b --overwrite meta.helm.sh/release-name=third").ok();
    assert_eq!(findings(&at.report("titledeed undo --yes", 1)), ["changed-since b"]);
    at.sh("titledeed adopt cm/b --release new --yes && helm install new ./chart").ok();
    says(&at.sh("titledeed undo --yes"), 1, &["has reached revision 1"]);

    assert_eq!(objects.map(|it| at.owner_of(&it)), ["new"; 2]);
}

#[test]
fn unlock_refuses_a_young_revision_and_deletes_nothing() {
    for status in ["pending-install", "pending-upgrade", "pending-rollback", "uninstalling"] {
        with_each_helm(status, |at| {
            at.deploy("web", &[config_map("", "a")]);
            let uid = at.uid(&config_map(&at.ns, "a"));
            at.strand("web", status, 60);
            exits(&at.sh("helm upgrade web ./chart"), 1);

            says(&at.sh("titledeed unlock web --yes"), 1, &["may still be running"]);
            exits(&at.sh("titledeed unlock web --older-than 30s --yes"), 0);

            says(&at.sh("titledeed undo --yes"), 2, &["cannot be undone"]);
            at.sh("helm upgrade web ./chart").ok();
            assert_eq!((at.uid(&config_map(&at.ns, "a")), releases(at, "web").len()), (uid, 2));
        });
    }
}
