//! What each tool destroys, as tables. No program runs.

use serde_json::{Value, json};

use super::{losses::Harm, *};
use crate::model::{
    deployer::Deployer,
    gitops::Tool,
    manifest::{Hook, ManifestObject, Section},
    names,
    object::Kind,
    policy::Policies,
};
use crate::testing::{Marking, entry};

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "shop", "name": name}, "spec": spec})
}

pub fn with(object: &Value, spec: Value) -> Value {
    let mut object = object.clone();
    json_patch::merge(&mut object, &json!({"spec": spec}));
    object
}

pub fn claim(name: &str) -> Value {
    object("v1", "PersistentVolumeClaim", name, json!({"storageClassName": "slow"}))
}

pub fn kustomization(name: &str) -> Value {
    object("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name, json!({"prune": true}))
}

pub fn release(name: &str) -> Value {
    object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, json!({}))
}

fn application(name: &str) -> Value {
    let mut application = object(
        "argoproj.io/v1alpha1",
        "Application",
        name,
        json!({"syncPolicy": {"automated": {"prune": true}}}),
    );
    application["metadata"]["finalizers"] = json!(["resources-finalizer.argocd.argoproj.io"]);
    application
}

fn resource_set(name: &str) -> Value {
    object("fluxcd.controlplane.io/v1", "ResourceSet", name, json!({}))
}

fn stateful_set(name: &str, retention: Value) -> Value {
    let templates = json!([{"metadata": {"name": "data"}}]);
    let spec = json!({"replicas": 3, "volumeClaimTemplates": templates, "persistentVolumeClaimRetentionPolicy": retention});
    object("apps/v1", "StatefulSet", name, spec)
}

fn settings() -> Value {
    object("v1", "ConfigMap", "settings", Value::Null)
}

/// Each deployer with its objects. A deployer that no other lists is among the first manifests.
pub type Layout<'a> = &'a [(&'a Value, &'a [&'a Value])];

pub fn deployers(layout: Layout) -> Deployers {
    let manifest = |value: &Value| {
        let mut objects = Vec::new();
        entry(value).flatten(&mut objects).unwrap();
        let section = if Hook::is_declared_in(value) { Section::Hooks } else { Section::Templates };
        let key = |object: &crate::model::document::Document| {
            object.key("", |kind| Some(kind.kind != "PersistentVolume"))
        };
        objects.into_iter().map(move |object| ManifestObject::whole(key(&object), object, section))
    };
    let deployed = |definition: Option<&Value>, objects: &[&Value]| {
        let own = definition.and_then(|definition| manifest(definition).next());
        let key = own.as_ref().map_or(Kind::new("", "").key("", ""), |own| own.key.clone());
        let mut deployed = Deployed::new(DeployerRef {
            settings: definition
                .map_or(Deployer::Outside(Tool::Kustomization), |it| Deployer::read(&key, it).unwrap()),
            name: own.as_ref().map_or("cluster".into(), |own| own.key.to_string()),
            definition: own,
            destination: String::new(),
            id: (String::new(), key),
        });
        objects.iter().flat_map(|object| manifest(object)).for_each(|object| deployed.add(object));
        // Every object is an input, as it would be in a file.
        deployed.digest = json!(objects)
            .to_string()
            .bytes()
            .fold(0, |sum: u64, byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
        (deployed.deployer.id.clone(), deployed)
    };
    let is_listed = |definition: &Value| layout.iter().any(|(_, objects)| objects.contains(&definition));
    let first: Vec<_> =
        layout.iter().map(|(definition, _)| *definition).filter(|it| !is_listed(it)).collect();
    layout
        .iter()
        .map(|(definition, objects)| deployed(Some(definition), objects))
        .chain([deployed(None, &first)])
        .collect()
}

/// One line for each loss, refusal and doubt.
fn play_under(policies: &Policies, before: Layout, after: Layout) -> Vec<String> {
    let outcome = simulate(&FilesOnly(policies), &Transition::between(&deployers(before), &deployers(after)));
    let loss = |loss: &Loss| {
        let harm = match &loss.harm {
            Harm::ScaledDown(claims) | Harm::Stranded(claims) => {
                let sort = if matches!(loss.harm, Harm::Stranded(_)) { "Stranded" } else { "ScaledDown" };
                format!("{sort} {}", Vec::from_iter(claims.iter().map(|claim| claim.name())).join(" "))
            }
            Harm::InUse(reader) => format!("InUse {}", reader.name()),
            harm => format!("{harm:?}"),
        };
        format!("{}: {} {harm}", <&str>::from(&loss.origin.edit), loss.object.key.name())
    };
    let refusals = outcome
        .refusals
        .iter()
        .map(|it| format!("refused: {} {}", it.object.key.name(), it.fields.join(" ")));
    let doubts = outcome
        .unknowns
        .iter()
        .map(|it| format!("unknown: {}", format!("{:?}", it.doubt).split('(').next().unwrap()));
    outcome.losses.iter().map(loss).chain(refusals).chain(doubts).collect()
}

fn play(before: Layout, after: Layout) -> Vec<String> {
    play_under(&Policies::default(), before, after)
}

/// One deployer, whose one object `old` becomes `new`.
fn change(deployer: &Value, old: &Value, new: Option<&Value>) -> Vec<String> {
    let settings = settings();
    let after: Vec<_> = [&settings].into_iter().chain(new).collect();
    play(&[(deployer, &[&settings, old])], &[(deployer, &after)])
}

#[test]
fn each_tool_heeds_only_its_own_marks() {
    let data = claim("data");
    let tools = [release("db"), kustomization("db"), application("db"), resource_set("db")];
    // For each tool: whether the claim is lost when it is dropped (d), and when the deployer is removed (r).
    for (name, value, expected) in [
        ("unrelated", "", ["dr", "dr", "dr", "dr"]),
        (names::RESOURCE_POLICY, "keep", ["", "dr", "d", "dr"]),
        (names::RESOURCE_POLICY, "Keep", ["d", "dr", "dr", "dr"]),
        (names::FLUX_PRUNE, "disabled", ["dr", "", "dr", "dr"]),
        // The live object never gets this mark.
        (names::FLUX_RECONCILE, "disabled", ["dr", "dr", "dr", "dr"]),
        (names::ARGO_SYNC_OPTIONS, "Prune=false", ["dr", "dr", "r", "dr"]),
        (names::ARGO_SYNC_OPTIONS, "Delete=false", ["dr", "dr", "d", "dr"]),
        (names::RESOURCE_SET_PRUNE, "disabled", ["dr", "dr", "dr", ""]),
        ("argocd.argoproj.io/hook", "Skip", ["dr", "dr", "dr", "dr"]),
        ("argocd.argoproj.io/hook", "PreSync", ["dr", "dr", "r", "dr"]),
    ] {
        let marked = data.annotate(name, value);
        let found = tools.each_ref().map(|tool| {
            let is_dropped = change(tool, &marked, None) == ["Update: data Deleted(Yes)"];
            let is_removed = play(&[(tool, &[&marked])], &[]) == ["Remove: data Deleted(Yes)"];
            format!("{}{}", if is_dropped { "d" } else { "" }, if is_removed { "r" } else { "" })
        });
        assert_eq!(found, expected, "{name}: {value}");
    }
}

#[test]
fn an_uninstall_does_not_look_for_keep_inside_a_list() {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [claim("data").annotate(names::RESOURCE_POLICY, "keep")]});
    assert_eq!(play(&[(&release("db"), &[&list])], &[]), ["Remove: data Deleted(Yes)"]);
    assert_eq!(change(&release("db"), &list, None), [""; 0]);
    assert_eq!(play(&[(&release("db"), &[&list.annotate(names::RESOURCE_POLICY, "keep")])], &[]), [""; 0]);
}

#[test]
fn an_object_that_stays_can_lose_its_data() {
    let flux = kustomization("db");
    let helm = release("db");
    let argo = application("db");
    let forcing = with(&flux, json!({"force": true}));
    let data = claim("data");
    let fast = with(&data, json!({"storageClassName": "fast"}));
    let option = |object: &Value, options| object.annotate(names::ARGO_SYNC_OPTIONS, options);
    let hook = |events| data.annotate("helm.sh/hook", events);
    let scaling = stateful_set("db", json!({"whenScaled": "Delete"}));
    let plain_set = stateful_set("db", json!({}));
    let database = object("postgresql.cnpg.io/v1", "Database", "db", json!({}));
    let cluster = object("postgresql.cnpg.io/v1", "Cluster", "db", json!({"instances": 1}));
    let created_once = data.annotate(names::FLUX_SSA, "IfNotPresent");
    let lost = |edit: &str| format!("{edit}: data Deleted(Yes)");
    let refused = "refused: data spec.storageClassName".to_owned();
    for (deployer, old, new, expected) in [
        (&flux, &data, fast.clone(), refused.clone()),
        (&helm, &data, fast.clone(), refused.clone()),
        (&argo, &data, option(&fast, "Replace=true"), refused),
        (&flux, &data, with(&data, json!({"storageClassName": "${CLASS}"})), String::new()),
        (
            &forcing,
            &data,
            with(&data, json!({"storageClassName": "${CLASS}"})),
            "unknown: VariableEdit".into(),
        ),
        (&forcing, &data, fast.clone(), lost("Force")),
        (&forcing, &data, data.label("a", "b"), String::new()),
        (&forcing, &created_once, with(&created_once, json!({"storageClassName": "fast"})), String::new()),
        (&flux, &data.annotate(names::FLUX_FORCE, "enabled"), fast.clone(), lost("Force")),
        (
            &resource_set("db").annotate(names::RESOURCE_SET_FORCE, "enabled"),
            &data,
            fast.clone(),
            lost("Force"),
        ),
        (&forcing, &cluster, with(&cluster, json!({"instances": 2})), "unknown: ForcedCustomResource".into()),
        (&argo, &data, option(&data, "Force=true,Replace=true"), lost("Force")),
        (&argo, &data, option(&fast, "Force=true"), lost("Force")),
        (&argo, &data, option(&data, "Force=true"), String::new()),
        (&argo, &data, data.annotate("argocd.argoproj.io/hook", "PreSync"), lost("Hooks")),
        (&argo, &data, hook("test"), lost("Update")),
        (&argo, &hook("test"), hook("test").label("a", "b"), String::new()),
        (&helm, &hook("pre-install"), hook("pre-install,pre-upgrade"), lost("Hooks")),
        (&helm, &hook("pre-install"), hook("pre-install").label("a", "b"), String::new()),
        (
            &helm,
            &hook("pre-upgrade").annotate("helm.sh/hook-delete-policy", "hook-succeeded"),
            hook("pre-upgrade"),
            String::new(),
        ),
        (
            &flux,
            &scaling,
            with(&scaling, json!({"replicas": 1})),
            "Update: db ScaledDown data-db-1 data-db-2".into(),
        ),
        (
            &flux,
            &scaling,
            with(&scaling, json!({"replicas": null})),
            "Update: db ScaledDown data-db-1 data-db-2".into(),
        ),
        (
            &flux,
            &scaling,
            with(&scaling, json!({"ordinals": {"start": 1}})),
            "Update: db ScaledDown data-db-0".into(),
        ),
        (&flux, &scaling, with(&scaling, json!({"replicas": 4})), String::new()),
        (&flux, &plain_set, with(&plain_set, json!({"replicas": 0})), String::new()),
        (&flux, &plain_set, stateful_set("store", json!({})), "Update: db Stranded data-db-0".into()),
        (
            &flux,
            &database,
            with(&database, json!({"ensure": "absent"})),
            "Update: db Edited(\"/spec/ensure\")".into(),
        ),
        (
            &flux,
            &created_once,
            created_once.annotate(names::FLUX_PRUNE, "disabled"),
            format!("Update: data MarkSkipped({:?})", names::FLUX_SSA),
        ),
    ] {
        assert_eq!(change(deployer, old, Some(&new)).join("; "), expected, "{old} to {new} under {deployer}");
    }
}

#[test]
fn what_counts_as_data() {
    let flux = kustomization("db");
    let thing = object("example.com/v1", "Thing", "thing", json!({}));
    let cluster = object("postgresql.cnpg.io/v1", "Cluster", "db", json!({}));
    assert_eq!(change(&flux, &cluster, None), ["Update: db Deleted(Yes)"]);
    assert_eq!(change(&flux, &thing, None), ["Update: thing Deleted(Maybe)"]);
    for (policy, expected) in [("Retain", vec![]), ("Delete", vec!["Update: data Deleted(Yes)"])] {
        let mut volume =
            object("v1", "PersistentVolume", "disk", json!({"persistentVolumeReclaimPolicy": policy}));
        volume["metadata"]["namespace"].take();
        let bound = with(&claim("data"), json!({"volumeName": "disk"}));
        assert_eq!(play(&[(&flux, &[&volume, &bound])], &[(&flux, &[&volume])]), expected);
    }
    let kinds = json!({"dataKinds": [
        {"group": "example.com", "kind": "Thing", "holdsData": true},
        {"group": "postgresql.cnpg.io", "kind": "Cluster", "holdsData": false},
    ]});
    let policies = Policies::merge([("p", &serde_json::from_value(kinds).unwrap())]);
    assert_eq!(
        play_under(&policies, &[(&flux, &[&thing, &cluster])], &[(&flux, &[])]),
        ["Update: thing Deleted(Yes)"]
    );
}

#[test]
fn a_secret_is_missed_unless_something_makes_it_again() {
    let flux = kustomization("secrets");
    let other = kustomization("web");
    let secret = object("v1", "Secret", "password", Value::Null);
    let pod = |reference: Value| {
        object("v1", "Pod", "web", json!({"containers": [{"envFrom": [{"secretRef": reference}]}]}))
    };
    let needy = pod(json!({"name": "password"}));
    let values = with(&release("web"), json!({"valuesFrom": [{"kind": "Secret", "name": "password"}]}));
    let external =
        object("external-secrets.io/v1", "ExternalSecret", "vault", json!({"target": {"name": "password"}}));
    for (reader, instead, expected) in [
        (&needy, &settings(), "Update: password InUse web"),
        (&values, &settings(), "Update: password InUse web"),
        (&needy, &external, ""),
        (&pod(json!({"name": "password", "optional": true})), &settings(), ""),
    ] {
        let found =
            play(&[(&flux, &[&secret]), (&other, &[reader])], &[(&flux, &[instead]), (&other, &[reader])]);
        assert_eq!(found.concat(), expected, "{reader}");
    }
}

#[test]
fn an_edit_of_the_deployer_alone_can_delete() {
    let owning = stateful_set("db", json!({"whenDeleted": "Delete"}));
    let db = release("db");
    let remediating = |remediation: Value| with(&db, json!({"upgrade": {"remediation": remediation}}));
    let orphaning = with(&db, json!({"uninstall": {"deletionPropagation": "orphan"}}));
    let manual = with(&application("db"), json!({"syncPolicy": null}));
    let unpruned = with(&kustomization("db"), json!({"prune": false}));
    for (old, new, expected) in [
        (
            &db,
            with(&db, json!({"releaseName": "store"})),
            "Retarget: db Deleted(Yes); Retarget: db Reinstalled",
        ),
        (&db, with(&db, json!({"releaseName": "db"})), ""),
        (&orphaning, with(&orphaning, json!({"releaseName": "store"})), "Retarget: db Reinstalled"),
        (&db, with(&db, json!({"releaseName": "${NAME}"})), "unknown: VariableEdit"),
        (&db, remediating(json!({"strategy": "uninstall", "retries": 3})), "Remediation: db Deleted(Yes)"),
        (&db, remediating(json!({"strategy": "uninstall"})), ""),
        (&db, remediating(json!({"retries": 3})), ""),
        (&manual, application("db"), "unknown: PruningStarts"),
        // Flux forgets what it has dropped, whether or not it prunes.
        (&unpruned, kustomization("db"), ""),
    ] {
        assert_eq!(play(&[(old, &[&owning])], &[(&new, &[&owning])]).join("; "), expected, "{new}");
    }
}

#[test]
fn all_that_a_renamed_parent_deletes_has_one_origin() {
    let a = kustomization("a");
    let b = release("b");
    let first = claim("first");
    let second = claim("second");
    let under = |parent: &Value| deployers(&[(parent, &[&a, &b]), (&a, &[&first]), (&b, &[&second])]);
    let after = under(&kustomization("new"));
    let losses = |parent: &Value| {
        simulate(&FilesOnly(&Policies::default()), &Transition::between(&under(parent), &after)).losses
    };
    let found = losses(&kustomization("old"));
    assert_eq!(Vec::from_iter(found.iter().map(|loss| loss.object.key.name())), ["second", "b", "first"]);
    assert!(
        found
            .iter()
            .all(|loss| std::sync::Arc::ptr_eq(&loss.origin, &found[0].origin) && loss.chain.len() == 2)
    );
    assert!(losses(&with(&kustomization("old"), json!({"deletionPolicy": "Orphan"}))).is_empty());
}

#[test]
fn a_root_that_applies_its_own_file_prunes_itself() {
    let root = kustomization("root");
    let renamed = kustomization("renamed");
    let apps = kustomization("apps");
    let data = claim("data");
    let after: Layout = &[(&renamed, &[&renamed, &apps]), (&apps, &[&data])];
    let from =
        |root: &Value, after: Layout| play(&[(root, &[root, &apps]), (&apps, &[&data])], after).concat();
    assert_eq!(from(&root, after), "Remove: data Deleted(Yes)");
    assert_eq!(from(&root, &[(&apps, &[&data])]), "Remove: data Deleted(Yes)");
    assert_eq!(from(&with(&root, json!({"deletionPolicy": "Orphan"})), after), "");
    assert_eq!(from(&with(&root, json!({"prune": false})), after), "");
    assert_eq!(from(&root, &[]), "", "a cluster's whole folder is removed");
}

#[test]
fn a_removal_deletes_what_the_deployer_lists_unless_a_mark_or_setting_spares_it() {
    let volume = claim("data");
    let kept = volume.annotate(names::RESOURCE_POLICY, "keep");
    for (deployer, object, loses) in [
        (release("db"), &volume, true),
        (release("db"), &kept, false),
        (with(&release("db"), json!({"suspend": true})), &volume, false),
        (kustomization("db"), &kept, true),
        (with(&kustomization("db"), json!({"prune": false})), &volume, false),
        (application("db"), &volume, true),
        (application("db"), &kept, false),
    ] {
        let all = deployers(&[(&deployer, &[object])]);
        let deployed = all.values().find(|deployed| deployed.deployer.definition.is_some()).unwrap();
        let outcome = simulate(&FilesOnly(&Policies::default()), &[Transition::Removal(deployed)]);
        let lost: Vec<_> = outcome.losses.iter().map(|loss| loss.object.key.name()).collect();
        assert_eq!(lost, Vec::from_iter(loses.then_some("data")), "{deployer} with {object}");
    }
}
