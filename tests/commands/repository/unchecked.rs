//! A change is understood or not checked, and what nothing deploys fails nothing.

use super::fleet::*;

#[test]
fn an_unknown_field_stops_only_a_change_of_its_own_deployer() {
    let git = fleet();
    flux(&git, json!({})).commit("Start");
    flux(&git, json!({"interval": "5m", "wait": true})).passes();
    flux(&git, json!({"onlyKinds": ["Secret"]})).is_not_checked("`spec.onlyKinds` of the Kustomization");

    flux(&git, json!({"onlyKinds": ["Secret"]})).commit("Set it");
    git.file("cluster/more.yaml", &[config_map("shop", "more")]).passes();
    git.file("apps/more.yaml", &[config_map("shop", "more")]).is_not_checked("`spec.onlyKinds`");
}

#[test]
fn a_cluster_that_is_spelled_in_another_way_is_not_checked_unless_its_secret_tells() {
    let git = fleet();
    let to = |destination: Value| {
        let moved = json!({"spec": {"destination": merged(json!({"server": ""}), destination)}});
        argo(&git, &[merged(application("db", json!({"path": "apps"})), moved)])
    };
    git.file("apps/claim.yaml", &[claim("shop")]).file("apps/a.yaml", &[config_map("shop", "a")]);
    to(json!({"server": "https://far.invalid"})).commit("Start");
    remove(to(json!({"name": "far"})), "apps/claim.yaml").is_not_checked("names its cluster in another way");

    let labels = json!({"argocd.argoproj.io/secret-type": "cluster"});
    let fields = json!({"metadata": {"labels": labels}, "stringData": {"name": "far", "server": "https://far.invalid"}});
    git.file("argo/far.yaml", &[merged(object("v1", "Secret", "argocd", "far"), fields)])
        .commit("Register it");
    remove(to(json!({"name": "far"})), "apps/claim.yaml").loses_the_claim();
}

#[test]
fn an_artifact_that_cannot_be_read_is_not_checked_when_it_changes() {
    for path in ["apps", "elsewhere"] {
        let git = fleet();
        let artifact = |tag: &str| {
            let spec = json!({"url": "oci://registry.invalid/apps", "ref": {"tag": tag}});
            let source = object("source.toolkit.fluxcd.io/v1", "OCIRepository", "flux-system", "apps");
            git.file("cluster/artifact.yaml", &[merged(source, json!({"spec": spec}))])
        };
        flux(artifact("1"), json!({"path": path, "sourceRef": {"kind": "OCIRepository", "name": "apps"}}))
            .commit("Start");
        git.file("cluster/more.yaml", &[config_map("shop", "more")]).passes();
        artifact("2").is_not_checked("Kustomization flux-system/apps");
    }
}

#[test]
fn a_path_that_leads_nowhere_is_not_checked_and_nor_is_its_repair() {
    let git = fleet();
    flux(git.file("apps/claim.yaml", &[claim("shop")]), json!({})).commit("Start");
    git.git("mv apps store");
    git.is_not_checked("its path ./apps does not exist");
    git.git("mv apps store");
    git.commit("Move it");
    let mended = kustomization("flux-system", "apps", "store", json!({}));
    remove(&git, "store/claim.yaml").file("cluster/apps.yaml", &[mended]).is_not_checked("does not exist");
}

#[test]
fn a_chart_that_no_deployer_reads_is_not_checked_if_something_may_deploy_it() {
    let git = fleet();
    let edit = || git.text("charts/db/values.yaml", "{}");
    git.file("a.yaml", &[config_map("shop", "a")]).commit("Start");
    edit().is_not_checked("nothing in the repository says how it is deployed");

    flux(&git, json!({})).commit("Add a cluster");
    edit().passes();
    let bundle = merged(
        object("fleet.cattle.io/v1alpha1", "GitRepo", "fleet", "db"),
        json!({"spec": {"paths": ["charts/db"]}}),
    );
    git.file("apps/fleet.yaml", &[bundle]).commit("Let another tool deploy it");
    edit().is_not_checked("apps/fleet.yaml names it");

    git.file("other/a.yaml", &[config_map("shop", "other")]).commit("Add what does not lead there");
    says(&edit().check("other --base HEAD"), 0, &["0 findings"]);
}

#[test]
fn a_file_that_nothing_deploys_fails_nothing() {
    let git = fleet();
    git.file("archive/claim.yaml", &[claim("shop")]).file("archive/a.yaml", &[config_map("shop", "a")]);
    flux(&git, json!({})).commit("Start");
    git.text(
        "terraform/a.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n%{ if on ~}\n  a: b\n",
    );
    says(&git.check("."), 0, &["passed over terraform/a.yaml"]);
    remove(&git, "archive/claim.yaml")
        .verdict(0, &["nothing in the repository deploys it: archive/claim.yaml"]);

    git.text("terraform/main.tf", "resource \"a\" \"b\" {\n  path = \"../archive\"\n}\n")
        .commit("Deploy the archive");
    remove(&git, "archive/claim.yaml").loses_the_claim();
}

#[test]
fn a_clusters_folder_has_its_subfolders() {
    let git = fleet();
    let own = |name: &str| [kustomization("flux-system", name, &format!("apps/{name}"), json!({}))];
    git.file("apps/db/claim.yaml", &[claim("shop")]).file("apps/web/a.yaml", &[config_map("shop", "a")]);
    git.file("clusters/prod/db.yaml", &own("db")).file("clusters/prod/web.yaml", &own("web")).commit("Start");
    remove(&git, "clusters/prod/db.yaml").file("clusters/prod/data/db.yaml", &own("db")).passes();
}

#[test]
fn a_clusters_own_artifact_is_not_taken_for_the_whole_repository() {
    let git = fleet();
    let sync =
        json!({"kind": "OCIRepository", "url": "oci://registry.invalid/cluster", "ref": "v1", "path": "./"});
    let instance = object("fluxcd.controlplane.io/v1", "FluxInstance", "flux-system", "flux");
    git.file("clusters/prod/flux.yaml", &[merged(instance, json!({"spec": {"sync": sync}}))]);
    git.file("apps/prod/claim.yaml", &[claim("shop")]).file("apps/prod/a.yaml", &[config_map("shop", "a")]);
    git.commit("Start");

    git.file("apps/staging/a.yaml", &[config_map("shop", "a")]).passes();
    remove(&git, "apps/prod/claim.yaml").loses_the_claim();
}

#[test]
fn a_plugin_that_is_told_a_file_is_not_given_its_neighbours() {
    let git = fleet();
    let told = |name: &str| {
        let plugin = json!({"name": "vault", "env": [{"name": "FILE", "value": format!("{name}.yaml")}]});
        application(name, json!({"path": "apps", "plugin": plugin}))
    };
    git.file("apps/db.yaml", &[claim("shop")]).file("apps/web.yaml", &[config_map("shop", "web")]);
    argo(&git, &[told("db"), told("web")]).commit("Start");
    says(&git.check("."), 0, &["0 findings"]);

    argo(&git, &[told("db"), told("web"), told("more")])
        .file("apps/more.yaml", &[config_map("shop", "more")])
        .passes();
    git.file("apps/web.yaml", &[config_map("shop", "other")]).is_not_checked("Application argocd/web");
    git.text("apps/settings.yaml", "size: 2").is_not_checked("may read apps/settings.yaml");
    remove(argo(&git, &[told("web")]), "apps/db.yaml").loses_the_claim();
}

/// A cluster whose Kustomizations `db` and `web` read those folders of one OCI artifact.
fn reading_an_artifact(git: &Git, settings_of_db: Value) -> &Git {
    let source = object("source.toolkit.fluxcd.io/v1", "OCIRepository", "flux-system", "infra");
    let source = merged(source, json!({"spec": {"url": "oci://registry.invalid/infra"}}));
    let reference = json!({"sourceRef": {"kind": "OCIRepository", "name": "infra"}});
    let db = kustomization("flux-system", "db", "./db", merged(reference.clone(), settings_of_db));
    git.file("cluster/infra.yaml", &[source, db, kustomization("flux-system", "web", "./web", reference)])
}

#[test]
fn an_artifact_is_made_of_the_folder_that_has_its_paths() {
    let git = fleet();
    git.file("infra/db/claim.yaml", &[claim("shop")]).file("infra/db/a.yaml", &[config_map("shop", "a")]);
    git.file("infra/web/b.yaml", &[config_map("shop", "b")]);
    git.text("infra/kustomization.yaml", "resources: [web/b.yaml, long-gone]");
    git.text("Makefile", "push:\n\tflux push artifact oci://registry.invalid/infra --path=infra/\n");
    reading_an_artifact(&git, json!({})).commit("Start");

    git.file("infra/web/b.yaml", &[config_map("shop", "c")]).passes();
    reading_an_artifact(&git, json!({"targetNamespace": "other"})).loses_the_claim();
    remove(&git, "infra/db/claim.yaml").loses_the_claim();

    reading_an_artifact(&git, json!({"prune": false})).commit("Stop pruning");
    remove(&git, "infra/db/claim.yaml").passes();
}

#[test]
fn an_artifact_that_two_folders_fit_is_not_guessed() {
    let git = fleet();
    for folder in ["prod", "staging"] {
        git.file(&format!("{folder}/db/claim.yaml"), &[claim("shop")]);
        git.file(&format!("{folder}/web/b.yaml"), &[config_map("shop", "b")]);
    }
    reading_an_artifact(&git, json!({})).commit("Start");
    reading_an_artifact(&git, json!({"targetNamespace": "other"})).is_not_checked("not in this repository");
}

/// Kustomization `apps` has deployed the claim. Since then, two commits have listed a file that does not exist.
fn broken_base() -> Git {
    let git = fleet();
    git.file("apps/claim.yaml", &[claim("shop")]).file("apps/a.yaml", &[config_map("shop", "a")]);
    flux(git.text("apps/kustomization.yaml", "resources: [a.yaml, claim.yaml]"), json!({})).commit("Start");
    git.text("apps/kustomization.yaml", "resources: [a.yaml, calim.yaml]").commit("Break it");
    git.text("apps/kustomization.yaml", "resources: [a.yaml, clam.yaml]").commit("Try again");
    git
}

#[test]
fn the_repair_of_a_broken_build_is_compared_with_the_last_good_one() {
    let git = broken_base();
    let listing = |files: &str| git.text("apps/kustomization.yaml", &format!("resources: [{files}]"));
    listing("a.yaml, claim.yaml")
        .verdict(0, &["0 findings", "does not build in the base, so it was compared"]);
    listing("a.yaml").loses_the_claim();
    listing("a.yaml, clim.yaml").is_not_checked("clim.yaml is not in the repository");
    remove(&git, "cluster/apps.yaml").loses_the_claim();
}

#[test]
fn a_repair_is_not_checked_if_the_deployer_has_changed_since_its_last_good_build() {
    let git = broken_base();
    flux(&git, json!({"targetNamespace": "other"})).commit("Move it");
    git.text("apps/kustomization.yaml", "resources: [a.yaml, claim.yaml]").is_not_checked("clam.yaml");
}

#[test]
fn the_repair_of_a_broken_pin_is_not_compared_with_the_branch() {
    let git = fleet();
    let listing = |files: &str| git.text("apps/kustomization.yaml", &format!("resources: [{files}]"));
    let pin = |tag: &str| git.file("cluster/pin.yaml", &[git_source("pin", json!({"ref": {"tag": tag}}))]);
    listing("missing.yaml").file("apps/a.yaml", &[config_map("shop", "a")]).commit("Break it");
    git.git("tag v1");
    listing("a.yaml");
    flux(pin("v1"), json!({"sourceRef": {"name": "pin"}})).commit("Mend the branch");
    git.git("tag v2");
    git.commit("Wait");
    pin("v2").is_not_checked("missing.yaml");
}

#[test]
fn the_deployers_of_a_deleted_cluster_folder_may_still_run() {
    let git = fleet();
    flux(git.file("apps/claim.yaml", &[claim("shop")]), json!({}));
    let other = kustomization("flux-system", "flux-system", "other", json!({}));
    git.file("other/sync.yaml", &[git_source("flux-system", json!({})), other]).commit("Start");

    remove(&git, "cluster").verdict(0, &["not compared: cluster"]);
    // Flux prunes nothing for a path that is gone, but it does for one that has lost a file.
    remove(&git, "cluster apps").verdict(0, &["not compared: cluster"]);
    remove(&git, "cluster apps/claim.yaml").is_not_checked("Kustomization flux-system/apps may still run");
}

#[test]
fn a_deployer_that_nothing_deletes_may_still_run() {
    let git = fleet();
    flux(git.file("apps/claim.yaml", &[claim("shop")]), json!({})).commit("Start");
    remove(&git, "cluster apps/claim.yaml").is_not_checked("Kustomization flux-system/apps may still run");

    let root = kustomization("flux-system", "flux-system", "cluster", json!({"prune": false}));
    git.file("cluster/sync.yaml", &[git_source("flux-system", json!({})), root]).commit("Stop pruning");
    remove(&git, "cluster/apps.yaml").passes();
    remove(&git, "cluster/apps.yaml apps").passes();
    remove(&git, "cluster/apps.yaml apps/claim.yaml").is_not_checked("nothing deletes it");
}

#[test]
fn an_application_that_a_root_takes_in_is_not_changed_unseen() {
    let git = fleet();
    let db = |path| application("db", json!({"path": path}));
    git.file("apps/claim.yaml", &[claim("shop")]).file("apps/a.yaml", &[config_map("shop", "a")]);
    git.file("other/a.yaml", &[config_map("shop", "a")]).file("loose/db.yaml", &[db("apps")]);
    argo(&git, &[config_map("argocd", "a")]).commit("Start");
    let take_in = || argo(&git, &[config_map("argocd", "a"), application("loose", json!({"path": "loose"}))]);

    take_in().passes();
    remove(take_in(), "apps/claim.yaml").is_not_checked("Application argocd/db may still run");
    take_in().file("loose/db.yaml", &[db("other")]).is_not_checked("Application argocd/db may still run");
}
