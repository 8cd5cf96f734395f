use serde_json::{Value, json};

use crate::{
    model::{
        cache::{Answer, Fresh, Unconfirmed, View},
        names::*,
    },
    rules::{self, Effect, Write},
    server::admission::Route,
    testing::*,
};

/// "deny: RULE", "warn: RULE", "would deny: RULE" or "".
pub fn verdict(flags: &[&str], cache: &[Value], new: Option<&Value>, old: Option<&Value>) -> String {
    let response = review(&app(flags, cache), Route::Validate, new, old);
    let Some((rule, outcome)) =
        response["auditAnnotations"].as_object().and_then(|all| all.iter().next_back())
    else {
        return String::new();
    };
    assert!(
        !response.to_string().contains("not checked") && !response.to_string().contains("confirmed"),
        "{response}"
    );
    match (outcome.as_str().unwrap(), response["allowed"] == true) {
        ("denied", false) => format!("deny: {rule}"),
        ("warned", true) => format!("warn: {rule}"),
        ("would_deny", true) => format!("would deny: {rule}"),
        _ => panic!("{response}"),
    }
}

const DENY: &[&str] = &["--on-takeover", "deny"];

#[test]
fn takeover() {
    let bare = config_map("ui", "a");
    let old = bare.owned_by("ui/a");
    let new = bare.owned_by("ui/b");
    let lists = |storage, status| vec![record(storage, "ui/a", 1, status, &[&bare])];
    for (case, flags, cache, old, expected) in [
        ("default", &[][..], lists("ui", "deployed"), &old, "warn: takeover"),
        ("deny", DENY, lists("ui", "deployed"), &old, "deny: takeover"),
        ("a failed owner", DENY, lists("ui", "failed"), &old, "deny: takeover"),
        ("orphan", DENY, vec![], &old, ""),
        ("a displaced record", DENY, lists("far", "deployed"), &old, "warn: takeover"),
        ("declared", &[], vec![policy(json!({"claims": [claim(&bare, "ui/a")]}))], &old, "deny: takeover"),
        ("handover", DENY, lists("ui", "deployed"), &old.annotate(TRANSFER_TO, "ui/b"), ""),
        (
            "handover to another",
            DENY,
            lists("ui", "deployed"),
            &old.annotate(TRANSFER_TO, "ui/c"),
            "deny: takeover",
        ),
        ("opt-out", DENY, lists("ui", "deployed"), &old.annotate(IGNORE, "true"), ""),
    ] {
        assert_eq!(verdict(flags, &cache, Some(&new), Some(old)), expected, "{case}");
    }
    let half_a_move = bare.annotate(RELEASE_NAME, "b");
    assert_eq!(verdict(DENY, &lists("ui", "deployed"), Some(&half_a_move), Some(&old)), "deny: takeover");
    let exempting_itself = new.annotate(IGNORE, "true").annotate(TRANSFER_TO, "ui/b");
    assert_eq!(
        verdict(DENY, &lists("ui", "deployed"), Some(&exempting_itself), Some(&old)),
        "deny: takeover"
    );
}

#[test]
fn a_claimed_issuer_name() {
    let bare = issuer("ca");
    let as_a = bare.owned_by("a/a");
    let as_b = bare.owned_by("b/b");
    let lists = |storage, release, status| record(storage, release, 1, status, &[&bare]);
    let trusted = |release, status| lists("flux-system", release, status);
    let denied = "deny: claimed-issuer";
    for (case, cache, new, expected) in [
        ("free", vec![], &as_b, ""),
        ("its own", vec![trusted("a/a", "deployed")], &as_a, ""),
        ("another's", vec![trusted("a/a", "deployed")], &as_b, denied),
        ("bare", vec![trusted("a/a", "deployed")], &bare, denied),
        ("untrusted", vec![lists("a", "a/a", "deployed")], &as_b, ""),
        ("last seen", vec![lists("a", "a/a", "deployed"), as_a.clone()], &as_b, denied),
        ("displaced", vec![lists("far", "a/a", "deployed"), as_a.clone()], &as_b, ""),
        ("failed", vec![trusted("a/a", "failed")], &as_b, denied),
        (
            "failed, against the owner",
            vec![trusted("a/a", "failed"), lists("b", "b/b", "deployed")],
            &as_b,
            "",
        ),
        ("after a handover", vec![trusted("a/a", "deployed"), as_b.clone()], &as_b, ""),
        ("declared", vec![policy(json!({"claims": [claim(&bare, "a/a")]}))], &as_b, denied),
    ] {
        assert_eq!(verdict(&[], &cache, Some(new), None), expected, "{case}");
    }
}

#[test]
fn the_gate_lets_rollbacks_and_record_updates_through() {
    let cache = [policy(json!({"reservedIssuers": [{"name": "ca"}]}))];
    let stray = |status| record("ui", "ui/web", 2, status, &[&issuer("ca")]);
    assert_eq!(verdict(&[], &cache, Some(&stray("pending-upgrade")), None), "deny: release-gate");
    assert_eq!(verdict(&[], &cache, Some(&stray("pending-rollback")), None), "");
    assert_eq!(verdict(&[], &cache, Some(&stray("pending-upgrade")), Some(&stray("pending-upgrade"))), "");
    for audited in ["release-gate", "reserved-issuer"] {
        assert_eq!(
            verdict(&["--audit-rules", audited], &cache, Some(&stray("pending-install")), None),
            "would deny: release-gate"
        );
    }
}

#[test]
fn a_record_that_cannot_be_confirmed_refuses_nothing() {
    let bare = config_map("ui", "a");
    let app = app(DENY, &[record("ui", "ui/a", 1, "deployed", &[&bare])]);
    let index = app.cache.read();
    let key = key(&bare);
    let old = facts(&bare.owned_by("ui/a"));
    let new = facts(&bare.owned_by("ui/b"));
    let write = Write { old: Some(&old), ..Write::create(&key, &new) };
    let nothing = Fresh::new();
    let view = View::new(&index, &nothing, 0);
    assert!(!rules::validate(&view, &write).denies());
    let failed = view
        .into_needs()
        .into_iter()
        .map(|need| {
            (need, Answer::Failed(Unconfirmed { cause: "out of time".into(), is_watched: true }).into())
        })
        .collect();
    let verdict = rules::validate(&View::new(&index, &failed, 0), &write).verdicts.remove(0);
    assert!(verdict.effect == Effect::Unchecked && verdict.message.contains("unconfirmed (out of time)"));
}

#[test]
fn a_gate_that_runs_out_of_time_allows_with_a_warning() {
    let app = app(&[], &[policy(json!({"reservedIssuers": [{"name": "ca"}]}))]);
    let stray = record("ui", "ui/web", 1, "pending-install", &[&issuer("ca")]);
    let response = review_within(std::time::Duration::ZERO, &app, Route::Validate, Some(&stray), None);
    assert!(
        response["allowed"] == true && response["warnings"].to_string().contains("took too long"),
        "{response}"
    );
}

#[test]
fn an_unowned_issuer_is_adopted_only_with_a_title_to_it() {
    let bare = issuer("ca");
    let upgrade = record("ui", "ui/web", 2, "pending-upgrade", &[&bare]);
    let deployed = |storage| record(storage, "ui/web", 1, "deployed", &[&bare]);
    for (case, cache, expected) in [
        ("no title", vec![bare.clone()], "deny: release-gate"),
        ("its deployed record", vec![bare.clone(), deployed("ui")], ""),
        (
            "a failed revision",
            vec![bare.clone(), record("ui", "ui/web", 1, "failed", &[&bare])],
            "deny: release-gate",
        ),
        ("a trusted record", vec![bare.clone(), deployed("flux-system")], ""),
        ("handover", vec![bare.annotate(TRANSFER_TO, "ui/web")], ""),
        ("declared", vec![bare.clone(), policy(json!({"claims": [claim(&bare, "ui/web")]}))], ""),
    ] {
        assert_eq!(verdict(&[], &cache, Some(&upgrade), None), expected, "{case}");
    }
}

#[test]
fn duplicate_helm_releases() {
    let aimed = |namespace, name, suspend: bool| {
        helm_release(
            namespace,
            name,
            json!({"releaseName": "db", "storageNamespace": "apps", "suspend": suspend}),
        )
    };
    let new = aimed("apps", "second", false);
    let mut deleting = aimed("apps", "first", false);
    deleting["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    for (case, other, old, expected) in [
        ("beside it", aimed("apps", "first", false), None, "deny"),
        ("trusted", aimed("flux-system", "first", false), None, "deny"),
        ("untrusted", aimed("far", "first", false), None, "warn"),
        ("already there", aimed("apps", "first", false), Some(&new), "warn"),
        ("suspended", aimed("apps", "first", true), None, ""),
        ("being deleted", deleting, None, "deny"),
        ("resumed", aimed("apps", "first", false), Some(&aimed("apps", "second", true)), "deny"),
        ("itself", new.clone(), Some(&new), ""),
    ] {
        let expected =
            if expected.is_empty() { String::new() } else { format!("{expected}: duplicate-helmrelease") };
        assert_eq!(verdict(&[], &[other], Some(&new), old), expected, "{case}");
    }
}

#[test]
fn a_change_of_a_helm_releases_name_or_namespaces_warns_of_the_uninstall() {
    let old = helm_release("apps", "db", json!({}));
    for (spec, expected) in [
        (json!({"releaseName": "other"}), "warn: release-target"),
        (json!({"releaseName": "db", "targetNamespace": "prod"}), "warn: release-target"),
        (json!({"storageNamespace": "prod"}), "warn: release-target"),
        (json!({"releaseName": "db", "targetNamespace": "apps", "storageNamespace": "apps"}), ""),
    ] {
        assert_eq!(
            verdict(&[], &[], Some(&helm_release("apps", "db", spec.clone())), Some(&old)),
            expected,
            "{spec}"
        );
    }
}

#[test]
fn listed_users_alone_decide_about_an_issuer_that_names_no_release() {
    let rendered = issuer("ca").label("helm.sh/chart", "pki-1.0.0").label(MANAGED_BY, "Helm");
    for (users, object, expected) in [
        (json!(["someone"]), &rendered, ""),
        (json!(["someone"]), &rendered.owned_by("ui/web"), "deny: reserved-issuer"),
        (json!(["pki"]), &rendered, "deny: reserved-issuer"),
        (json!([]), &rendered, "deny: reserved-issuer"),
    ] {
        let cache = [policy(json!({"reservedIssuers": [{"name": "ca", "users": users}]}))];
        assert_eq!(verdict(&[], &cache, Some(object), None), expected, "{users}");
    }
}
