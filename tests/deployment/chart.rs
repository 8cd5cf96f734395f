//! Rendering, installing, upgrading and uninstalling.

use std::{fs, process::Command};

use serde_json::{Value, json};

use crate::{
    injector::inject,
    install::{Install, certificate_secret, claimed, with_claims},
    support::*,
};

fn every_option() -> Value {
    let selector =
        json!({"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "c", "operator": "Exists"}]});
    with_claims(json!({
        "auditRules": ["wait", "takeover"],
        "failurePolicy": {"ownership": "Fail", "takeover": "Fail", "duplicates": "Fail", "deleteGuard": "Fail"},
        "guard": [{"group": "rbac.authorization.k8s.io", "kind": "ClusterRole", "resource": "clusterroles"}],
        "trustedNamespaces": ["*"],
        "excludeNamespaces": [],
        "namespaceSelector": selector,
        "objectSelector": selector,
        "certificate": {"mode": "cert-manager"},
        "image": {"digest": format!("sha256:{}", "0".repeat(64))},
        "imagePullSecrets": [{"name": "registry"}],
        "priorityClassName": "system-cluster-critical",
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"operator": "Exists"}],
        "topologySpreadConstraints": [{"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        "commonLabels": {"cost-center": "42", "app.kubernetes.io/name": "other"},
        "serviceAccount": {"annotations": {"role": "reader"}},
        "podLabels": {"team": "platform"},
        "podAnnotations": {"note": "text"},
        "listenAddress": "::",
        "port": 9443,
        "hostNetwork": true,
        "networkPolicy": {"enabled": true, "adminFrom": [{"namespaceSelector": selector}]},
        "serviceMonitor": {"enabled": true, "interval": "15s", "labels": {"release": "monitoring"}},
        "prometheusRule": {"enabled": true},
        "dashboard": {"enabled": true},
    }))
}

fn is_allowed(cluster: &Cluster, action: &str) -> bool {
    let account = "--as=system:serviceaccount:titledeed:titledeed";
    let answer = run(cluster.command("kubectl").args(["auth", "can-i", account]).args(action.split(' ')));
    assert!(answer.stdout.starts_with("yes") || answer.stdout.starts_with("no"), "{answer:?}");
    answer.succeeded()
}

fn lifecycle(helm: Helm) {
    let install = Install::new(helm, with_claims(json!({"mode": "audit"})));
    let cluster = &install.cluster;
    install.probe().ok();
    let auditor = install.replica(0);
    assert_eq!(owner(&cluster.create(&claimed(0)).warns("app/web")), None);
    assert!(!is_allowed(cluster, "patch configmaps -n app") && !is_allowed(cluster, "create events -n app"));
    let bundle = install.bundle().unwrap();
    // With nobody to put caBundle back, the upgrade itself has to keep it.
    drop(auditor);
    install.balancer.wait_for(0, "DOWN");

    install.helm(
        "upgrade",
        with_claims(json!({"guard": [{"kind": "ServiceAccount", "resource": "serviceaccounts"}]})),
    );
    assert_eq!(install.bundle(), Some(bundle));
    let replica = install.replica(0);
    assert_eq!(owner(&cluster.create(&claimed(1)).ok()).as_deref(), Some("app/web"));
    assert!(is_allowed(cluster, "patch serviceaccounts -n app"));
    for action in [
        "patch secrets -n app",
        "create secrets -n app",
        "delete configmaps -n app",
        "patch deployments -n app",
        "get pods -n app",
        "list pods -n app",
        "get nodes --subresource=proxy",
    ] {
        assert!(!is_allowed(cluster, action), "{action}");
    }
    assert!(!is_allowed(cluster, "patch validatingwebhookconfigurations/another"));
    assert!(!replica.logs().contains("forbidden"));
    let ours = [("flow_schema", "titledeed"), ("priority_level", "workload-high")];
    assert!(cluster.apiserver_metrics().sum("apiserver_flowcontrol_dispatched_requests_total", &ours) > 0.0);

    // An uninstall must work when titledeed is down.
    drop(replica);
    install.probe().fails_with(500, "failed calling webhook");
    cluster.helm(helm, &["uninstall", "titledeed", "-n", NAMESPACE]).ok();
    assert_eq!(install.configurations(), [] as [Value; 0]);
    eventually("issuers can be created again", || install.probe().succeeded());
    assert!(cluster.list("titledeed.dev/v1", "OwnershipPolicy", "", "").is_empty());
    assert!(cluster.exists(&certificate_secret()));

    install.helm("install", json!({}));
    let _replica = install.replica(1);
    install.probe().ok();
}

#[test]
fn helm_3_installs_upgrades_and_uninstalls() {
    lifecycle(Helm::V3);
}

#[test]
fn helm_4_installs_upgrades_and_uninstalls() {
    lifecycle(Helm::V4);
}

#[test]
fn helm_4_drops_webhooks_that_cert_managers_injector_has_written_to() {
    let cluster = Cluster::start();
    cluster.install_crds(&[crd("cert-manager.io/v1", "Certificate", "Namespaced")]);
    let values = |mode, policy| json!({"certificate": {"mode": mode}, "failurePolicy": {"ownership": policy, "releaseGate": policy}});
    let install = Install::on(cluster, Helm::V4, values("cert-manager", "Fail"));
    let ca = install.cluster.authority.pem();
    for (next, before) in [(values("cert-manager", "Ignore"), 12), (values("self-managed", "Ignore"), 10)] {
        inject(&install.cluster, &ca);
        assert_eq!(install.bundle().as_ref(), Some(&ca));
        let counts = install
            .configurations()
            .into_iter()
            .map(|configuration| configuration["webhooks"].as_array().unwrap().len());
        assert_eq!(counts.sum::<usize>(), before);
        install.helm("upgrade", next);
        assert_eq!(install.configurations().len(), 2);
    }
}

#[test]
fn the_api_server_accepts_every_option_and_the_pod_is_restricted() {
    let cluster = Cluster::start();
    // A dry run, because these webhooks point at an ordinary Service.
    let manifest = parse_yaml(&fs::read_to_string(repository().join("deploy/titledeed.yaml")).unwrap());
    let namespace = cluster.create(find(&manifest, "Namespace")).ok();
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], "restricted");
    cluster.create(find(&manifest, "ServiceAccount")).ok();
    cluster.kubectl(&["apply", "--dry-run=server", "-f", "deploy/titledeed.yaml"]).ok();

    cluster.install_crds(&[
        find(&manifest, "CustomResourceDefinition").clone(),
        crd("cert-manager.io/v1", "Certificate", "Namespaced"),
        crd("monitoring.coreos.com/v1", "ServiceMonitor", "Namespaced"),
        crd("monitoring.coreos.com/v1", "PrometheusRule", "Namespaced"),
    ]);
    let everything = render(&every_option());
    for kind in ["NetworkPolicy", "ServiceMonitor", "PrometheusRule", "ConfigMap", "PodDisruptionBudget"] {
        find(&everything, kind);
    }
    // A server-side apply also refuses unknown fields.
    for object in &everything {
        cluster.dry_run().force().apply(object).ok();
    }

    let create_pod = |rendered: &[Value]| {
        let template = find(rendered, "Deployment")["spec"]["template"].clone();
        assert_eq!(template["spec"]["containers"][0]["securityContext"]["readOnlyRootFilesystem"], true);
        cluster.dry_run().create(&merged(template, object("v1", "Pod", NAMESPACE, "titledeed")))
    };
    create_pod(&manifest).ok();
    create_pod(&render(&json!({"certificate": {"mode": "cert-manager"}}))).ok();
    create_pod(&render(&json!({"hostNetwork": true}))).fails_with(403, "violates PodSecurity");
}

#[test]
fn the_usual_values_reach_their_objects() {
    let rendered = render(&every_option());
    let pod = &find(&rendered, "Deployment")["spec"]["template"];
    for object in rendered.iter().filter(|object| object["kind"] != "CustomResourceDefinition").chain([pod]) {
        let labels = &object["metadata"]["labels"];
        assert!(labels["cost-center"] == "42" && labels["app.kubernetes.io/name"] == "titledeed", "{object}");
    }
    let own_pods = json!({"matchLabels": {"app.kubernetes.io/name": "titledeed"}});
    assert_eq!(find(&rendered, "Deployment")["spec"]["selector"], own_pods);
    assert_eq!(
        pod["spec"]["topologySpreadConstraints"],
        json!([{"topologyKey": "rack", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": own_pods}])
    );
    assert_eq!(find(&rendered, "ServiceAccount")["metadata"]["annotations"], json!({"role": "reader"}));
    assert_eq!(find(&rendered, "ServiceMonitor")["spec"]["endpoints"][0]["interval"], "15s");
}

#[test]
fn the_binary_accepts_the_arguments_of_every_option() {
    let args =
        container_args(find(&render(&every_option()), "Deployment"), &["--listen", "--admin", "--tls-"]);
    let server = Server::start(&args.iter().skip(1).map(String::as_str).collect::<Vec<_>>());
    assert!(server.is_ready());

    let schema: Value = serde_json::from_str(include_str!("../../deploy/chart/values.schema.json")).unwrap();
    let rules = schema["properties"]["auditRules"]["items"]["enum"].as_array().unwrap();
    let rules: Vec<_> = rules.iter().map(|rule| rule.as_str().unwrap()).collect();
    let refusal =
        run(command("titledeed").args(["serve", "--audit-rules=none-such"])).fails_with("none-such");
    let known = refusal.split_once("possible values: ").unwrap().1.split_once(']').unwrap().0;
    assert_eq!(known.split(',').map(str::trim).collect::<Vec<_>>(), rules);
}

#[test]
fn rendering_is_deterministic_and_leaves_the_bundle_out() {
    for values in [json!({}), every_option()] {
        let renderings = [Helm::V3, Helm::V4, Helm::V4].map(|helm| try_render(helm, &values).ok());
        let [v3, v4] = [0, 1].map(|index| parse_yaml(&renderings[index]));
        // Helm 3 and Helm 4 order their output differently.
        assert!(v3.len() == v4.len() && v3.iter().all(|object| v4.contains(object)), "Helm 3 and 4 disagree");
        assert_eq!(renderings[1], renderings[2]);
        assert!(!renderings[1].contains("caBundle:"));
    }
}

#[test]
fn only_issuers_and_data_fail_closed_and_not_in_audit_mode() {
    let closed = |values: Value| {
        let configurations = render(&values).into_iter().filter(is_webhook_configuration);
        let webhooks =
            configurations.flat_map(|configuration| configuration["webhooks"].as_array().unwrap().clone());
        webhooks
            .filter(|webhook| webhook["failurePolicy"] != "Ignore")
            .map(|webhook| webhook["name"].clone())
            .collect::<Value>()
    };
    let issuers = "issuers.retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev";
    let data = "retry-or-annotate-titledeed.dev-ignore-true.titledeed.dev";
    assert_eq!(closed(json!({})), json!([issuers, data]));
    assert_eq!(closed(json!({"auditRules": ["delete-guard"]})), json!([issuers]));
    for (key, name) in [
        ("ownership", "ownership"),
        ("wait", "wait"),
        ("takeover", "takeover"),
        ("duplicates", "duplicates"),
        ("releaseGate", "release-gate"),
        ("deleteGuard", "delete-guard"),
    ] {
        let policy = json!({key: "Fail", "issuers": "Ignore", "data": "Ignore"});
        assert_eq!(closed(json!({"failurePolicy": policy})), json!([format!("{name}.titledeed.dev")]));
    }
    assert_eq!(closed(json!({"mode": "audit", "failurePolicy": {"wait": "Fail"}})), json!([]));
}

#[test]
fn no_permission_has_a_wildcard_and_one_value_takes_those_out_of_the_webhooks() {
    let with_wildcard = |values: Value| {
        let is_wild = |object: &Value| object.to_string().contains(r#""resources":["*"]"#);
        Value::from_iter(render(&values).into_iter().filter(is_wild).map(|object| object["kind"].clone()))
    };
    let default = with_wildcard(json!({})).to_string();
    assert!(default.contains("ValidatingWebhookConfiguration") && !default.contains("Role"), "{default}");
    assert_eq!(with_wildcard(json!({"everyKind": false})), json!(["FlowSchema"]));
}

#[test]
fn bad_values_are_refused_by_name() {
    for (values, reason) in [
        (json!({"mode": "warn"}), "mode"),
        (json!({"auditRule": ["wait"]}), "auditRule"),
        (json!({"remember": "soon"}), "remember"),
        (json!({"serviceMonitor": {"interval": "often"}}), "interval"),
        (json!({"failurePolicy": {"data": null}}), "data"),
        (json!({"guard": [{"kind": "Secret"}]}), "resource"),
        (json!({"deleteGuard": {"apps": ["*"]}}), "deleteGuard"),
        (json!({"certificate": {"mode": "secret", "secretName": "own"}}), "needs certificate.caBundle"),
    ] {
        for helm in Helm::BOTH {
            try_render(helm, &values).fails_with(reason);
        }
    }
}

#[test]
fn the_plain_manifest_the_version_and_the_reference_follow_the_chart() {
    let read = |path| fs::read_to_string(repository().join(path)).unwrap();
    for (script, file) in [
        ("scripts/render-manifest", "deploy/titledeed.yaml"),
        ("scripts/render-values", "docs/reference/values.md"),
    ] {
        let fresh = run(&mut Command::new(repository().join(script))).ok();
        assert!(fresh == read(file), "{file} is out of date: run `make generate`");
    }
    assert_eq!(parse_yaml(&read("deploy/chart/Chart.yaml"))[0]["appVersion"], env!("CARGO_PKG_VERSION"));
}
