//! Objects pass from one HelmRelease to another, and the old one is then deleted, upgraded or renamed.

use std::time::{Duration, Instant};

use crate::harness::*;

/// Two ready HelmReleases that both list `moved`, which the new one has taken.
struct Move {
    old: HelmRelease,
    new: HelmRelease,
    /// As stored.
    moved: Vec<Value>,
    /// Only the old release lists this.
    own: Value,
}

impl Move {
    /// The old release lives in `namespace`, with `spec`. The new one lives in `new_namespace`.
    fn make(flux: &Flux, namespace: &str, new_namespace: &str, spec: Value) -> Self {
        let own = config_map(namespace, "own");
        let settings = config_map(namespace, "settings");
        let password = object("v1", "Secret", namespace, "password");
        let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", namespace);
        let old = flux.deploy(&format!("{namespace}/old"), &[&own, &settings, &password, &role], spec);
        old.ready();
        let moved = [&settings, &password, &role];
        let before = moved.map(|object| flux.get(object).ok()).into();
        let new = flux.deploy(&format!("{new_namespace}/new"), &moved, json!({}));
        new.ready();
        Self { old, new, moved: before, own }
    }

    #[track_caller]
    fn assert_nothing_lost(&self, flux: &Flux) {
        for before in &self.moved {
            let stored = flux.get(before).ok();
            assert_eq!(stored["metadata"]["uid"], before["metadata"]["uid"]);
            assert_eq!(owner(&stored), Some(self.new.id()));
        }
        assert!(is_ready(&self.new.reconcile()));
    }
}

/// Makes a move for each way in which the old release can end, and ends it that way.
fn each_ending(flux: &Flux, new_namespace: impl Fn(&str) -> String) -> [Move; 3] {
    let brief = json!({"uninstall": {"timeout": "3s"}});
    let moves =
        ["deleted", "upgraded", "renamed"].map(|it| Move::make(flux, it, &new_namespace(it), brief.clone()));
    let [deleted, upgraded, renamed] = &moves;
    upgraded.old.ship(&[&upgraded.own]);
    renamed.old.change(json!({"releaseName": "other", "values": {"objects": [renamed.own]}})).ok();
    deleted.old.delete();
    upgraded.old.ready();
    renamed.old.ready();

    assert!(!flux.exists(&deleted.own));
    assert_eq!(owner(&flux.get(&upgraded.own).ok()).unwrap(), "upgraded/old");
    assert_eq!(owner(&flux.get(&renamed.own).ok()).unwrap(), "renamed/other");
    assert!(deleted.old.revisions().is_empty() && renamed.old.revisions().is_empty());
    moves
}

#[test]
fn without_titledeed_the_old_release_deletes_them_and_flux_does_not_notice() {
    let flux = Flux::start();
    for lost in each_ending(&flux, str::to_owned) {
        assert!(lost.moved.iter().all(|object| !flux.exists(object)));
        assert!(is_ready(&lost.new.reconcile()));
    }
}

#[test]
fn they_survive_a_move_within_a_namespace() {
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({}));
    for kept in each_ending(&flux, str::to_owned) {
        kept.assert_nothing_lost(&flux);
        kept.new.delete();
        assert!(kept.moved.iter().all(|object| !flux.exists(object)), "their owner can still delete them");
    }
}

#[test]
fn they_survive_a_move_to_a_release_in_another_namespace() {
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({}));
    for kept in each_ending(&flux, |namespace| format!("{namespace}-new")) {
        kept.assert_nothing_lost(&flux);
    }
}

/// Prints how long each uninstall takes when run with `--nocapture`.
#[test]
fn an_uninstall_waits_for_a_guarded_object_until_its_timeout() {
    const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
    const SHORT_TIMEOUT: Duration = Duration::from_secs(30);
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({}));
    let make = |name, spec| Move::make(&flux, name, name, spec);
    let time_deletion = |case: &Move| {
        let start = Instant::now();
        flux.delete(&case.old.object).ok();
        within(2 * DEFAULT_TIMEOUT, "the HelmRelease is gone", || !flux.exists(&case.old.object));
        let elapsed = start.elapsed();
        println!("{}: gone after {elapsed:.1?}", case.old.id());
        case.assert_nothing_lost(&flux);
        elapsed
    };

    let upgraded = make("upgraded-first", json!({}));
    upgraded.old.ship(&[&upgraded.own]);
    upgraded.old.ready();
    assert!(time_deletion(&upgraded) < SHORT_TIMEOUT);
    assert!(time_deletion(&make("no-wait", json!({"uninstall": {"disableWait": true}}))) < SHORT_TIMEOUT);
    let short = time_deletion(&make("short-timeout", json!({"uninstall": {"timeout": "30s"}})));
    assert!((SHORT_TIMEOUT..DEFAULT_TIMEOUT).contains(&short));
    assert!(time_deletion(&make("defaults", json!({}))) >= DEFAULT_TIMEOUT);
}

#[test]
fn an_upgrade_that_still_lists_them_takes_them_back_until_the_new_release_is_forced() {
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({}));
    let case = Move::make(&flux, "shop", "shop", json!({"uninstall": {"timeout": "3s"}}));
    case.old.change(json!({"values": {"unrelated": true}})).ok();
    case.old.ready();
    assert!(case.moved.iter().all(|object| owner(&flux.get(object).ok()) == Some(case.old.id())));

    run(flux.command("flux").args(["reconcile", "helmrelease", "new", "-n", "shop", "--force"])).ok();
    case.old.delete();
    case.assert_nothing_lost(&flux);
}

#[test]
fn disown_refuses_until_the_helm_release_is_suspended_and_flux_then_spares_the_object() {
    let flux = Flux::start();
    let (leaving, staying) = (config_map("shop", "leaving"), config_map("shop", "staying"));
    let release = flux.deploy("shop/web", &[&leaving, &staying], json!({}));
    release.ready();
    let uid = flux.get(&leaving).ok()["metadata"]["uid"].take();
    let disown =
        || run(flux.command("titledeed").args(["disown", "configmap/leaving", "-n", "shop", "--yes"]));
    disown().fails_with("suspend");
    assert_eq!(owner(&flux.get(&leaving).ok()), Some(release.id()));

    release.change(json!({"suspend": true})).ok();
    disown().ok();
    release.change(json!({"suspend": false, "values": {"objects": [staying]}})).ok();
    release.ready().delete();
    assert!(!flux.exists(&staying));
    assert_eq!(flux.get(&leaving).ok()["metadata"]["uid"], uid);
}

#[test]
fn they_survive_when_the_new_release_fails_and_flux_remediates() {
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({}));
    let remediation = json!({"remediation": {"remediateLastFailure": true}});
    let spec = json!({"timeout": "5s", "install": remediation, "upgrade": remediation});
    // This release is older than the object that it will take.
    let upgraded = flux.deploy("shop/upgraded", &[], spec.clone());
    upgraded.ready();
    let [first, second] = ["first", "second"].map(|name| config_map("shop", name));
    let old = flux.deploy("shop/old", &[&first, &second], json!({"driftDetection": {"mode": "enabled"}}));
    old.ready();
    let before = [&first, &second].map(|object| flux.get(object).ok());

    // No controller runs a Deployment here, so Flux's wait for one times out.
    let installed = flux.deploy("shop/installed", &[&first, &deployment("shop", "one", "one")], spec);
    upgraded.ship(&[&second, &deployment("shop", "two", "two")]);
    installed.stalls();
    upgraded.stalls();
    assert!(flux.list("apps/v1", "Deployment", "shop", "").is_empty(), "their own new objects go");

    old.reconcile();
    for before in &before {
        let stored = flux.get(before).ok();
        assert_eq!(stored["metadata"]["uid"], before["metadata"]["uid"], "{}", flux.path(before));
        assert_eq!(owner(&stored), Some(old.id()), "drift correction brings it home");
    }
}
