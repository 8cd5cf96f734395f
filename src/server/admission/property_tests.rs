//! Every patch applies, changes only its own fields, and is empty the second time.

use proptest::{prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};

use super::Route;
use crate::{model::names::*, testing::*};

/// A map with any subset of the keys, or no map at all.
fn map(choices: Vec<(&'static str, Vec<Value>)>) -> impl Strategy<Value = Option<Value>> {
    let entries: Vec<_> = (choices.into_iter())
        .map(|(key, values)| (Just(key.to_owned()), proptest::option::weighted(0.6, select(values))))
        .collect();
    let present =
        entries.prop_map(|entries| entries.into_iter().filter_map(|(k, v)| Some((k, v?))).collect());
    prop_oneof![1 => Just(None), 1 => Just(Some(Value::Null)), 6 => present.prop_map(|map| Some(Value::Object(map)))]
}

fn object(is_release: bool) -> impl Strategy<Value = Value> {
    let texts = |values: &[&str]| values.iter().map(|value| json!(value)).collect::<Vec<_>>();
    let labels = map(vec![(MANAGED_BY, texts(&["Helm", "Helm", "operator", ""])), ("a/b~c", texts(&["x"]))]);
    let annotations = map(vec![
        (RELEASE_NAME, texts(&["web", "web", "web", "other", ""])),
        (RELEASE_NAMESPACE, texts(&["ui"])),
        (RESOURCE_POLICY, texts(&["keep", ""])),
        (WAIT_DISABLED_BY, texts(&["OwnershipPolicy/p", "gone"])),
        ("note", texts(&["\"\n\u{0}é"])),
    ]);
    let managers =
        [("operator", "Update"), ("flux", "Apply"), ("helm", "Update"), (PLACEHOLDER_MANAGER, "Update")];
    let managers = managers.map(|(manager, operation)| json!({"manager": manager, "operation": operation}));
    let managers = proptest::option::of(
        proptest::collection::vec(select(managers.to_vec()), 0..4).prop_map(Value::from),
    );
    let blocks =
        vec![json!({}), Value::Null, json!({"disableWait": true, "x": 1}), json!({"disableWait": false})];
    let spec =
        map(vec![("install", blocks.clone()), ("upgrade", blocks), ("values", vec![json!({"a": [1]})])]);
    let data = map(vec![("mine", texts(&["1"])), ("shipped", texts(&["changed"]))]);
    (labels, annotations, managers, spec, data).prop_map(
        move |(labels, annotations, managers, spec, data)| {
            let mut object =
                if is_release { helm_release("ui", "a", json!({})) } else { config_map("ui", "a") };
            object.as_object_mut().unwrap().remove("spec");
            let body = if is_release { ("spec", spec) } else { ("data", data) };
            let set = |parent: &mut Value, (key, value): (&str, Option<Value>)| {
                value.map(|value| parent[key] = value)
            };
            set(&mut object, body);
            for field in [("labels", labels), ("annotations", annotations), ("managedFields", managers)] {
                set(&mut object["metadata"], field);
            }
            object
        },
    )
}

fn cache() -> impl Strategy<Value = Vec<Value>> {
    let mut shipped = config_map("ui", "a").annotate(RESOURCE_POLICY, "keep");
    shipped["data"] = json!({"shipped": "1"});
    shipped["binaryData"] = json!({"blob": "AA=="});
    let release = helm_release("ui", "a", json!({}));
    let mut restoring = claim(&shipped, "ui/web");
    restoring["restoreData"] = true.into();
    let records =
        ["ui/web", "ui/web", "ui/other"].map(|name| record("ui", name, 1, "deployed", &[&shipped, &release]));
    let rules = ["Disabled", "Enabled", "Preserved"].map(|wait| json!({"selector": {}, "wait": wait}));
    let subset = |items: Vec<Value>, most| proptest::sample::subsequence(items, 0..=most);
    (
        subset(records.into(), 2),
        subset(vec![restoring, claim(&release, "ui/web")], 2),
        subset(rules.into(), 2),
    )
        .prop_map(|(records, claims, rules)| {
            [records, vec![policy(json!({"claims": claims, "waitRules": rules}))]].concat()
        })
}

/// The object without the fields that rules may write, and without maps left empty.
fn the_rest(object: &Value) -> Value {
    fn prune(value: &mut Value) {
        if let Some(map) = value.as_object_mut() {
            map.values_mut().for_each(prune);
            map.retain(|_, value| !value.is_null() && *value != json!({}));
        }
    }
    let mut rest = object.clone();
    let no_wait = json!({"disableWait": null});
    let annotations = json!({FORMER_OWNERS: null, RELEASE_NAME: null, RELEASE_NAMESPACE: null, RESOURCE_POLICY: null, RESTORE_DATA: null, WAIT_DISABLED_BY: null});
    let own = json!({
        "metadata": {"labels": {MANAGED_BY: null}, "annotations": annotations, "managedFields": null},
        "spec": {"install": no_wait, "upgrade": no_wait},
    });
    json_patch::merge(&mut rest, &own);
    prune(&mut rest);
    rest
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn patches_apply_change_only_their_own_fields_and_are_idempotent(
        cache in cache(),
        (new, old) in any::<bool>().prop_flat_map(|kind| (object(kind), proptest::option::of(object(kind)))),
    ) {
        let server = app(&[], &cache);
        let (stored, response) = mutated(&server, &new, old.as_ref());
        prop_assert_eq!(&response["allowed"], true);
        prop_assert_eq!(response["patch"].is_null(), stored == new, "a patch that changes nothing");
        prop_assert_eq!(the_rest(&stored), the_rest(&new));
        let appliers = |object: &Value| object["metadata"]["managedFields"].to_string().matches("Apply").count();
        prop_assert_eq!(appliers(&stored), appliers(&new));
        if let Some(named) = facts(&new).release_name {
            prop_assert_eq!(facts(&stored).release_name, Some(named), "a move was reverted");
        }
        prop_assert_eq!(&mutated(&server, &new, old.as_ref()).1, &response, "not deterministic");
        prop_assert!(mutated(&server, &stored, old.as_ref()).1["patch"].is_null(), "a second pass patches");
        prop_assert_eq!(mutated(&app(&["--mode", "audit"], &cache), &new, old.as_ref()).0, new);
    }

    #[test]
    fn an_odd_object_is_allowed_and_any_patch_still_applies(
        cache in cache(),
        mut new in any::<bool>().prop_flat_map(object),
        pointer in select(vec![
            "/spec", "/spec/install", "/spec/install/disableWait", "/data", "/metadata/labels",
            "/metadata/annotations", "/metadata/managedFields",
        ]),
        odd in select(vec![json!(1), json!("x"), json!([]), json!([true]), json!([null]), json!({"a": {}})]),
    ) {
        if let Some(field) = new.pointer_mut(pointer) {
            *field = odd;
        }
        let server = app(&[], &cache);
        prop_assert_eq!(&mutated(&server, &new, None).1["allowed"], true);
        prop_assert_eq!(&review(&server, Route::Validate, Some(&new), None)["allowed"], true);
    }
}
