//! A custom resource that Flux never sees as ready.

use crate::harness::*;

const TIMED_OUT: &str = "timeout waiting for";

/// Its status says "not ready" for ever, as that of a virtual machine does while it is switched off.
fn machine_crd() -> Value {
    let mut definition = crd("example.test/v1", "Machine", "Namespaced");
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"status": {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
        "default": {"conditions": [{"type": "Ready", "status": "False", "reason": "Stopped"}]},
    }});
    definition
}

fn failures(release: &Value) -> u64 {
    release["status"]["failures"].as_u64().unwrap_or(0)
}

/// `labels` go on the HelmReleases, and `cure` turns their waiting off through titledeed.
fn the_incident(labels: Value, cure: impl FnOnce(&Flux)) {
    let flux = Flux::start();
    flux.install_crds(&[machine_crd()]);
    let definition = |name: &str, shipped: &Value, spec: Value| {
        let definition = flux.definition(&format!("vms/{name}"), &[shipped], spec);
        merged(definition, json!({"metadata": {"labels": labels}}))
    };
    let deploy = |definition: Value| HelmRelease::new(&flux, &flux.create(&definition).ok());
    let machine = |name| object("example.test/v1", "Machine", "vms", name);
    let failing = |name, spec| definition(name, &machine(name), merged(spec, json!({"timeout": "3s"})));

    let retry = json!({"strategy": {"name": "RetryOnFailure", "retryInterval": "2s"}});
    let retrying = deploy(failing("retrying", json!({"install": retry, "upgrade": retry})));
    let remediating = deploy(failing("remediating", json!({"install": {"remediation": {"retries": -1}}})));
    let stalled = deploy(failing("stalled", json!({})));
    let healthy = deploy(definition("healthy", &config_map("vms", "healthy"), json!({})));
    let unrelated = flux.deploy("vms/unrelated", &[&machine("unrelated")], json!({"timeout": "3s"}));

    // The harm: one loops on upgrades, one destroys its machine again and again, and one gives up.
    retrying.until("has timed out twice", |it| failures(it) >= 2);
    let first = until(&flux, &machine("remediating"), "exists", Value::is_object)["metadata"]["uid"].take();
    until(&flux, &machine("remediating"), "is replaced", |it| {
        it.is_object() && it["metadata"]["uid"] != first
    });
    for release in [&stalled, &unrelated] {
        release.stalls();
        release.fails_with(TIMED_OUT);
    }
    healthy.ready();

    let _titledeed = flux.titledeed(json!({}));
    cure(&flux);
    for release in [&retrying, &remediating, &stalled] {
        release.ready();
    }
    healthy.until("has waiting turned off", |it| it["spec"]["upgrade"]["disableWait"] == true);
    healthy.ready();
    assert_eq!(healthy.revisions(), ["deployed"], "a healthy release is not upgraded");

    let new = deploy(failing("new", json!({})));
    assert_eq!(failures(&new.ready().stored()), 0);

    // Cozystack writes the whole HelmRelease on each change, without the two fields.
    let resized = merged(machine("new"), json!({"spec": {"cores": 2}}));
    let finalizers = json!({"metadata": {"finalizers": new.stored()["metadata"]["finalizers"]}});
    flux.replace(&merged(definition("new", &resized, json!({"timeout": "3s"})), finalizers)).ok();
    assert_eq!(new.ready().revisions(), ["superseded", "deployed"]);

    assert!(!is_ready(&unrelated.reconcile()), "a release that does not match goes on waiting");
}

#[test]
fn a_wait_rule_cures_new_and_failing_releases() {
    the_incident(json!({"app": "vm"}), |flux| {
        let rule = json!({"selector": {"matchLabels": {"app": "vm"}}, "wait": "Disabled"});
        flux.create(&policy("machines", json!({"waitRules": [rule]}))).ok();
    });
}

#[test]
fn cozystacks_annotation_cures_new_and_failing_releases() {
    let labels = json!({
        "apps.cozystack.io/application.kind": "VM",
        "apps.cozystack.io/application.group": "apps.cozystack.io",
    });
    the_incident(labels, |flux| {
        let fields = json!({
            "metadata": {"annotations": {"release.cozystack.io/helm-install-disable-wait": "true"}},
            "spec": {"application": {"kind": "VM"}},
        });
        flux.create(&merged(object("cozystack.io/v1alpha1", "ApplicationDefinition", "", "vm"), fields)).ok();
    });
}
