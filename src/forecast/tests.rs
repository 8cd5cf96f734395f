//! Cases that the differential test cannot play, or seldom does.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::{
    helm::{Listed, Status},
    testing::*,
};

const UPGRADE: Operation = Operation::Upgrade { or_install: true };

fn shipped(object: &Value) -> Shipped {
    match object["metadata"]["annotations"]["helm.sh/hook"] {
        Value::Null => Shipped::template(Listed::plain(key(object)), entry(object)),
        _ => Shipped::hook(key(object), entry(object)),
    }
}

/// Each step and failure of release ui/web, whose newest revision has `status` and lists `listed`.
fn play(
    operation: Operation,
    program: Program,
    stored: Option<(Status, &Value)>,
    next: &[&Value],
    live: &Value,
) -> String {
    let stored = stored.map(|(status, listed)| {
        let objects = vec![shipped(listed)];
        let newest =
            Arc::new(StoredRevision { number: 1, status, started_at: 0, server_side: true, objects });
        Stored { deployed: (status == Status::Deployed).then(|| newest.clone()), newest }
    });
    let forecast = forecast(Request {
        operation,
        release: &Identity::new("ui", "web"),
        deployer: Deployer::new(program),
        stored: stored.as_ref(),
        next: &next.iter().copied().map(shipped).collect::<Vec<_>>(),
        live: &[(key(live), Some(Live::new(key(live), live.to_string().into()).unwrap()))].into(),
        is_served: &|object| object.api_version != "v0",
    });
    let causes = forecast.failures.iter().map(|failure| format!("{:?}", failure.cause));
    forecast.steps.values().map(|action| format!("{action:?}")).chain(causes).collect::<Vec<_>>().join(", ")
}

#[test]
fn only_a_helm_that_checks_spares_anothers_object_on_uninstall() {
    let (object, uninstall) = (config_map("ui", "a"), Operation::Uninstall { ignore_missing: false });
    let after = |program, owner| {
        play(uninstall, program, Some((Status::Deployed, &object)), &[], &object.owned_by(owner))
    };
    assert_eq!(after(Program::Helm4, "ui/other"), "Delete");
    assert_eq!(after(Program::Helm4CheckingUninstall, "ui/other"), "Keep");
    assert_eq!(after(Program::Helm4CheckingUninstall, "ui/web"), "Delete");
}

#[test]
fn flux_takes_forces_and_unlocks_what_stops_helm() {
    let (mut chart, mut live) = (config_map("ui", "a"), config_map("ui", "a"));
    (chart["data"], live["data"]) = (json!({"key": "chart"}), json!({"key": "edited"}));
    live["metadata"]["managedFields"] =
        json!([{"manager": "kubectl", "fieldsV1": {"f:data": {"f:key": {}}}}]);
    let after = |program| {
        play(UPGRADE, program, Some((Status::PendingUpgrade, &config_map("ui", "b"))), &[&chart], &live)
    };
    assert_eq!(after(Program::Flux), "Take");
    assert_eq!(after(Program::Helm3), "Take, Busy, NotOwned");
    assert_eq!(
        after(Program::Helm4),
        r#"Take, Busy, NotOwned, Conflicts([Conflict { manager: "kubectl", fields: ["data.key"] }])"#
    );
}

#[test]
fn a_stored_kind_that_is_not_served_stops_even_an_upgrade_that_replaces_it() {
    let (object, mut old) = (config_map("ui", "a"), config_map("ui", "a"));
    old["apiVersion"] = "v0".into();
    let after =
        play(UPGRADE, Program::Helm3, Some((Status::Deployed, &old)), &[&object], &object.owned_by("ui/web"));
    assert_eq!(after, r#"Update, StoredKindNotServed { api_version: "v0" }"#);
}

#[test]
fn a_hook_deletes_what_has_its_name_unless_its_policy_says_otherwise() {
    let object = config_map("ui", "a");
    let hook = object.annotate("helm.sh/hook", "pre-install");
    let lasting = hook.annotate("helm.sh/hook-delete-policy", "hook-failed");
    assert_eq!(play(UPGRADE, Program::Helm3, None, &[&hook], &object), "Replace");
    assert_eq!(play(UPGRADE, Program::Helm3, None, &[&lasting], &object), "AlreadyExists");
    assert_eq!(play(UPGRADE, Program::Helm4, None, &[&lasting], &object), "Update");
    assert_eq!(play(UPGRADE, Program::Helm4, None, &[&object.annotate("helm.sh/hook", "test")], &object), "");
}
