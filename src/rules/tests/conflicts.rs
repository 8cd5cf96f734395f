use serde_json::{Value, json};

use crate::{
    admission::Route,
    cache::{Answer, Fresh, View},
    names::*,
    rules::{self, Effect, Write},
    testing::*,
};

/// "deny: RULE", "warn: RULE" or "".
fn verdict(flags: &[&str], cache: &[Value], new: Option<&Value>, old: Option<&Value>) -> String {
    let response = review(&app(flags, cache), Route::Validate, new, old);
    let rule = response["auditAnnotations"].as_object().and_then(|notes| notes.keys().next_back());
    rule.map(|rule| format!("{}: {rule}", if response["allowed"] == true { "warn" } else { "deny" }))
        .unwrap_or_default()
}

const DENY: &[&str] = &["--on-takeover", "deny"];

#[test]
fn takeover() {
    let bare = config_map("ui", "a");
    let (old, new) = (bare.owned_by("ui/a"), bare.owned_by("ui/b"));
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
    let exempting_itself = new.annotate(IGNORE, "true").annotate(TRANSFER_TO, "ui/b");
    assert_eq!(
        verdict(DENY, &lists("ui", "deployed"), Some(&exempting_itself), Some(&old)),
        "deny: takeover"
    );
}

#[test]
fn a_claimed_issuer_name() {
    let bare = issuer("ca");
    let (as_a, as_b) = (bare.owned_by("a/a"), bare.owned_by("b/b"));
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
fn delete_guard() {
    let bare = config_map("ui", "a");
    let (owned, kept) = (bare.owned_by("ui/new"), bare.annotate(RESOURCE_POLICY, "keep"));
    let old = |revision, status, objects: &[&Value]| record("ui", "ui/old", revision, status, objects);
    let (leaving, listing) = (old(1, "uninstalling", &[&bare]), old(1, "deployed", &[&bare]));
    let dropping = vec![listing.clone(), old(2, "pending-upgrade", &[])];
    let far = record("far", "far/old", 1, "uninstalling", &[&bare]);
    for (case, cache, object, refused) in [
        ("uninstall", vec![leaving.clone()], &owned, true),
        ("upgrade", dropping.clone(), &owned, true),
        ("rollback", vec![listing.clone(), old(2, "pending-rollback", &[])], &owned, true),
        ("stuck", vec![leaving.label("modifiedAt", "1000000000")], &owned, false),
        ("dated in the future", vec![leaving.label("modifiedAt", "9000000000")], &owned, false),
        ("at rest", vec![listing.clone()], &owned, false),
        ("an upgrade that keeps it", vec![listing, old(2, "pending-upgrade", &[&bare])], &owned, false),
        ("Helm would spare it", vec![old(1, "uninstalling", &[&kept])], &owned, false),
        ("Helm would not prune it", dropping, &kept.owned_by("ui/new"), false),
        ("its own", vec![leaving.clone()], &bare.owned_by("ui/old"), false),
        ("no owner", vec![leaving.clone()], &bare, false),
        (
            "both leaving",
            vec![leaving.clone(), record("ui", "ui/new", 1, "uninstalling", &[&bare])],
            &owned,
            false,
        ),
        ("opt-out", vec![leaving], &owned.annotate(IGNORE, "true"), false),
        ("untrusted", vec![far.clone(), owned.clone()], &owned, false),
        (
            "seen to own it before",
            vec![far, bare.owned_by("far/old"), bare.owned_by("far/new"), owned.clone()],
            &owned,
            true,
        ),
    ] {
        assert_eq!(
            verdict(&[], &cache, None, Some(object)),
            if refused { "deny: delete-guard" } else { "" },
            "{case}"
        );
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
            "warn: release-gate"
        );
    }
}

#[test]
fn a_record_that_cannot_be_confirmed_refuses_nothing() {
    let bare = config_map("ui", "a");
    let app = app(DENY, &[record("ui", "ui/a", 1, "deployed", &[&bare])]);
    let (index, key) = (app.cache.read(), key(&bare));
    let (old, new) = (facts(&bare.owned_by("ui/a")), facts(&bare.owned_by("ui/b")));
    let write = Write { old: Some(&old), ..Write::create(&key, &new) };
    let nothing = Fresh::new();
    let view = View::new(&index, &nothing, 0);
    assert!(!rules::validate(&view, &write).denies());
    let failed =
        view.into_needs().into_iter().map(|need| (need, Answer::Failed("out of time".into()))).collect();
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
        ("its own word", vec![bare.clone(), deployed("ui")], "deny: release-gate"),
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
        ("being deleted", deleting, None, ""),
        ("itself", new.clone(), Some(&new), ""),
    ] {
        let expected =
            if expected.is_empty() { String::new() } else { format!("{expected}: duplicate-helmrelease") };
        assert_eq!(verdict(&[], &[other], Some(&new), old), expected, "{case}");
    }
}
