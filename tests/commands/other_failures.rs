//! Failures that have nothing to do with owners. `plan` must foresee them too, since its silence means "safe".

use serde_json::{Value, json};

use crate::{common::*, place::*, support::*};

/// The finding's code and some of its words, and then some of Helm's.
pub type Failure = Option<(&'static str, &'static str, &'static str)>;

/// Compares the forecast for `line` with what Helm then does. `expected` is for Helm 3 and for Helm 4.
#[track_caller]
pub fn foresees(at: &Place, line: &str, expected: [Failure; 2]) {
    let Some((code, words, helms_words)) = expected[usize::from(at.helm == Helm::V4)] else {
        let report = at.report(&format!("titledeed plan {line}"), 0);
        assert!(!report.to_string().contains("may be refused"), "{report:#}");
        at.sh(&format!("helm {line}")).ok();
        return;
    };
    let report = at.report(&format!("titledeed plan {line}"), 1);
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{line}: {report:#}") };
    let is_expected = finding["code"] == code && finding["message"].as_str().unwrap().contains(words);
    assert!(is_expected && report["succeeds"] == false, "{line}: {report:#}");
    at.sh(&format!("helm {line}")).fails_with(helms_words);
}

pub fn both(code: &'static str, words: &'static str, helms_words: &'static str) -> [Failure; 2] {
    [Some((code, words, helms_words)); 2]
}

pub fn hook(object: Value, event: &str) -> Value {
    annotated(object, "helm.sh/hook", event)
}

fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name)
}

/// Letters that gzip cannot shorten by more than a quarter.
fn noise(bytes: usize) -> Vec<u8> {
    let step = |state: &u64| Some(state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1));
    std::iter::successors(Some(1), step).map(|state| b'0' + (state >> 58) as u8).take(bytes).collect()
}

#[test]
fn a_chart_too_large_for_its_record_fails_until_the_file_is_ignored() {
    with_each_helm("bulky", |at| {
        at.chart("chart", &[config_map("", "a")]);
        at.file("chart/dump.txt", noise(700_000));
        foresees(at, "install fits ./chart", [None; 2]);

        at.file("chart/dump.txt", noise(1_000_000));
        foresees(at, "upgrade fits ./chart", both("rejected", ".helmignore", "Too long"));
        at.file("chart/.helmignore", "dump.txt\n");
        foresees(at, "upgrade fits ./chart", [None; 2]);
    });
}

#[test]
fn the_record_needs_its_namespace_and_that_is_one_finding() {
    with_each_helm("homeless", |at| {
        let install = |name: &str| format!("install web ./chart -n {}-{name}", at.ns);
        let missing = both("namespace-missing", "add --create-namespace", "not found");
        for objects in [vec![cluster_role(&at.ns)], vec![config_map("", "a"), config_map("", "b")]] {
            at.chart("chart", &objects);
            foresees(at, &install("new"), missing);
        }
        foresees(at, &format!("{} --create-namespace", install("new")), [None; 2]);

        // No controller runs here to finish the deletion.
        at.sh(&format!("kubectl create ns {0}-old && kubectl delete ns {0}-old --wait=false", at.ns)).ok();
        foresees(at, &install("old"), both("namespace-missing", "being deleted", "being terminated"));

        at.chart("chart", &[config_map("", "Bad_name")]);
        let invalid = both("rejected", "invalid at metadata.name", "RFC 1123");
        foresees(at, &format!("{} --create-namespace", install("invalid")), invalid);
    });
}

#[test]
fn a_chart_that_ships_its_own_namespace_gets_advice_that_works() {
    with_each_helm("own-home", |at| {
        at.chart("chart", &[namespace("{{ .Release.Namespace }}"), config_map("", "a")]);
        let install = |name: &str| format!("install web ./chart -n {}-{name}", at.ns);
        let missing = |advice| Some(("namespace-missing", advice, "not found"));
        foresees(at, &install("a"), [missing("kubectl create namespace"), missing("add --create-namespace")]);
        let twice = Some(("already-exists", "is made by --create-namespace", "already exists"));
        foresees(at, &format!("{} --create-namespace", install("b")), [twice, None]);

        let line = install("a");
        at.sh(&format!("kubectl create namespace {}-a && titledeed plan {line} --fix --yes", at.ns)).ok();
        at.sh(&format!("helm {line}")).ok();
    });
}

#[test]
fn what_the_operation_itself_writes_first_or_too_late_counts() {
    with_each_helm("order", |at| {
        let on_the_client = |words| [Some(("listed-twice", "in the chart twice", words)), None];
        at.chart("chart", &[config_map("", "a"), config_map("", "a")]);
        foresees(at, "install twice ./chart", on_the_client("already exists"));

        at.deploy("web", &[config_map("", "b")]);
        at.chart("chart", &[config_map("", "b"), config_map("", "b")]);
        foresees(at, "upgrade web ./chart", [None; 2]);
        at.chart("chart", &[config_map("", "c"), config_map("", "c")]);
        foresees(at, "upgrade web ./chart", on_the_client("no ConfigMap with the name"));

        let (later, api_version) = (format!("{}-later", at.ns), format!("{}.test/v1", at.ns));
        let early = hook(config_map(&later, "early"), "pre-install");
        at.chart("chart", &[namespace(&later), early.clone()]);
        foresees(at, "install early ./chart", both("namespace-missing", "a hook runs before", "not found"));
        let afterwards = format!("{}-afterwards", at.ns);
        at.chart("chart", &[namespace(&afterwards), hook(config_map(&afterwards, "late"), "post-install")]);
        foresees(at, "install late ./chart", [None; 2]);
        let first = annotated(hook(namespace(&later), "pre-install"), "helm.sh/hook-weight", "-1");
        at.chart("chart", &[first, early]);
        foresees(at, "install ordered ./chart", [None; 2]);

        let widget = hook(object(&api_version, "Widget", "", "early"), "pre-install");
        at.chart("chart", &[crd(&api_version, "Widget", "Namespaced"), widget]);
        foresees(at, "install kind ./chart", both("kind-not-served", "its CRD first", "no matches for kind"));
    });
}

#[test]
fn a_hook_with_a_generated_name_works_only_where_nothing_needs_the_name() {
    with_each_helm("generated", |at| {
        let unnamed = merged(config_map("", ""), json!({"metadata": {"name": null, "generateName": "job-"}}));
        let failure = |words| Some(("rejected", words, "name may not be empty"));
        let unnamed = hook(unnamed, "pre-install");
        at.chart("chart", std::slice::from_ref(&unnamed));
        foresees(at, "install a ./chart", [failure("deleting a hook"), failure("server-side apply")]);
        foresees(at, "install b ./chart --no-hooks", [None; 2]);
        at.chart("chart", &[annotated(unnamed, "helm.sh/hook-delete-policy", "hook-failed")]);
        foresees(at, "install c ./chart", [None, failure("server-side apply")]);
    });
}

#[test]
fn a_tenants_missing_rights_are_found_before_helm_begins() {
    with_each_helm("tenant", |at| {
        let grant = |verbs: &str, resources: &str| {
            let name = format!("{verbs}-{resources}").replace(',', "-");
            at.sh(&format!("kubectl create role {name} --verb {verbs} --resource {resources}")).ok();
            at.sh(&format!("kubectl create rolebinding {name} --role {name} --user tenant")).ok();
            let first = |list: &str| list.split(',').next().unwrap().to_owned();
            let ask = format!("kubectl auth can-i {} {} --as tenant", first(verbs), first(resources));
            eventually("the right is in force", || at.sh(&ask).succeeded());
        };
        let foresees =
            |line: &str, expected| foresees(at, &format!("{line} --kube-as-user tenant"), expected);
        at.chart("chart", &[config_map("", "a")]);
        grant("get,list", "secrets");
        grant("get,list,create,patch", "configmaps,roles");
        foresees("install web ./chart", both("rejected", "no permission to create secrets", "forbidden"));

        grant("create,update,delete", "secrets");
        let forbidden = both("rejected", "drop --create-namespace", "forbidden");
        foresees("install web ./chart --create-namespace", forbidden);
        foresees("install web ./chart", [None; 2]);

        let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
        at.chart("chart", &[merged(object("rbac.authorization.k8s.io/v1", "Role", "", "reader"), rules)]);
        foresees(
            "install wider ./chart",
            both("rejected", "rights that you do not have", "attempting to grant"),
        );

        at.chart("chart", &[config_map("", "b")]);
        let undeletable = Some(("rejected", "no permission to: ConfigMap", "failed to delete"));
        foresees("upgrade web ./chart", [None, undeletable]);
        foresees("uninstall web", [undeletable; 2]);
    });
}

#[test]
fn what_admission_forbids_is_a_finding_unless_the_chart_may_lift_it() {
    with_each_helm("admission", |at| {
        let containers = json!({"spec": {"containers": [{"name": "main", "image": "one"}]}});
        let pod = merged(object("v1", "Pod", "", "main"), containers);
        at.chart("chart", &[object("v1", "ServiceAccount", "", "default"), pod.clone()]);
        foresees(at, "install account ./chart", [None; 2]);

        at.sh(&format!("kubectl label ns {} pod-security.kubernetes.io/enforce=restricted", at.ns)).ok();
        at.chart("chart", &[merged(pod, json!({"metadata": {"name": "other"}}))]);
        eventually("it is enforced", || !at.sh("kubectl run x --image x --dry-run=server").succeeded());
        foresees(at, "install unsafe ./chart", both("rejected", "Pod Security", "violates PodSecurity"));

        at.chart("chart", &[merged(object("v1", "Secret", "", "token"), json!({"data": {"key": "!"}}))]);
        foresees(at, "install garbled ./chart", both("rejected", "not base64", "illegal base64"));

        at.chart("chart", &[config_map("", "a")]);
        for (resource, dry_run, words) in [
            ("configmaps", "configmap x", "a would exceed a ResourceQuota"),
            ("secrets", "secret generic x", "cannot have its record stored"),
        ] {
            let full = json!({"hard": {resource: "0"}, "used": {resource: "0"}});
            at.sh(&format!("kubectl create quota full --hard {resource}=0")).ok();
            at.sh(&format!("kubectl patch quota full --subresource status -p '{}'", json!({"status": full})))
                .ok();
            let is_exceeded = |it: &str| {
                at.sh(&format!("kubectl create {it} --dry-run=server")).stderr.contains("exceeded")
            };
            eventually("that quota alone is in force", || {
                is_exceeded(dry_run) && (resource == "configmaps" || !is_exceeded("configmap x"))
            });
            foresees(at, &format!("install {resource} ./chart"), both("rejected", words, "exceeded quota"));
            at.sh("kubectl delete quota full").ok();
        }
    });
}

#[test]
fn a_validating_admission_policy_is_named() {
    with_each_helm("policed", |at| {
        let kind = |kind: &str, spec| {
            merged(object("admissionregistration.k8s.io/v1", kind, "", &at.ns), json!({"spec": spec}))
        };
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
        let validations = json!([{"expression": format!("request.namespace != '{}'", at.ns), "message": "ask the platform team"}]);
        let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
        at.create(&kind("ValidatingAdmissionPolicy", spec)).ok();
        at.create(&kind(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": at.ns, "validationActions": ["Deny"]}),
        ))
        .ok();
        eventually("it is in force", || !at.sh("kubectl create configmap x --dry-run=server").succeeded());

        at.chart("chart", &[config_map("", "a")]);
        foresees(
            at,
            "install web ./chart",
            both(
                "rejected",
                format!("denied by ValidatingAdmissionPolicy {}: ask the platform team", at.ns).leak(),
                "denied request",
            ),
        );
    });
}

#[test]
fn a_workloads_patch_removes_what_helms_does() {
    let left = |words| Some(("rejected", "because Helm leaves on it", words));
    let env = |source: Value| json!({"env": [merged(json!({"name": "A"}), source)]});
    let (plain, referred) =
        (env(json!({"value": "a"})), env(json!({"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})));
    let probe = |kind: &str| json!({"livenessProbe": {kind: {"port": 80}}});
    let port = |number: u16| json!({"ports": [{"name": "http", "containerPort": number}]});
    let dns = |name: &str| json!({"name": name.to_lowercase(), "containerPort": 53, "protocol": name});
    let both_protocols = json!({"ports": [dns("TCP"), dns("UDP")]});
    let in_pod = |pod: Value| json!({"spec": {"template": {"spec": pod}}});
    let in_container = |it: &Value| {
        in_pod(json!({"containers": [merged(json!({"name": "main", "image": "one"}), it.clone())]}))
    };
    let volume = |source: Value| in_pod(json!({"volumes": [merged(json!({"name": "data"}), source)]}));
    let (empty, secret) = (volume(json!({"emptyDir": {}})), volume(json!({"secret": {"secretName": "a"}})));
    let (nothing, recreate) = (json!({}), json!({"spec": {"strategy": {"type": "Recreate"}}}));
    // The first revision, a hand edit, the second revision.
    let cases = [
        ([in_container(&plain), nothing.clone(), in_container(&referred)], [None; 2]),
        ([nothing.clone(), in_container(&plain), in_container(&referred)], [left("may not be specified"); 2]),
        ([in_container(&probe("httpGet")), nothing.clone(), in_container(&probe("tcpSocket"))], [None; 2]),
        ([in_container(&port(80)), nothing.clone(), in_container(&port(81))], [None; 2]),
        ([in_container(&both_protocols), nothing.clone(), in_container(&both_protocols)], [None; 2]),
        ([nothing.clone(), empty, secret], [None, left("more than 1 volume type")]),
        ([nothing.clone(), nothing, recreate], [None, left("may not be specified when strategy")]),
    ];
    with_each_helm("merging", |at| {
        for (number, ([first, edit, second], expected)) in cases.iter().enumerate() {
            let name = format!("case{number}");
            let workload = |fields: &Value| merged(deployment("", &name, "web"), fields.clone());
            at.deploy(&name, &[workload(first)]);
            at.sh(&format!("kubectl patch deployment {name} -p '{edit}'")).ok();
            at.chart("chart", &[workload(second)]);
            foresees(at, &format!("upgrade {name} ./chart"), *expected);
        }
    });
}
