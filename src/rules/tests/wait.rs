use serde_json::{Value, json};

use crate::{model::names::WAIT_DISABLED_BY, testing::*};

fn release(value: Option<bool>) -> Value {
    let block = value.map_or(json!({}), |value| json!({"disableWait": value}));
    helm_release("apps", "vm", json!({"install": block, "upgrade": block}))
        .label("apps.cozystack.io/application.kind", "VM")
        .label("apps.cozystack.io/application.group", "apps.cozystack.io")
}

fn definition(name: &str, value: &str) -> Value {
    let spec = json!({"application": {"kind": "VM"}});
    json!({"apiVersion": "cozystack.io/v1alpha1", "kind": "ApplicationDefinition", "metadata": {"name": name}, "spec": spec})
        .annotate("release.cozystack.io/helm-install-disable-wait", value)
}

fn rule(wait: &str, namespaces: &[&str]) -> Value {
    policy(json!({"waitRules": [{"selector": {}, "namespaces": namespaces, "wait": wait}]}))
}

#[test]
fn the_wait_table() {
    let unset = &release(None);
    let on = &release(Some(false));
    let off = &release(Some(true));
    let ours = &off.annotate(WAIT_DISABLED_BY, "ApplicationDefinition/vm");
    let by_policy = &off.annotate(WAIT_DISABLED_BY, "OwnershipPolicy/p");
    let half = |object: &Value, upgrade| {
        let mut object = object.clone();
        object["spec"]["upgrade"] = upgrade;
        object
    };
    let install_off = &half(off, json!({}));
    let upgrade_ours = &off.annotate(WAIT_DISABLED_BY, "ApplicationDefinition/vm;upgrade");
    let says = |value| vec![definition("vm", value)];
    for (sources, old, new, stored, warning) in [
        (says("true"), None, unset, ours, ""),
        (says("TRUE\n"), Some(ours), unset, ours, ""),
        (says("true"), None, on, ours, "overriding disableWait: false"),
        (says("true"), None, off, off, ""),
        (says("true"), None, install_off, upgrade_ours, ""),
        (vec![], Some(upgrade_ours), upgrade_ours, install_off, ""),
        (says("false"), Some(ours), ours, unset, ""),
        (says("false"), None, off, unset, "overriding disableWait: true"),
        (says("false"), None, on, on, ""),
        (says("1"), Some(ours), unset, ours, "not true or false"),
        (says("on"), Some(ours), on, on, "not true or false"),
        (says("yes"), None, unset, unset, "not true or false"),
        (says(""), Some(ours), ours, unset, ""),
        (vec![], Some(off), unset, unset, ""),
        (vec![], None, off, off, ""),
        (vec![definition("vm", "true"), definition("vm2", "false")], Some(off), unset, off, "says Enabled"),
        (vec![definition("vm", "true"), definition("vm2", "")], None, unset, ours, ""),
        (vec![rule("Preserved", &[])], Some(off), unset, off, ""),
        (vec![rule("Disabled", &["apps"]), definition("vm", "false")], Some(ours), ours, by_policy, ""),
        (vec![rule("Disabled", &["other"])], None, unset, unset, ""),
    ] {
        let (result, response) = mutated(&app(&[], &sources), new, old);
        let warnings = response["warnings"].to_string();
        assert_eq!(facts(&result), facts(stored), "{sources:?} {new}");
        assert!(
            warnings.contains(warning) && warning.is_empty() == response["warnings"].is_null(),
            "{warnings}"
        );
    }
}

#[test]
fn turning_waiting_off_warns_of_the_checks_that_it_voids() {
    let release =
        helm_release("apps", "vm", json!({"healthCheckExprs": [{}], "waitStrategy": {"name": "poller"}}));
    let (_, response) = mutated(&app(&[], &[rule("Disabled", &[])]), &release, None);
    assert!(response["warnings"].to_string().contains("overriding healthCheckExprs, waitStrategy"));
}
