//! Cases that the differential test cannot play, or seldom does.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::{
    model::{
        cache::{Index, View},
        data::Data,
        helm::Status,
        kinds::Resource,
        manifest::{Hook, ManifestObject, Section},
        object::{Live, ReleaseId},
    },
    simulate::{LiveObjects, Setup, World, losses::Harm},
    testing::*,
};

const UPGRADE: Operation = Operation::Upgrade { or_install: true };

fn shipped(object: &Value) -> ManifestObject {
    let section = if Hook::is_declared_in(object) { Section::Hooks } else { Section::Templates };
    ManifestObject::whole(key(object), entry(object), section).at(None)
}

/// Each step and failure of release ui/web, whose newest revision has `status` and lists `listed`.
fn play(
    operation: Operation,
    program: Program,
    stored: Option<(Status, &Value)>,
    next: &[&Value],
    live: &Value,
) -> String {
    let scene = stored.map(|(status, listed)| Scene::new(status, &[listed], &[live]));
    let deploy = Deploy {
        next: next.iter().copied().map(shipped).collect(),
        ..Deploy::new(
            &ReleaseId::new("ui", "web"),
            operation,
            HelmOptions::new(program),
            scene.map(|it| it.stored),
        )
    };
    summary(&Scene::new(Status::Deployed, &[], &[live]).forecast(&deploy))
}

fn summary(forecast: &Forecast) -> String {
    let causes = forecast.failures.iter().map(|failure| format!("{:?}", failure.cause));
    forecast.steps.values().map(|action| format!("{action:?}")).chain(causes).collect::<Vec<_>>().join(", ")
}

#[test]
fn only_a_helm_that_checks_spares_anothers_object_on_uninstall() {
    let object = config_map("ui", "a");
    let uninstall = Operation::Uninstall { ignore_missing: false };
    let after = |program, owner| {
        play(uninstall, program, Some((Status::Deployed, &object)), &[], &object.owned_by(owner))
    };
    assert_eq!(after(Program::HELM_4, "ui/other"), "Delete");
    assert_eq!(after(Program::helm((4, 3, 0)).unwrap(), "ui/other"), "Keep");
    assert_eq!(after(Program::helm((4, 3, 0)).unwrap(), "ui/web"), "Delete");
}

#[test]
fn flux_takes_forces_and_unlocks_what_stops_helm() {
    let mut chart = config_map("ui", "a");
    let mut live = config_map("ui", "a");
    (chart["data"], live["data"]) = (json!({"key": "chart"}), json!({"key": "edited"}));
    live["metadata"]["managedFields"] =
        json!([{"manager": "kubectl", "fieldsV1": {"f:data": {"f:key": {}}}}]);
    let after = |program| {
        play(UPGRADE, program, Some((Status::PendingUpgrade, &config_map("ui", "b"))), &[&chart], &live)
    };
    assert_eq!(after(Program::FLUX), "Take");
    assert_eq!(after(Program::HELM_3), "Take, Busy, NotOwned");
    assert_eq!(
        after(Program::HELM_4),
        r#"Take, Busy, NotOwned, Conflicts([Conflict { manager: "kubectl", fields: ["data.key"] }])"#
    );
}

#[test]
fn a_stored_kind_that_is_not_served_stops_even_an_upgrade_that_replaces_it() {
    let object = config_map("ui", "a");
    let mut old = config_map("ui", "a");
    old["apiVersion"] = "v0".into();
    let after = play(
        UPGRADE,
        Program::HELM_3,
        Some((Status::Deployed, &old)),
        &[&object],
        &object.owned_by("ui/web"),
    );
    assert_eq!(after, r#"Update, StoredKindNotServed { api_version: "v0", successor: Some("v1") }"#);
}

#[test]
fn a_hook_deletes_what_has_its_name_unless_its_policy_says_otherwise() {
    let object = config_map("ui", "a");
    let hook = object.annotate("helm.sh/hook", "pre-install");
    let lasting = hook.annotate("helm.sh/hook-delete-policy", "hook-failed");
    assert_eq!(play(UPGRADE, Program::HELM_3, None, &[&hook], &object), "Replace");
    assert_eq!(play(UPGRADE, Program::HELM_3, None, &[&lasting], &object), "AlreadyExists");
    assert_eq!(play(UPGRADE, Program::HELM_4, None, &[&lasting], &object), "Update");
    assert_eq!(
        play(UPGRADE, Program::HELM_4, None, &[&object.annotate("helm.sh/hook", "test")], &object),
        ""
    );
}

/// Release ui/web and the objects that exist.
struct Scene {
    release: ReleaseId,
    stored: StoredRelease,
    live: LiveObjects,
}

impl Scene {
    /// Its one revision has `status` and lists `listed`.
    fn new(status: Status, listed: &[&Value], live: &[&Value]) -> Self {
        let newest = revision(status, listed);
        let deployed = (status == Status::Deployed).then(|| newest.clone());
        Self {
            release: ReleaseId::new("ui", "web"),
            stored: StoredRelease { newest, deployed, last_by_name: status },
            live: live.iter().map(|object| (key(object), Some(as_live(object)))).collect(),
        }
    }

    fn deploy(&self, operation: Operation, options: HelmOptions, next: &[ManifestObject]) -> Deploy {
        Deploy {
            next: next.into(),
            ..Deploy::new(&self.release, operation, options, Some(self.stored.clone()))
        }
    }

    fn after(&self, operation: Operation, options: HelmOptions, next: &[ManifestObject]) -> Forecast {
        self.forecast(&self.deploy(operation, options, next))
    }

    /// The cluster serves each of its kinds at v1 and v2.
    fn forecast(&self, deploy: &Deploy) -> Forecast {
        let index = Index::new(settings(&[]));
        let mut setup = Setup::default();
        for kind in deploy.keys().iter().chain(self.live.keys()).map(ObjectKey::kind) {
            let resource = Resource {
                plural: format!("{}s", kind.kind.to_lowercase()),
                kind: kind.clone(),
                version: "v1".into(),
                versions: vec!["v1".into(), "v2".into()],
                namespaced: true,
                aliases: Vec::new(),
                verbs: Vec::new(),
            };
            Arc::get_mut(&mut setup.discovery).unwrap().resources.insert(kind, resource.into());
        }
        deploy.forecast(&World { view: View::of_snapshot(&index), live: &self.live, setup: &setup })
    }
}

fn revision(status: Status, listed: &[&Value]) -> Arc<StoredRevision> {
    let objects = listed.iter().copied().map(shipped).collect();
    Arc::new(StoredRevision { number: 1, status, started_at: 0, server_side: true, objects })
}

fn as_live(object: &Value) -> Live {
    Live::new(key(object), object.to_string().into()).unwrap()
}

#[test]
fn a_kept_history_stops_or_redirects_the_next_operation() {
    use Status::{Deployed, Superseded, Uninstalled};
    let object = config_map("ui", "a");
    let helm = HelmOptions::new(Program::HELM_3);
    let upgrade = Operation::Upgrade { or_install: false };
    let uninstall = Operation::Uninstall { ignore_missing: true };
    for (operation, options, newest, last_by_name, has_older_deployed, expected) in [
        (uninstall, helm, Uninstalled, Uninstalled, false, ""),
        (
            uninstall,
            HelmOptions { keeps_history: true, ..helm },
            Uninstalled,
            Uninstalled,
            false,
            "NotInstalled",
        ),
        (upgrade, helm, Uninstalled, Uninstalled, false, "NotInstalled"),
        (upgrade, helm, Uninstalled, Uninstalled, true, "Delete"),
        (UPGRADE, helm, Uninstalled, Uninstalled, true, ""),
        (UPGRADE, helm, Uninstalled, Superseded, false, "NotInstalled"),
        (UPGRADE, helm, Uninstalled, Superseded, true, "Delete"),
        (UPGRADE, helm, Deployed, Uninstalled, false, "NameInUse"),
        (UPGRADE, HelmOptions::new(Program::FLUX), Uninstalled, Superseded, false, ""),
    ] {
        let mut scene = Scene::new(newest, &[], &[&object]);
        scene.stored.last_by_name = last_by_name;
        if has_older_deployed {
            scene.stored.deployed = Some(revision(Deployed, &[&object]));
        }
        let after = summary(&scene.after(operation, options, &[]));
        assert_eq!(after, expected, "{operation:?} after {newest:?}, {last_by_name:?}, {has_older_deployed}");
    }
}

#[test]
fn what_stays_in_the_chart_still_goes_with_its_crd_or_namespace() {
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {"group": "example.com", "names": {"kind": "Widget"}},
    });
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "jobs"}});
    for (dropped, stays, expected) in [
        (&crd, &widget, Action::Delete),
        (&crd.annotate("helm.sh/resource-policy", "keep"), &widget, Action::Update),
        (&namespace, &config_map("jobs", "a"), Action::Delete),
        (&namespace, &config_map("ui", "a"), Action::Update),
    ] {
        let scene = Scene::new(Status::Deployed, &[dropped, stays], &[dropped, &stays.owned_by("ui/web")]);
        let after = scene.after(UPGRADE, HelmOptions::new(Program::HELM_4), &[shipped(stays)]);
        assert_eq!(after.steps[&key(stays)], expected, "{stays} without {dropped}");
    }
}

#[test]
fn a_hook_meets_the_live_object_unless_it_deletes_that_first() {
    let object = config_map("ui", "a");
    let uninstall = Operation::Uninstall { ignore_missing: false };
    for (operation, event, policy, expected) in [
        (UPGRADE, "pre-upgrade", "before-hook-creation", &[false][..]),
        (UPGRADE, "pre-upgrade", "hook-succeeded", &[true]),
        (UPGRADE, "pre-upgrade,post-upgrade", "hook-succeeded", &[false, true]),
        (UPGRADE, "pre-install", "hook-succeeded", &[]),
        (uninstall, "pre-delete", "hook-failed", &[true]),
    ] {
        let hook = object.annotate("helm.sh/hook", event).annotate("helm.sh/hook-delete-policy", policy);
        let scene = Scene::new(Status::Deployed, &[&hook], &[&object]);
        let next: Vec<_> = (operation == UPGRADE).then(|| shipped(&hook)).into_iter().collect();
        let after = scene.after(operation, HelmOptions::new(Program::HELM_4), &next);
        let meets: Vec<_> = after.writes.iter().map(|write| write.meets_live).collect();
        assert_eq!(meets, expected, "{event} with {policy}");
    }
}

#[test]
fn a_patch_on_the_client_removes_what_helm_compares_with_and_the_chart_lacks() {
    let with = |name: &str| {
        let mut object = config_map("ui", "a");
        object["data"] = json!({name: "set"});
        object
    };
    let deployed = with("deployed");
    let failed = with("failed");
    let live = with("live");
    let chart = with("chart");
    let rollback = Operation::Rollback { server_side: false };
    let hook = failed.annotate("helm.sh/hook", "test");
    for (operation, newest, expected) in [
        (UPGRADE, &failed, json!({"chart": "set", "deployed": null})),
        (rollback, &failed, json!({"chart": "set", "failed": null})),
        (rollback, &hook, json!({"chart": "set", "live": null})),
        (Operation::Install { replace: true }, &failed, json!({"chart": "set"})),
    ] {
        let mut scene = Scene::new(Status::Failed, &[newest], &[&live]);
        scene.stored.deployed = Some(revision(Status::Deployed, &[&deployed]));
        let deploy = scene.deploy(operation, HelmOptions::new(Program::HELM_4), &[]);
        let sent = ClientPatch::new(&deploy, &shipped(&chart), &as_live(&live), chart.clone());
        assert_eq!(sent.body["data"], expected, "{operation:?}");
    }
}

#[test]
fn an_apply_removes_the_fields_that_helm_alone_holds_once_others_are_freed() {
    let mut chart = config_map("ui", "a");
    chart["data"] = json!({"stays": "set"});
    let holds = |manager: &str, operation: &str| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:data": {"f:stays": {}, "f:old": {}}}});
    let removed = || Some(json!({"stays": "set", "old": null}));
    for (managers, free, expected) in [
        (json!([holds("helm", "Update")]), DropManagers::None, removed()),
        (json!([holds("helm", "Update"), holds("kubectl", "Apply")]), DropManagers::None, None),
        (json!([holds("helm", "Apply")]), DropManagers::None, None),
        (json!([holds("helm", "Update")]), DropManagers::AllButHelm, None),
        (json!([holds("helm", "Apply"), holds("kubectl", "Apply")]), DropManagers::AllButHelm, removed()),
    ] {
        let mut live = chart.clone();
        live["metadata"]["managedFields"] = managers.clone();
        let sent = patch::with_removals(&as_live(&live), &chart, free, true);
        assert_eq!(sent.map(|patch| patch["data"].clone()), expected, "{managers}");
    }
}

#[test]
fn helm_4_refuses_to_force_conflicts_on_the_client_once_it_uses_the_flag() {
    let object = config_map("ui", "a").owned_by("ui/web");
    let install = Operation::Install { replace: true };
    for (operation, program, server_side, live, fails) in [
        (UPGRADE, Program::HELM_4, Some(false), &[][..], true),
        (UPGRADE, Program::HELM_4, None, &[], false),
        (UPGRADE, Program::FLUX, Some(false), &[], false),
        (Operation::Rollback { server_side: false }, Program::HELM_4, None, &[], true),
        (install, Program::HELM_4, Some(false), &[], false),
        (install, Program::HELM_4, Some(false), &[&object], true),
    ] {
        let scene = Scene::new(Status::Failed, &[], live);
        let options = HelmOptions { force_conflicts: true, server_side, ..HelmOptions::new(program) };
        let after = summary(&scene.after(operation, options, &[shipped(&object)]));
        assert_eq!(
            after.contains("refuses --force-conflicts"),
            fails,
            "{operation:?} by {program:?}: {after}"
        );
    }
}

fn service(ports: &[u16]) -> Value {
    let ports: Vec<_> = ports.iter().map(|port| json!({"port": port})).collect();
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"namespace": "ui", "name": "a"}, "spec": {"ports": ports}})
}

#[test]
fn a_patch_on_the_client_removes_only_the_ports_that_the_last_revision_had() {
    let chart = service(&[81]);
    let live = service(&[80]);
    for (listed, expected, is_exact) in [
        (&[80][..], json!([{"port": 81}, {"port": 80, "$patch": "delete"}]), true),
        (&[81], json!([{"port": 81}]), true),
        (&[53, 53], json!([{"port": 81}, {"$patch": "replace"}]), false),
    ] {
        let scene = Scene::new(Status::Deployed, &[&service(listed)], &[&live]);
        let deploy = scene.deploy(UPGRADE, HelmOptions::new(Program::HELM_3), &[]);
        let sent = ClientPatch::new(&deploy, &shipped(&chart), &as_live(&live), chart.clone());
        assert_eq!((&sent.body["spec"]["ports"], sent.is_exact), (&expected, is_exact), "{listed:?}");
    }
}

#[test]
fn a_first_apply_removes_a_list_item_unless_another_writer_holds_the_item_itself() {
    let holds = |manager: &str, fields: Value| {
        let ports = json!({r#"k:{"port":80,"protocol":"TCP"}"#: fields});
        json!({"manager": manager, "operation": "Update", "fieldsV1": {"f:spec": {"f:ports": ports}}})
    };
    let removed = json!([{"port": 81}, {"port": 80, "$patch": "delete"}]);
    for (others_fields, expected) in [(json!({"f:targetPort": {}}), Some(removed)), (json!({".": {}}), None)]
    {
        let mut live = service(&[80]);
        live["metadata"]["managedFields"] =
            json!([holds("helm", json!({".": {}})), holds("kubectl", others_fields)]);
        let sent = patch::with_removals(&as_live(&live), &service(&[81]), DropManagers::None, true);
        assert_eq!(sent.map(|patch| patch["spec"]["ports"].clone()), expected);
    }
}

#[test]
fn each_version_of_helm_4_has_its_own_faults() {
    let object = config_map("ui", "a");
    let mut newer = config_map("ui", "a");
    newer["apiVersion"] = "v2".into();
    for (version, new_api_version, rollback) in [
        ((4, 0, 4), "Delete", "Adopt, AlreadyExists"),
        ((4, 0, 5), "Delete", "Adopt"),
        ((4, 1, 0), "Delete", "Adopt, AlreadyExists"),
        ((4, 1, 1), "Update", "Adopt, AlreadyExists"),
        ((4, 2, 0), "Update", "Adopt"),
    ] {
        let after = |operation, listed, next| {
            play(
                operation,
                Program::helm(version).unwrap(),
                Some((Status::Deployed, listed)),
                &[next],
                &object.owned_by("ui/web"),
            )
        };
        assert_eq!(after(UPGRADE, &object, &newer), new_api_version, "{version:?}");
        assert_eq!(
            after(Operation::Rollback { server_side: true }, &config_map("ui", "b"), &object),
            rollback,
            "{version:?}"
        );
    }
    assert_eq!([(3, 16, 4), (5, 0, 0)].map(Program::helm), [None; 2]);
}

#[test]
fn a_command_is_judged_for_what_it_deletes_and_for_what_it_updates() {
    use crate::simulate::tests::{claim, object, with};
    let volume = claim("data");
    let secret = object("v1", "Secret", "password", Value::Null);
    let unread = object("v1", "ConfigMap", "unread", Value::Null);
    let set = object(
        "apps/v1",
        "StatefulSet",
        "db",
        json!({
            "replicas": 2,
            "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
            "template": {"spec": {"volumes": [{"secret": {"secretName": "password"}}]}},
        }),
    );
    let listed = [&volume, &secret, &unread, &set];
    let live = listed.map(|object| object.owned_by("ui/web"));
    let scene = Scene::new(Status::Deployed, &listed, &live.each_ref());

    let next = [shipped(&with(&set, json!({"replicas": 1})))];
    let forecast = scene.after(UPGRADE, HelmOptions::new(Program::HELM_3), &next);
    assert_eq!(
        forecast.harmful_deletions,
        [(key(&volume), Harm::Deleted(Data::Yes)), (key(&secret), Harm::InUse(key(&set)))].into()
    );
    assert_eq!(forecast.harmful_updates, [(key(&set), Harm::ScaledDown(vec![key(&claim("data-db-1"))]))]);
}
