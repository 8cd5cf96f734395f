//! The dry run of a template under Helm's `--force`.

use serde_json::Value;

use super::{DryRunner, changes};
use crate::{
    cluster::DryRun,
    inspect::probe::{refusal::fields, replacement},
    model::{manifest::ManifestObject, object::Live, text},
    simulate::helm::{Cause, ClientPatch, DryRunAnswer},
};

impl DryRunner<'_> {
    /// Tries the write of `--force`, and compares the result with the patch that Helm would send without that flag.
    pub(super) async fn overwrite(&self, object: &ManifestObject, live: &Live, body: Value) -> DryRunAnswer {
        let key = object.key();
        let mut answer = DryRunAnswer::default();
        let patch = ClientPatch::new(self.deploy, object, live, body.clone());
        let patched = self.api.dry_run(key, &patch.body, DryRun::Patch).await;
        let strict = self.forecast.is_strict(self.deploy, object, true);
        match (replacement::dry_run(self.api, live, body.clone(), strict).await, patched) {
            (Err(error), _) if self.meets_outdated_crd(object, &error, &mut answer) => {}
            (Ok(replaced), patched) => {
                let resets = format!("what the chart does not set on {key}");
                match patched.map(|patched| replacement::resets(&patched, &replaced)) {
                    Ok(lost) if lost.is_empty() => {}
                    Ok(lost) => {
                        answer.report.note(format!("--force resets {resets}: {}", text::first_few(lost)))
                    }
                    Err(_) => answer.report.note(format!("--force may reset {resets}")),
                }
                answer.changed = changes(live, &replaced);
                answer.is_conclusive = true;
            }
            (Err(error), Ok(_)) if error.code == 422 && error.denier.is_none() => {
                let at = text::listed(fields(&error));
                let why = format!(
                    "must keep what the cluster gave it ({at}), and --force removes that; drop the flag"
                );
                answer.cause = Some(Cause::Rejected(why));
                answer.is_conclusive = true;
            }
            (Err(error), _) if let Some(fields) = self.immutable_fields(live, &body, &error) => {
                answer.cause = Some(Cause::Immutable(fields));
                answer.is_conclusive = true;
            }
            (Err(error), _) => {
                answer.cause = self.written_kinds.cause_of(object.key(), &error, &mut answer.report);
                answer.is_conclusive = answer.cause.is_some();
            }
        }
        answer
    }
}
