//! What people, controllers and time do to a cluster between two operations. Each returns a line for the log.

use serde_json::json;

use crate::{
    dice::Dice,
    support::{ago, merged, object, owned_by, release_in},
    world::{Shape, Slot, World},
};

/// Makes, changes or deletes one object. `releases` are the story's, as `NAMESPACE/NAME`.
pub fn with_an_object(world: &World, releases: &[String], dice: &mut Dice) -> String {
    let (uids, mut slot) = (world.uids(), dice.pick(&world.slots));
    slot = slot.holder().filter(|holder| !uids.contains_key(holder)).unwrap_or(slot);
    // No chart has the value 2.
    let mut shape = Shape { value: dice.below(3), ..Shape::random(dice) };
    shape.extra &= slot != Slot::Gadget;
    let manager = dice.pick(&["kubectl-edit", "kubectl-client-side-apply", "kubectl", "some-operator"]);
    let (api, object) = (world.cluster.manager(manager).force(), world.object(slot, shape));
    let gone = format!("{}/gone", world.home);
    let owner = dice.pick(&[&gone, &releases[0], &releases[1]]);
    let patch = |metadata| api.patch(&object, json!({"metadata": metadata}));
    let (what, reply) = match (uids.contains_key(&slot), dice.below(100)) {
        (false, 0..50) => (format!("creates {shape:?}"), api.create(&object)),
        (false, 50..70) => (format!("applies {shape:?}"), api.apply(&object)),
        (false, _) => {
            (format!("creates {shape:?} for {owner}"), api.create(&owned_by(object.clone(), owner)))
        }
        (true, 0..30) => (format!("patches to {shape:?}"), api.patch(&object, object.clone())),
        (true, 30..45) => (format!("applies {shape:?}"), api.apply(&object)),
        (true, 45..55) => (format!("replaces with {shape:?}"), api.replace(&object)),
        (true, 55..65) => {
            let keys = owned_by(json!({}), owner);
            (format!("labels it for {owner}"), api.patch(&object, keys))
        }
        (true, 65..72) => ("removes its labels".into(), patch(json!({"labels": null}))),
        (true, 72..82) => {
            ("adds keep".into(), patch(json!({"annotations": {"helm.sh/resource-policy": "keep"}})))
        }
        (true, _) => ("deletes it".into(), api.delete(&object)),
    };
    // A person's change to an immutable field is refused too.
    assert!(reply.succeeded() || reply.code == 422, "{manager} {what}: {reply:?}");
    format!("{slot:?}: {manager} {what} ({})", reply.code)
}

/// Ages or renumbers the records of a release, or leaves the newest as an interrupted Helm would.
pub fn with_records(world: &World, release: &str, dice: &mut Dice) -> String {
    let Some(newest) = world.cluster.records_of(release).pop() else {
        return format!("{release} has no record to age");
    };
    match dice.below(100) {
        0..12 => {
            world.cluster.rewrite(&newest, |it| it["info"]["status"] = "pending-upgrade".into());
            format!("{release} is left pending")
        }
        12..35 => {
            world.cluster.rewrite(&newest, |it| {
                it["info"]["status"] = "uninstalling".into();
                it["info"]["deleted"] = ago(3600).into();
            });
            format!("{release} has been uninstalling for an hour")
        }
        35..60 => {
            renumber(world, release);
            format!("{release} has had more revisions, which Helm has pruned")
        }
        _ => {
            world.cluster.age(release);
            format!("{release} ages by a month")
        }
    }
}

/// Makes the newest revision at least number 9, after which the names of records no longer sort by age.
fn renumber(world: &World, release: &str) {
    let (records, (namespace, name)) = (world.cluster.records_of(release), release.split_once('/').unwrap());
    let number = |record| release_in(record)["version"].as_u64().unwrap();
    let shift = 9_u64.saturating_sub(number(records.last().unwrap()));
    for old in records.iter().rev() {
        let number = number(old) + shift;
        let labels = merged(old["metadata"]["labels"].clone(), json!({"version": number.to_string()}));
        let new = merged(
            object("v1", "Secret", namespace, &format!("sh.helm.release.v1.{name}.v{number}")),
            json!({"metadata": {"labels": labels}, "type": old["type"], "data": old["data"]}),
        );
        world.cluster.delete(old).ok();
        world.cluster.rewrite(&world.cluster.create(&new).ok(), |it| it["version"] = number.into());
    }
}
