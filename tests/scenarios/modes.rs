//! Audit mode, Pause, and how decisions are made visible.

use crate::steps::*;

#[test]
fn audit_mode_changes_and_denies_nothing_whether_whole_per_rule_or_paused() {
    let cluster = Cluster::start();
    let mut titledeed = cluster.titledeed(json!({"mode": "audit"}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let bare = config_map("ui", "settings");
    let issuer = owned_by(cluster_issuer("corp-ca"), "ui/web");
    let existing = cluster.create(&config_map("ui", "existing")).ok();
    cluster.declare(
        "p",
        json!({"claims": [web.claim(&bare), web.claim(&existing)], "reservedIssuers": [{"name": "corp-ca"}]}),
    );
    let dry = cluster.dry_run();
    let only_warns = || {
        assert_eq!(owner(&dry.create(&bare).warns("(audit) would repair ConfigMap ui/settings")), None);
        dry.create(&issuer).warns("(audit) would deny: ClusterIssuer corp-ca is reserved");
    };
    eventually("backfill says what it would do", || decisions(&titledeed, "stamp", "would_repair") == 1.0);
    only_warns();
    assert!(web.install(&[&cluster_issuer("corp-ca")]).ok().contains("would deny"));
    web.uninstall().ok();
    assert_eq!(decisions(&titledeed, "release-gate", "would_deny"), 1.0);
    titledeed.kill();
    dry.create(&issuer).ok();

    titledeed.reconfigure(json!({"auditRules": ["backfill", "reserved-issuer"]}));
    eventually("backfill says what it would do", || decisions(&titledeed, "stamp", "would_repair") == 1.0);
    assert_eq!(owner(&dry.create(&bare).ok()), Some(web.id()));
    dry.create(&issuer).warns("would deny");

    let own_namespace = object("v1", "Namespace", "", NAMESPACE);
    cluster.annotate(&own_namespace, "titledeed.dev/paused", "true").ok();
    titledeed.reconfigure(json!({}));
    eventually("backfill says what it would do", || decisions(&titledeed, "stamp", "would_repair") == 1.0);
    only_warns();
    assert_eq!(cluster.get(&existing).ok(), existing);

    cluster.annotate(&own_namespace, "titledeed.dev/paused", Value::Null).ok();
    within(BACKFILL, "it enforces again", || cluster.owner_of(&existing) == Some(web.id()));
    dry.create(&issuer).fails_with(403, "is reserved");
    cluster.annotate(&own_namespace, "titledeed.dev/paused", "true").ok();
    within(BACKFILL, "it pauses with no restart", || titledeed.metric("titledeed_paused", &[]) == 1.0);
    only_warns();
}

#[test]
fn decisions_show_in_events_and_the_audit_log_but_a_dry_run_raises_no_event() {
    let folder = tempfile::tempdir().unwrap();
    let rules = folder.path().join("policy.yaml");
    let log = folder.path().join("audit.log");
    let audit = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, namespaces: [ui]}]";
    std::fs::write(&rules, audit).unwrap();
    let apiserver_args = vec![
        format!("--audit-policy-file={}", rules.display()),
        format!("--audit-log-path={}", log.display()),
    ];
    let cluster = Cluster::start_with(ClusterOptions { apiserver_args, ..Default::default() });
    let titledeed = cluster.titledeed(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let [dry, real] = ["dry", "real"].map(|name| config_map("ui", name));
    cluster.declare(
        "p",
        json!({"claims": [web.claim(&dry), web.claim(&real)], "reservedIssuers": [{"name": "corp-ca"}]}),
    );

    cluster.dry_run().create(&dry).ok();
    cluster.create(&real).ok();
    (0..10).for_each(|_| drop(cluster.replace(&real).ok()));
    cluster.create(&owned_by(cluster_issuer("corp-ca"), "ui/web")).fails_with(403, "is reserved");
    let events = eventually_some("the refusal, which came last, has its Event", || {
        let events = cluster
            .list("v1", "Event", "", "")
            .into_iter()
            .filter(|event| event["source"]["component"] == "titledeed");
        let mut events: Vec<_> =
            events.map(|event| format!("{} {}", event["reason"], event["involvedObject"]["name"])).collect();
        events.sort();
        events.iter().any(|event| event.contains("Refused")).then_some(events)
    });
    assert_eq!(events, [r#""Refused" "corp-ca""#, r#""Repaired" "real""#, r#""Repaired" "real""#]);
    assert!(
        cluster
            .kubectl(&["describe", "configmap/real", "-n", "ui"])
            .ok()
            .contains("stamp for release ui/web")
    );

    let annotation = r#""ownership.titledeed.dev/preserve":"repaired: app.kubernetes.io/managed-by, meta.helm.sh/release-name"#;
    eventually("the audit log has it", || std::fs::read_to_string(&log).unwrap().contains(annotation));
    let lines = titledeed.logs();
    let line: Value =
        serde_json::from_str(lines.lines().find(|line| line.contains("\"preserve\"")).unwrap()).unwrap();
    assert_eq!((&line["object"], &line["outcome"]), (&json!("ConfigMap ui/real"), &json!("repaired")));

    let scraped = folder.path().join("metrics");
    std::fs::write(&scraped, titledeed.metrics().0).unwrap();
    run(command("promtool").args(["check", "metrics"]).stdin(std::fs::File::open(scraped).unwrap())).ok();
}

#[test]
fn a_policy_is_validated_explained_and_reports_on_each_entry() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    let [web, rival] = ["web", "rival"].map(|name| cluster.release(Helm::V4, "ui", name));
    let [held, absent, tied] = ["held", "absent", "tied"].map(|name| config_map("ui", name));
    for (spec, reason) in [
        (json!({"waitRules": [{"selector": {}, "wait": "Off"}]}), "Unsupported value"),
        (json!({"claims": [{"object": {"kind": "ConfigMap", "name": "a"}}]}), "release: Required value"),
        (
            json!({"claims": [merged(web.claim(&cluster_issuer("a")), json!({"restoreData": true}))]}),
            "only to ConfigMaps",
        ),
    ] {
        cluster.create(&policy("bad", spec)).fails_with(422, reason);
    }
    cluster.create(&held).ok();
    let bad_selector = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    let spec = json!({
        "claims": [web.claim(&held), web.claim(&absent), web.claim(&tied), rival.claim(&tied)],
        "reservedIssuers": [{"name": "corp-ca"}],
        "waitRules": [{"selector": {}, "wait": "Disabled"}, {"selector": bad_selector, "wait": "Disabled"}],
    });
    let status = cluster.declare("platform", spec);
    let states: Vec<_> = status["entries"].as_array().unwrap().iter().map(|entry| &entry["state"]).collect();
    assert_eq!(states, ["Invalid", "Conflict", "Conflict", "Unmatched", "Unmatched", "InForce", "InForce"]);
    assert_eq!(owner(&cluster.create(&tied).warns("releases ui/rival, ui/web all claim it")), None);

    let table = cluster.kubectl(&["get", "ownershippolicies"]).ok();
    assert!(
        table.contains("False") && table.contains("2 in force, 2 unmatched, 2 in conflict, 1 invalid"),
        "{table}"
    );
    eventually("kubectl explains the fields", || {
        cluster
            .kubectl(&["explain", "ownershippolicy.spec.claims.restoreData"])
            .text()
            .contains("When stamping a ConfigMap")
    });
}

#[test]
fn a_policys_status_is_right_again_after_a_change_and_its_reversal() {
    let cluster = Cluster::start();
    let (_titledeed, proxy) = cluster.titledeed_behind_proxy(json!({}));
    let web = cluster.release(Helm::V4, "ui", "web");
    let claimed = config_map("ui", "claimed");
    cluster.declare("p", json!({"claims": [web.claim(&claimed)]}));
    let witness = config_map("ui", "witness");
    cluster.declare("witness", json!({"claims": [web.claim(&witness)]}));
    let state_of = |name| cluster.get(&policy(name, json!({}))).ok()["status"]["entries"][0]["state"].take();
    let state = || state_of("p");
    // A watch keeps order, so once this policy has a status, the replica has seen the two changes before it.
    cluster.declare("marker", json!({}));
    // The replica does not see the status that it writes for the change until after the reversal.
    proxy.hold_only("/ownershippolicies");
    cluster.create(&claimed).ok();
    eventually("the change is reported", || state() == "InForce");
    cluster.delete(&claimed).ok();
    cluster.create(&witness).ok();
    eventually("a later change is reported", || state_of("witness") == "InForce");
    proxy.release();
    eventually("the reversal is reported", || state() == "Unmatched");
}

#[test]
fn a_large_policys_status_is_bounded_and_starts_with_its_problems() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    let [web, rival] = ["web", "rival"].map(|name| cluster.release(Helm::V4, "ui", name));
    let mut claims: Vec<_> = (0..8000).map(|n| web.claim(&config_map("ui", &format!("c{n}")))).collect();
    claims.push(rival.claim(&config_map("ui", "c7999")));
    let status = cluster.declare("large", json!({"claims": claims}));
    let entries = status["entries"].as_array().unwrap();
    let first: Vec<_> = entries.iter().take(3).map(|entry| &entry["entry"]).collect();
    assert_eq!(first, ["claims[7999]", "claims[8000]", "claims[0]"]);
    assert_eq!(entries.len(), 100);
    let counts = "0 in force, 7999 unmatched, 2 in conflict, 0 invalid; 100 are listed, problems first";
    assert_eq!(status["conditions"][0]["message"], counts);

    claims.pop();
    assert_eq!(cluster.declare("large", json!({"claims": claims}))["conditions"][0]["status"], "True");
}

#[test]
fn a_policys_status_follows_helm_releases_and_other_policies() {
    let cluster = Cluster::start();
    let _titledeed = cluster.titledeed(json!({}));
    let [web, rival] = ["web", "rival"].map(|name| cluster.release(Helm::V4, "ui", name));
    let claimed = config_map("ui", "claimed");
    let spec = |release: &Release, wait| {
        let rule = json!({"selector": {"matchLabels": {"team": "a"}}, "wait": wait});
        json!({"claims": [release.claim(&claimed)], "waitRules": [rule]})
    };
    cluster.declare("p", spec(&web, "Disabled"));
    let becomes = |counts: &str| {
        eventually(counts, || {
            cluster.get(&policy("p", json!({}))).ok()["status"]["conditions"][0]["message"] == counts
        });
    };
    let flux = cluster.create(&labelled(&helm_release("ui", "db"), "team", "a")).ok();
    becomes("1 in force, 1 unmatched, 0 in conflict, 0 invalid");
    let other = cluster.create(&policy("q", spec(&rival, "Enabled"))).ok();
    becomes("0 in force, 0 unmatched, 2 in conflict, 0 invalid");
    cluster.delete(&other).ok();
    cluster.delete(&flux).ok();
    becomes("0 in force, 2 unmatched, 0 in conflict, 0 invalid");
}
