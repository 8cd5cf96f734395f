//! `--fix` for an immutable field, with the real garbage collector and the real controllers of workloads.

use serde_json::{Value, json};

use crate::{
    advice::{last_command, message},
    common::*,
    place::*,
    support::*,
};

const PLAN: &str = "titledeed plan upgrade web ./chart";
const FIX: &str = "titledeed plan upgrade web ./chart --fix --yes";
const UPGRADE: &str = "helm upgrade web ./chart";

fn selecting(workload: Value, labels: Value) -> Value {
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    merged(workload, json!({"spec": spec}))
}

/// Deleting it in the usual way would delete its claims.
pub fn database(app: &str) -> Value {
    let spec =
        json!({"replicas": 2, "podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}});
    selecting(merged(stateful_set("", "db", "Delete"), json!({"spec": spec})), json!({"app": app}))
}

pub fn front(app: &str) -> Value {
    merged(service("", "front"), json!({"spec": {"selector": {"app": app}}}))
}

pub fn frozen_secret(value: &str) -> Value {
    merged(object("v1", "Secret", "", "frozen"), json!({"immutable": true, "stringData": {"key": value}}))
}

fn with_template(patch: Value) -> Value {
    let template = merged(database("db")["spec"]["volumeClaimTemplates"][0].clone(), patch);
    merged(database("db"), json!({"spec": {"volumeClaimTemplates": [template]}}))
}

fn here(at: &Place, object: &Value) -> Value {
    merged(object.clone(), json!({"metadata": {"namespace": at.ns}}))
}

fn pods(at: &Place) -> Vec<Value> {
    at.list("v1", "Pod", &at.ns, "")
}

pub fn wait_for_pods(at: &Place, count: usize) {
    eventually("the pods are there", || pods(at).len() == count);
}

/// The uid of each pod and claim that nobody has deleted.
pub fn pods_and_claims(at: &Place) -> Vec<Value> {
    let all = pods(at).into_iter().chain(at.list("v1", "PersistentVolumeClaim", &at.ns, ""));
    all.filter(|it| it["metadata"]["deletionTimestamp"].is_null())
        .map(|it| it["metadata"]["uid"].clone())
        .collect()
}

fn controller(object: &Value) -> &Value {
    &object["metadata"]["ownerReferences"][0]
}

/// What `--fix` and `undo` change of `database`, `front` and `frozen_secret`.
pub fn state(at: &Place) -> String {
    let [set, service, secret] =
        [database(""), front(""), frozen_secret("")].map(|it| at.get(&here(at, &it)).body);
    let pods =
        pods(at).into_iter().map(|pod| json!([pod["metadata"]["labels"]["app"], controller(&pod)["name"]]));
    let holders =
        |object: &Value| json!(object["metadata"]["managedFields"].to_string().contains("\"titledeed\""));
    let secret = json!([secret["immutable"], secret["data"], holders(&secret)]);
    json!([
        set["spec"]["selector"],
        holders(&set),
        service["spec"]["selector"],
        holders(&service),
        secret,
        Vec::from_iter(pods)
    ])
    .to_string()
}

fn with_each_helm_and_controllers(name: &str, test: impl Fn(&Place)) {
    let running = shared_with_controllers();
    for helm in Helm::BOTH {
        test(&Place::new(&running.cluster, helm, &format!("{name}-{}", helm.program())));
    }
}

fn wait_until_adopted(at: &Place, api_version: &str, kind: &str) {
    eventually(&format!("every {kind} has an owner"), || {
        at.list(api_version, kind, &at.ns, "").iter().all(|it| controller(it).is_object())
    });
}

#[test]
fn a_stateful_set_gets_another_selector_over_the_same_pods_and_claims() {
    with_each_helm_and_controllers("reselected", |at| {
        at.deploy("web", &[database("one"), front("one")]);
        wait_for_pods(at, 2);
        wait_until_adopted(at, "v1", "PersistentVolumeClaim");
        let survivors = pods_and_claims(at);
        let before = state(at);
        at.chart("chart", &[database("two"), front("two")]);
        says(
            &at.sh(PLAN),
            1,
            &["immutable-field", "(spec.selector)", "pods keep running", "again with --fix"],
        );
        says(
            &at.sh(&format!("{FIX} --cleanup-on-fail")),
            1,
            &["drop --cleanup-on-fail", "Nothing was changed"],
        );

        says(&at.sh(FIX), 0, &["deleted, but not its pods", "label app of Pod", "selector of Service front"]);
        assert_eq!(at.get(&here(at, &front(""))).ok()["spec"]["selector"], json!({"app": "two"}));
        at.sh("titledeed undo --yes").ok();
        eventually("all is as it was", || state(at) == before);

        at.sh(&format!("{FIX} && {PLAN} && {UPGRADE}")).ok();
        wait_until_adopted(at, "v1", "Pod");
        assert_eq!(pods_and_claims(at), survivors);
        assert!(pods(at).iter().all(|pod| controller(pod)["uid"] == at.uid(&here(at, &database("")))));
        at.report(&format!("titledeed audit -n {}", at.ns), 0);
        says(&at.sh("titledeed undo --yes"), 1, &["changed-since"]);
    });
}

#[test]
fn a_deployment_and_a_daemon_set_take_over_what_runs() {
    with_each_helm_and_controllers("taken-over", |at| {
        let chart = |more: Value| {
            let daemons = json!({"kind": "DaemonSet", "spec": {"replicas": null, "updateStrategy": {"type": "OnDelete"}}});
            let daemons = merged(deployment("", "agent", "agent"), daemons);
            [selecting(deployment("", "server", "server"), more.clone()), selecting(daemons, more)]
        };
        at.deploy("web", &chart(json!({})));
        wait_for_pods(at, 2);
        let running = pods_and_claims(at);
        at.chart("chart", &chart(json!({"tier": "web"})));

        at.sh(FIX).ok();
        assert!(pods(at).iter().all(|pod| pod["metadata"]["labels"]["tier"] == "web"));
        at.sh(UPGRADE).ok();

        for (api_version, kind) in
            [("v1", "Pod"), ("apps/v1", "ReplicaSet"), ("apps/v1", "ControllerRevision")]
        {
            wait_until_adopted(at, api_version, kind);
        }
        // No new pod gets ready here, so the rollout keeps the old ones.
        eventually("the rollout has begun", || pods(at).len() == 3);
        assert!(running.iter().all(|uid| pods_and_claims(at).contains(uid)));
        at.report(&format!("titledeed audit -n {}", at.ns), 0);
    });
}

#[test]
fn a_claim_template_that_loses_its_labels_or_grows_is_named_and_keeps_its_claims() {
    with_each_helm_and_controllers("retemplated", |at| {
        at.deploy("web", &[with_template(json!({"metadata": {"labels": {"chart": "db-1"}}}))]);
        wait_for_pods(at, 2);
        let survivors = pods_and_claims(at);
        at.chart("chart", &[database("db")]);
        assert!(message(&at.report(PLAN, 1), "immutable-field").contains("(spec.volumeClaimTemplates)"));
        at.chart("chart", &[with_template(json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}}))]);

        says(&at.sh(FIX), 0, &["To grow it to 5Gi", "kubectl patch persistentvolumeclaim/data-db-1"]);

        at.sh(UPGRADE).ok();
        wait_until_adopted(at, "v1", "Pod");
        assert_eq!(pods_and_claims(at), survivors);
    });
}

#[test]
fn nothing_is_deleted_that_would_lose_data_or_not_help() {
    let running = shared_with_controllers();
    let at = &Place::new(&running.cluster, Helm::V4, "undeleted");
    let claim = |class: &str| merged(volume_claim(""), json!({"spec": {"storageClassName": class}}));
    at.deploy("web", &[database("db"), claim("slow")]);
    let uid = at.uid(&here(at, &database("")));
    let reselected = |spec: Value| merged(database("two"), json!({"spec": spec}));
    let shrinking = json!({"replicas": 1, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
    let invalid = json!({"template": {"spec": {"containers": [{"name": "Not_valid", "image": "one"}]}}});
    for (set, class, reason) in [
        (
            with_template(json!({"metadata": {"name": "other"}})),
            "slow",
            "would not use the same volume claims",
        ),
        (reselected(shrinking), "slow", "give the chart its 2 replicas"),
        (reselected(json!({"replicas": null})), "slow", "give the chart its 2 replicas"),
        (
            reselected(invalid),
            "slow",
            "the new object would be refused: spec.template.spec.containers[0].name",
        ),
        (database("two"), "fast", "a new object would start empty"),
    ] {
        at.chart("chart", &[set, claim(class)]);

        let report = at.report(FIX, 1);

        assert!(report["findings"][0]["message"].as_str().unwrap().contains(reason), "{report:#}");
        assert!(at.survives(&here(at, &database(""))) && at.uid(&here(at, &database(""))) == uid);
    }
}

#[test]
fn the_other_safe_kinds_are_deleted_and_undo_puts_them_back() {
    with_each_helm("remade", |at| {
        let rbac = "rbac.authorization.k8s.io";
        let chart = |word: &str, address: Value| {
            let pod =
                json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": word}]}});
            let role = json!({"apiGroup": rbac, "kind": "ClusterRole", "name": word});
            [
                merged(object("batch/v1", "Job", &at.ns, "migrate"), json!({"spec": {"template": pod}})),
                merged(
                    object(&format!("{rbac}/v1"), "RoleBinding", &at.ns, "rights"),
                    json!({"roleRef": role}),
                ),
                merged(service(&at.ns, "front"), json!({"spec": {"clusterIP": address}})),
                merged(
                    object("storage.k8s.io/v1", "StorageClass", "", &at.ns),
                    json!({"provisioner": format!("test/{word}")}),
                ),
            ]
        };
        let old = chart("view", Value::Null);
        at.deploy("web", &old);
        let address = || at.get(&old[2]).ok()["spec"]["clusterIP"].take();
        let first_address = address();
        at.chart("chart", &chart("edit", "None".into()));
        says(&at.sh(FIX), 1, &["wait until it has finished", "Nothing was changed"]);
        let finish_job = || {
            let conditions =
                ["SuccessCriteriaMet", "Complete"].map(|name| json!({"type": name, "status": "True"}));
            let status =
                json!({"status": {"startTime": ago(0), "completionTime": ago(0), "conditions": conditions}});
            at.sh(&format!("kubectl patch job/migrate --subresource status --type merge -p '{status}'")).ok();
        };
        finish_job();

        says(
            &at.sh(FIX),
            0,
            &["new cluster IP", "lack its rights", "runs the Job again", "Changed 4 objects"],
        );
        assert!(old.iter().all(|object| !at.exists(object)));
        at.sh("titledeed undo --yes").ok();
        assert!(old.iter().all(|object| at.owner_of(object) == "web") && address() == first_address);
        assert_eq!(at.get(&old[0]).ok()["spec"]["suspend"], true);

        at.delete(&old[0]).ok();
        // A Job's deletion orphans by default, and no garbage collector runs here.
        at.patch(&old[0], json!({"metadata": {"finalizers": null}})).ok();
        at.sh(&format!("{FIX} && {UPGRADE}")).ok();
        assert_eq!(address(), "None");
    });
}

#[test]
fn a_secret_keeps_the_value_that_its_chart_looks_up() {
    with_each_helm("refilled", |at| {
        let chart = |head: &str| {
            at.chart("chart", &[]);
            let stored = r#"lookup "v1" "Secret" .Release.Namespace "db""#;
            let password = format!(r#"{{{{ dig "data" "password" (randAlphaNum 9 | b64enc) ({stored}) }}}}"#);
            let body = format!(
                "apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\n{head}\ndata:\n  password: {password}\n"
            );
            at.file("chart/templates/all.yaml", body);
        };
        chart("immutable: true");
        at.sh("helm install web ./chart").ok();
        let secret = || at.get(&object("v1", "Secret", &at.ns, "db")).ok();
        let before = secret();
        chart("type: kubernetes.io/basic-auth\nimmutable: true");

        at.sh(&format!("{FIX} && titledeed undo --yes")).ok();
        assert!(["type", "immutable", "data"].iter().all(|field| secret()[field] == before[field]));
        at.sh(&format!("{FIX} && {UPGRADE}")).ok();

        assert!(secret()["data"] == before["data"] && secret()["immutable"] == true);
        assert_eq!(secret()["type"], "kubernetes.io/basic-auth");
        exits(&at.sh(&format!("grep -rF {} XDG_STATE_HOME", before["data"]["password"])), 1);
    });
}

#[test]
fn a_binding_that_the_user_acts_under_stays() {
    let at = &Place::shared(Helm::V4, "own-rights");
    let rbac = "rbac.authorization.k8s.io";
    let binding = |role: &str| {
        let body = json!({
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role},
            "subjects": [{"apiGroup": rbac, "kind": "User", "name": "deployer"}],
        });
        merged(object(&format!("{rbac}/v1"), "RoleBinding", &at.ns, "rights"), body)
    };
    at.deploy("web", &[binding("cluster-admin")]);
    at.chart("chart", &[binding("system:basic-user")]);

    says(&at.sh(&format!("{FIX} --kube-as-user deployer")), 1, &["you may owe your own rights to it"]);

    assert!(at.exists(&binding("")));
}

#[test]
fn it_works_under_the_guard_and_for_a_rename() {
    let running = WithControllers::start();
    let _titledeed = running.cluster.titledeed(json!({}));
    let at = &Place::new(&running.cluster, Helm::V4, "ui");
    at.deploy("old", &[database("{{ .Release.Name }}"), front("{{ .Release.Name }}")]);
    wait_for_pods(at, 2);
    let survivors = pods_and_claims(at);

    at.sh("titledeed plan install web ./chart --take-from old --fix --yes").ok();
    at.sh("helm install web ./chart && helm uninstall old").ok();
    at.chart("chart", &[database("two"), front("two")]);
    at.sh(&format!("{FIX} && {UPGRADE}")).ok();

    wait_until_adopted(at, "v1", "Pod");
    assert_eq!(pods_and_claims(at), survivors);
    at.report("titledeed audit -n ui", 0);
}

#[test]
fn under_flux_the_steps_are_printed_and_they_work() {
    let running = shared_with_controllers();
    let at = &Place::new(&running.cluster, Helm::V4, "by-flux");
    at.deploy("web", &[database("one")]);
    at.create(&helm_release(&at.ns, "web")).ok();
    wait_for_pods(at, 2);
    let survivors = pods_and_claims(at);
    at.chart("chart", &[database("two")]);

    let advice = message(&at.report(FIX, 1), "immutable-field");

    let (steps, last) = last_command(&advice).rsplit_once(" && ").unwrap();
    assert_eq!(last, "flux reconcile helmrelease web -n by-flux --force");
    at.sh(&format!("{steps} && {UPGRADE}")).ok();
    wait_until_adopted(at, "v1", "Pod");
    assert_eq!(pods_and_claims(at), survivors);
    at.report("titledeed audit -n by-flux", 0);
}
