//! What a Flux user sees when the release gate refuses, and how it ends.

use crate::harness::*;

#[test]
fn a_refusal_shows_in_the_status_and_clears_once_its_cause_is_gone() {
    let flux = Flux::start();
    let _titledeed = flux.titledeed(json!({"onTakeover": "deny"}));
    let [first, second, own] = ["first", "second", "own"].map(|name| config_map("shop", name));
    let holder = flux.deploy("shop/holder", &[&first, &second], json!({}));
    let upgrading = flux.deploy("shop/upgrading", &[&own], json!({}));
    holder.ready();
    upgrading.ready();

    // Neither has retries. Flux tries again all the same, as the refusal stored no revision.
    let installing = flux.deploy("shop/installing", &[&first], json!({}));
    upgrading.ship(&[&own, &second]);
    for release in [&installing, &upgrading] {
        release.fails_with("belongs to release shop/holder, which still lists it");
        release.fails_with(&format!("titledeed.dev/transfer-to={}", release.id()));
        let stored = release.until("is refused again", |it| it["status"]["failures"].as_u64() >= Some(3));
        assert!(condition(&stored, "Stalled").is_null());
    }
    assert!(installing.revisions().is_empty());
    assert_eq!(upgrading.revisions(), ["deployed"]);

    // One cause ends by a handover, and the other because the holder drops the object.
    flux.patch(&first, json!({"metadata": {"annotations": {"titledeed.dev/transfer-to": installing.id()}}}))
        .ok();
    installing.ready();
    holder.ship(&[]);
    holder.ready();
    upgrading.ready();
    assert_eq!(owner(&flux.get(&first).ok()), Some(installing.id()));
    assert_eq!(owner(&flux.get(&second).ok()), Some(upgrading.id()));
}
