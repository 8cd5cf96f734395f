//! `check` on Helmfile states, with the real helmfile.

use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{common::*, place::with_each_helm, support::*};

fn run_in(folder: &Path, line: &str) -> Output {
    let mut shell = with_path(command("sh"));
    for name in ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "HELMFILE_CACHE_HOME"] {
        shell.env(name, folder.join(name));
    }
    run(shell.env("HELMFILE_HELM_BINARY", "helm4").current_dir(folder).args(["-c", line]))
}

fn release(name: &str, chart: &Chart, more: Value) -> Value {
    merged(json!({"name": name, "namespace": "certs", "chart": chart.path()}), more)
}

#[test]
fn a_release_in_two_states_and_a_need_across_states_are_both_reported() {
    let (folder, chart) = (TempDir::new().unwrap(), Chart::new(&[config_map("", "settings")]));
    let folder = folder.path();
    write(folder, "helmfile.yaml", "helmfiles: [platform/helmfile.yaml, apps/helmfile.yaml]");
    let platform = [release("issuer", &chart, json!({})), release("db", &chart, json!({}))];
    write(folder, "platform/helmfile.yaml", stream(&[json!({"releases": platform})]));
    let apps = [
        release("issuer", &chart, json!({"condition": "issuer.enabled"})),
        release("web", &chart, json!({"needs": ["db", "issuer"]})),
        release("db", &chart, json!({"namespace": "other"})),
        release("db", &chart, json!({"kubeContext": "far"})),
    ];
    let values = json!([{"issuer": {"enabled": false}, "password": SECRET_VALUE}]);
    write(folder, "apps/helmfile.yaml", stream(&[json!({"values": values, "releases": apps})]));

    for line in
        ["helmfile build | titledeed check -o json -", "titledeed check -o json --helmfile helmfile.yaml"]
    {
        let report = json_of(&run_in(folder, line), 1);
        assert_eq!(findings(&report), ["duplicate-release -", "undeclared-need -"], "{report:#}");
        let [twice, need] = [0, 1].map(|at| report["findings"][at]["message"].as_str().unwrap());
        for phrase in
            ["certs/issuer", "platform/helmfile.yaml", "apps/helmfile.yaml (condition issuer.enabled)"]
        {
            assert!(twice.contains(phrase), "{twice}");
        }
        assert!(
            need.contains("certs/web needs certs/db") && need.contains("platform/helmfile.yaml"),
            "{need}"
        );
    }
    says(
        &run_in(folder, "helmfile -f platform/helmfile.yaml build | titledeed check -"),
        0,
        &["2 release declarations"],
    );
    says(
        &run_in(folder, "helmfile -f missing.yaml build | titledeed check -"),
        2,
        &["standard input is empty"],
    );
    says(&run_in(folder, "titledeed check helmfile.yaml"), 2, &["has not been built"]);
}

#[test]
fn a_rendered_reserved_issuer_is_a_finding_and_a_state_that_fails_is_an_error() {
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "reader");
    let issuer = Chart::new(&[cluster_issuer("corp-ca"), role.clone(), config_map("", "settings")]);
    let plain = Chart::new(&[role, config_map("", "settings")]);
    write(folder, "policy.yaml", stream(&[policy("p", json!({"reservedIssuers": [{"name": "corp-ca"}]}))]));
    let environments = json!({"default": {"values": [{"ca": {"enabled": false}}]}, "prod": {"values": [{"ca": {"enabled": true}}]}});
    let releases = [
        release("ca", &issuer, json!({"condition": "ca.enabled"})),
        release("web", &plain, json!({"namespace": "ui"})),
    ];
    write(
        folder,
        "states/1.yaml",
        stream(&[json!({"environments": environments}), json!({"releases": releases})]),
    );
    let check = "titledeed check --policy policy.yaml --helmfile states";

    says(&run_in(folder, check), 0, &["0 findings"]);
    let report = json_of(&run_in(folder, &format!("{check} -e default -e prod -o json")), 1);
    // The two ConfigMaps go to different namespaces, though the rendered text does not say so.
    assert_eq!(findings(&report), ["listed-twice reader", "reserved-issuer corp-ca"]);
    assert!(report["findings"][1]["message"].as_str().unwrap().contains("release certs/ca"), "{report:#}");

    let broken = Chart::new(&[]);
    write(Path::new(broken.path()), "templates/a.yaml", format!("{{{{ fail \"{SECRET_VALUE}\" }}}}"));
    write(
        folder,
        "states/2.yaml.gotmpl",
        stream(&[json!({"releases": [release("late", &broken, json!({}))]})]),
    );
    says(&run_in(folder, check), 2, &["helmfile template failed"]);

    write(
        folder,
        "states/2.yaml.gotmpl",
        format!("# {SECRET_VALUE}\nreleases: {{{{ requiredEnv \"NO_SUCH_VARIABLE\" }}}}"),
    );
    let build = run_in(folder, "helmfile --sequential-helmfiles -f states build");
    assert!(!build.succeeded() && build.stdout.contains("name: web"), "{build:?}");
    says(&run_in(folder, check), 2, &["helmfile build failed", "run: helmfile --file states build"]);
}

/// `web` needs `db`, and only `web` has the label `tier: web`. `states` is the root state's `helmfiles`.
fn check_needs(states: Value, need: &str, flags: &str) -> Output {
    let (folder, chart) = (TempDir::new().unwrap(), Chart::new(&[config_map("", "settings")]));
    let releases = [
        release("db", &chart, json!({"namespace": "data"})),
        release("web", &chart, json!({"labels": {"tier": "web"}, "needs": [need]})),
    ];
    write(folder.path(), "root/helmfile.yaml", stream(&[json!({"helmfiles": states})]));
    write(
        folder.path(),
        "apps/web.yaml",
        format!("releases:\n- {}\n- {}\n", releases[0], releases[1])
            .replace("\":", "\": ")
            .replace("\"name\"", "name"),
    );
    run_in(folder.path(), &format!("titledeed check --helmfile root/helmfile.yaml {flags}"))
}

#[test]
fn a_need_that_selectors_filter_out_is_not_undeclared() {
    let states = json!([{"path": "../apps/*.yaml", "selectors": ["tier=web"]}]);
    says(&check_needs(states, "data/db", ""), 0, &["needs data/db, which selectors may have left out"]);
}

#[test]
fn a_mistyped_need_behind_selectors_is_never_a_pass() {
    let states = json!([{"path": "../apps/web.yaml", "selectors": ["tier=web"]}]);
    says(&check_needs(states, "data/bd", ""), 2, &["helmfile template failed"]);
}

#[test]
fn an_undeclared_need_points_to_the_line_of_its_release() {
    let output = check_needs(json!(["../apps/web.yaml"]), "data/bd", "-o github");
    says(&output, 1, &["::error file=apps/web.yaml,line=3,title=undeclared-need::"]);
}

#[test]
fn helmfiles_own_messages_go_to_standard_error_on_request() {
    let folder = TempDir::new().unwrap();
    write(folder.path(), "helmfile.yaml.gotmpl", "releases: {{ fail \"no \\x1b[2J luck\" }}");
    let check = "titledeed check --helmfile helmfile.yaml.gotmpl";
    assert!(!exits(&run_in(folder.path(), check), 2).contains("luck"));
    let shown = run_in(folder.path(), &format!("{check} --show-helmfile-errors"));
    assert!(!exits(&shown, 2).contains('\u{1b}'));
    assert!(shown.stderr.contains("luck") && shown.stdout.is_empty(), "{shown:?}");
}

#[test]
fn installed_false_deletes_data_before_the_others_deploy_unless_the_advice_is_followed() {
    with_each_helm("uninstalled", |at| {
        let (claim, settings) = (volume_claim(&at.ns), config_map(&at.ns, "settings"));
        at.chart("test", &[claim.clone(), settings]);
        at.sh("helm install old ./test").ok();
        let state = |old: Value, others: &[&str]| {
            let release = |name: &str| json!({"name": name, "namespace": at.ns, "chart": "./test"});
            let releases: Vec<_> = [merged(release("old"), old)]
                .into_iter()
                .chain(others.iter().map(|it| release(it)))
                .collect();
            at.file(
                "helmfile.yaml",
                stream(&[json!({"values": [{"old": {"enabled": false}}], "releases": releases})]),
            );
        };
        let check = "titledeed check --helmfile helmfile.yaml --cluster";
        state(json!({"installed": false, "condition": "old.enabled"}), &["new"]);
        assert_eq!(findings(&at.report(check, 1)), ["other-owner db", "other-owner settings"]);

        state(json!({"installed": false}), &["new"]);
        says(&at.sh("titledeed check --helmfile helmfile.yaml"), 0, &["release old has `installed: false`"]);
        let report = at.report(check, 1);
        assert_eq!(findings(&report), ["deletes-data db"], "{report:#}");
        let message = report["findings"][0]["message"].as_str().unwrap();
        assert!(message.contains(&format!("before release {}/new makes an empty one", at.ns)), "{message}");

        let uid = at.get(&claim).ok()["metadata"]["uid"].take();
        at.sh(&format!("{} --yes", message.split_once("first run: ").unwrap().1)).ok();
        says(&at.sh(check), 0, &["0 findings", "settings is deleted by release"]);
        at.sh("helmfile sync").ok();
        let after = at.get(&claim).ok();
        assert_eq!(
            (&after["metadata"]["uid"], &after["metadata"]["deletionTimestamp"]),
            (&uid, &Value::Null)
        );
        assert_eq!(at.owner_of(&claim), "new");
        says(&at.sh(check), 0, &["0 findings"]);
    });
}

#[test]
fn the_states_of_a_folder_are_named_by_their_own_paths() {
    let folder = TempDir::new().unwrap();
    let chart = Chart::new(&[config_map("", "settings")]);
    let state = stream(&[json!({"releases": [release("web", &chart, json!({}))]})]);
    let paths = ["states/a.yaml", "states/b.yaml"].map(|name| write(folder.path(), name, &state));
    let text = exits(&run_in(folder.path(), "titledeed check --helmfile states"), 1);
    assert!(paths.iter().all(|path| text.contains(&format!(" {path}"))), "{text}");
}
