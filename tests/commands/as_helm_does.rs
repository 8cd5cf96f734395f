//! Small habits of Helm's that decide whether a deploy succeeds.

use serde_json::{Value, json};

use crate::{
    advice::message,
    common::*,
    other_failures::{both, foresees, hook},
    place::*,
    support::*,
};

/// Denies each write of the resource in the namespace for which `expression` is false.
fn police(at: &Place, operation: &str, resource: &str, expression: &str) {
    let kind = |kind: &str, spec| {
        merged(object("admissionregistration.k8s.io/v1", kind, "", &at.ns), json!({"spec": spec}))
    };
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
    let validations = json!([{"expression": format!("request.namespace != '{}' || {expression}", at.ns)}]);
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    at.create(&kind("ValidatingAdmissionPolicy", spec)).ok();
    let binding = json!({"policyName": at.ns, "validationActions": ["Deny"]});
    at.create(&kind("ValidatingAdmissionPolicyBinding", binding)).ok();
}

#[test]
fn a_taken_node_port_names_the_service_that_has_it() {
    with_each_helm("node-port", |at| {
        let first = if at.helm == Helm::V3 { 30010 } else { 30020 };
        let exposed = |namespace: &str, name: &str, offset: u16| {
            let spec = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": first + offset}]});
            merged(object("v1", "Service", namespace, name), json!({"spec": spec}))
        };
        let taken = |words| both("rejected", words, "provided port is already allocated");
        at.create(&exposed("default", &format!("holder-{}", at.ns), 0)).ok();
        at.deploy("web", &[exposed("", "a", 1)]);
        for (objects, expected) in [
            (vec![exposed("", "a", 0)], taken("which Service default/holder-node-port")),
            (vec![exposed("", "renamed", 1)], taken("Helm deletes that one only afterwards")),
            (vec![exposed("", "a", 2), exposed("", "b", 1)], [None; 2]),
            (vec![exposed("", "c", 3), exposed("", "d", 3)], taken("which the chart also gives to Service")),
        ] {
            at.chart("chart", &objects);
            foresees(at, "upgrade web ./chart", expected);
        }
        at.chart("chart", &[hook(exposed("", "hook", 4), "pre-install,pre-upgrade")]);
        foresees(at, "install hooked ./chart", [None; 2]);
        foresees(at, "upgrade hooked ./chart", [None; 2]);
    });
}

#[test]
fn create_namespace_conflicts_with_anothers_name_label_under_helm_4() {
    with_each_helm("named-home", |at| {
        at.sh(&format!("kubectl label ns {} name=other", at.ns)).ok();
        at.chart("chart", &[config_map("", "a")]);
        let held = Some(("rejected", "holds metadata.labels.name; drop --create-namespace", "conflict"));
        foresees(at, "install web ./chart --create-namespace", [None, held]);
        foresees(at, "upgrade --install web ./chart", [None; 2]);
    });
}

#[test]
fn on_the_client_helm_sends_only_what_has_changed() {
    with_each_helm("unchanged", |at| {
        let api_version = format!("{}.test/v1", at.ns);
        let widget = |spec| merged(object(&api_version, "Widget", &at.ns, "w"), json!({"spec": spec}));
        let mut definition = crd(&api_version, "Widget", "Namespaced");
        let rules = json!([{"rule": "self.size >= oldSelf.size"}]);
        let fields = json!({"size": {"type": "integer"}, "name": {"type": "string"}});
        definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] =
            json!({"spec": {"type": "object", "properties": fields, "x-kubernetes-validations": rules}});
        at.install_crds(&[definition]);
        let with = |value, spec| at.chart("chart", &[data("", "a", value), widget(spec)]);
        with("same", json!({"size": 1}));
        let on_client = if at.helm == Helm::V4 { "--server-side=false" } else { "" };
        at.sh(&format!("helm install web ./chart {on_client}")).ok();
        at.patch(&widget(json!({})), json!({"spec": {"size": 5}})).ok();
        police(at, "UPDATE", "configmaps", "false");
        eventually("it is in force", || !at.sh("kubectl label cm/a a=b --dry-run=server").succeeded());

        with("same", json!({"size": 1, "name": "new"}));
        foresees(at, "upgrade web ./chart", [None; 2]);
        with("same", json!({"size": 2, "name": "new"}));
        foresees(at, "upgrade web ./chart", both("rejected", "invalid at spec", "failed rule"));
        with("changed", json!({"size": 1, "name": "new"}));
        foresees(at, "upgrade web ./chart", both("rejected", "denied by", "denied request"));
    });
}

#[test]
fn helm_4_is_strict_with_a_hook_that_it_replaces_and_with_force_replace() {
    let at = &Place::shared(Helm::V4, "strict");
    let misspelt = |object| merged(object, json!({"dta": {"key": "a"}}));
    let refused = |helms| both("rejected", "unknown field", helms);
    let early = hook(config_map("", "early"), "pre-install,pre-upgrade");
    at.deploy("hooked", std::slice::from_ref(&early));
    at.chart("chart", &[misspelt(early)]);
    foresees(at, "upgrade hooked ./chart", refused("field not declared in schema"));

    at.chart("chart", &[config_map("", "a")]);
    at.sh("helm install web ./chart --server-side=false").ok();
    at.chart("chart", &[misspelt(config_map("", "a"))]);
    foresees(at, "upgrade web ./chart --force-replace", refused("unknown field"));
    foresees(at, "upgrade web ./chart", [None; 2]);
}

#[test]
fn labels_go_on_the_record_and_stay_for_the_next() {
    with_each_helm("labelled", |at| {
        police(at, "CREATE", "secrets", "has(object.metadata.labels) && 'team' in object.metadata.labels");
        eventually("it is in force", || {
            !at.sh("kubectl create secret generic x --dry-run=server").succeeded()
        });
        at.chart("chart", &[config_map("", "a")]);
        let denied = both("rejected", "cannot have its record stored", "denied request");
        foresees(at, "install web ./chart", denied);
        foresees(at, "install web ./chart --labels team=ui", [None; 2]);
        foresees(at, "upgrade web ./chart", [None; 2]);
        foresees(at, "rollback web", [None; 2]);
        foresees(at, "upgrade web ./chart --labels team=null", denied);
        foresees(at, "upgrade web ./chart --labels note=a/b", both("rejected", "--labels", "Invalid value"));
    });
}

#[test]
fn an_empty_delete_policy_keeps_the_hook_of_the_last_run() {
    with_each_helm("empty-policy", |at| {
        let early = hook(config_map(&at.ns, "early"), "pre-install,pre-upgrade");
        at.deploy("web", &[annotated(early.clone(), "helm.sh/hook-delete-policy", "")]);
        let uid = at.uid(&early);
        foresees(
            at,
            "upgrade web ./chart",
            [Some(("already-exists", "before-hook-creation", "already exists")), None],
        );
        assert_eq!(at.uid(&early), uid);
    });
}

#[test]
fn a_number_with_an_exponent_is_an_integer() {
    with_each_helm("exponent", |at| {
        let user = json!({"spec": {"template": {"spec": {"securityContext": {"runAsUser": "USER"}}}}});
        let template =
            stream(&[merged(deployment("", "a", "web"), user)]).replace("USER", "{{ .Values.user }}");
        at.chart("chart", &[]);
        at.file("chart/templates/all.yaml", template);
        for (line, user) in [("install web ./chart", 1_000_660_000), ("upgrade web ./chart", 1_000_670_000)] {
            at.file("chart/values.yaml", format!("user: {user}\n"));
            assert!(at.sh("helm template web ./chart").ok().contains("e+09"));
            foresees(at, line, [None; 2]);
        }
    });
}

#[test]
fn crds_may_hold_any_kind_and_nobody_owns_it_or_upgrades_it() {
    with_each_helm("any-kind", |at| {
        let (theirs, own) = (data(&at.ns, "theirs", "same"), |value| data(&at.ns, "own", value));
        at.deploy("other", std::slice::from_ref(&theirs));
        let ship = |objects: &[Value]| {
            at.chart("chart", &[config_map("", "a")]);
            for (number, object) in objects.iter().enumerate() {
                at.file(&format!("chart/crds/{number}.yaml"), stream(std::slice::from_ref(object)));
            }
        };
        ship(&[theirs, hook(own("first"), "crd-install")]);
        foresees(at, "install web ./chart", [None; 2]);

        let old = merged(
            crd("old.test/v1", "Widget", "Cluster"),
            json!({"apiVersion": "apiextensions.k8s.io/v1beta1"}),
        );
        ship(&[own("second"), config_map(&at.ns, "Bad_name"), old.clone()]);
        foresees(at, "upgrade web ./chart", [None; 2]);
        assert_eq!((&at.get(&own("")).ok()["data"], &*at.owner_of(&own(""))), (&own("first")["data"], ""));

        ship(&[old]);
        at.sh("helm uninstall web").ok();
        foresees(at, "install old ./chart", both("kind-not-served", "v1beta1", "no matches for kind"));
    });
}

#[test]
fn a_program_that_embeds_helm_is_no_rival_of_its_own_release() {
    let at = &Place::shared(Helm::V4, "embedded");
    // The API server stores this as 1Gi, so the chart seems to differ from what the manager holds.
    let quota = |size| {
        merged(object("v1", "ResourceQuota", &at.ns, "a"), json!({"spec": {"hard": {"memory": size}}}))
    };
    at.deploy("web", &[quota("1024Mi")]);
    let rename = r#"[{"op": "replace", "path": "/metadata/managedFields/0/manager", "value": "fleetagent"}]"#;
    at.sh(&format!("kubectl patch quota/a --type json -p '{rename}'")).ok();

    assert_eq!(findings(&at.report("titledeed audit --release web", 0)), [""; 0]);

    at.chart("chart", &[quota("2Gi")]);
    let advice = "fleetagent deploys this release";
    foresees(at, "upgrade web ./chart", both("field-conflict", advice, "conflict with \"fleetagent\""));
    at.sh("titledeed disown quota/a --yes").ok();
    assert!(!managers(&at.get(&quota("")).ok()).contains(&"fleetagent"));
}

#[test]
fn unlock_does_not_hand_a_failed_release_to_k3s_which_would_uninstall_it() {
    let at = &Place::shared(Helm::V4, "k3s");
    at.install_crds(&[crd("helm.cattle.io/v1", "HelmChart", "Namespaced")]);
    at.deploy("web", &[volume_claim("")]);
    at.strand("web", "pending-upgrade", 3600);
    let chart = object("helm.cattle.io/v1", "HelmChart", "kube-system", "web");
    at.create(&merged(chart.clone(), json!({"spec": {"targetNamespace": at.ns}}))).ok();

    let advice = message(&at.report("titledeed unlock web --yes", 1), "release-busy");
    says(&at.sh("titledeed audit --release web --fix --yes"), 1, &["k3s", "Nothing was changed"]);

    at.sh(crate::advice::last_command(&advice)).ok();
    assert_eq!(at.get(&chart).ok()["spec"]["failurePolicy"], "abort");
    says(&at.sh("titledeed unlock web --yes"), 0, &["Changed 1 release record"]);
}
