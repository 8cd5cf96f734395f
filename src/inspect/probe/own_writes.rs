//! What Helm sends besides the chart's objects: the namespace, the record, and deletions.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    refusal::{conflicts, fields, inconclusive, obstacle},
    replacement,
};
use crate::{
    cluster::{Api, ApiError, DryRun},
    findings::{Code, Finding},
    model::{
        helm::{Driver, HistoryId, Payload},
        object::NAMESPACE,
        text,
    },
    simulate::helm::{Action, Cause, Deploy, Forecast, Trials},
};

/// The most data that a Secret or ConfigMap holds.
const MAX_RECORD_BYTES: usize = 1 << 20;
/// Helm's gzip is another than ours, and their results differ by a few percent either way.
const SIZE_DOUBT_BYTES: usize = MAX_RECORD_BYTES / 20;

pub struct OwnWrites {
    pub history: HistoryId,
    /// The size of the next record's data. None where it is known to be small, or cannot be known.
    pub record_bytes: Option<usize>,
    /// Helm first deletes the oldest record, which makes room under a quota.
    pub prunes: bool,
    /// Those of `--labels`. The value `null` takes away one that the last record has.
    pub labels: BTreeMap<String, String>,
}

impl OwnWrites {
    /// For [`Self::record_bytes`], from the release in JSON.
    pub fn size_of(release: &[u8]) -> Option<usize> {
        // Base64 adds a third, and gzip next to nothing at worst.
        let may_be_large = release.len() > MAX_RECORD_BYTES / 2;
        may_be_large.then(|| Some(Payload::encode(Driver::ConfigMap, release).ok()?.len()))?
    }

    pub async fn try_out(&self, api: &Api, deploy: &Deploy, forecast: &Forecast, trials: &mut Trials) {
        if forecast.failures.iter().any(|failure| failure.cause == Cause::NotInstalled) {
            return;
        }
        if !deploy.is_uninstall() {
            let creates_namespace = forecast.is_install && deploy.deployer.creates_namespace;
            if creates_namespace {
                self.try_namespace(api, deploy, forecast, trials).await;
            }
            self.try_record(api, deploy, creates_namespace, forecast, trials).await;
            self.check_size(trials);
        }
        let checked = self.check_deletions(api, deploy, forecast, trials).await;
        trials.report.attempt(checked);
    }

    /// Helm sends this even if the namespace exists.
    async fn try_namespace(&self, api: &Api, deploy: &Deploy, forecast: &Forecast, trials: &mut Trials) {
        let name = self.history.namespace();
        let body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"name": name}}});
        let how = if forecast.server_side {
            DryRun::Apply { force: false }
        } else {
            DryRun::Create { strict: false }
        };
        let key = NAMESPACE.key("", name);
        let error = match api.dry_run(&key, &body, how).await {
            Err(error) => error,
            // A chart that has the Namespace writes it again straight away.
            Ok(_) if deploy.shipped(&key).is_some() => return,
            Ok(applied) => {
                let lost = api
                    .get(&key)
                    .await
                    .ok()
                    .flatten()
                    .map(|now| replacement::resets(&now, &applied))
                    .unwrap_or_default();
                let why = format!("loses {} to --create-namespace; drop that flag", text::listed(&lost));
                let finding = Finding::on(Code::StripsNamespace, &key, why).of_release(&deploy.release);
                return trials.report.findings.extend((!lost.is_empty()).then_some(finding));
            }
        };
        let held =
            conflicts(&error).pop().map(|it| format!("{} holds {}", it.manager, text::listed(it.fields)));
        match obstacle(&error).or(held) {
            Some(obstacle) => trials.own_failures.push(Cause::Rejected(format!(
                "cannot have its namespace written, as {obstacle}; drop --create-namespace"
            ))),
            None if error.is_conflict() => {}
            None => trials.report.skip(inconclusive("its namespace", &error)),
        }
    }

    async fn try_record(
        &self,
        api: &Api,
        deploy: &Deploy,
        creates_namespace: bool,
        forecast: &Forecast,
        trials: &mut Trials,
    ) {
        let number = deploy.stored.as_ref().map_or(1, |stored| stored.newest.number.saturating_add(1));
        let labels = self.record_labels(api, deploy).await;
        let record = self.empty_record(number, &format!("pending-{}", forecast.event), labels);
        let Err(error) =
            api.dry_run(&self.history.record(number), &record, DryRun::Create { strict: false }).await
        else {
            return;
        };
        let cause = match obstacle(&error) {
            _ if error.lacks_namespace() && creates_namespace => return,
            _ if error.lacks_namespace() => Cause::NamespaceMissing,
            _ if error.meets_ending_namespace() => Cause::NamespaceEnding,
            _ if error.exceeds_quota() && self.prunes => return,
            Some(obstacle) => {
                let kind = self.history.driver().kind().kind;
                Cause::Rejected(format!("cannot have its record stored in a {kind}, as {obstacle}"))
            }
            None if error.code == 422 && fields(&error) == ["metadata.labels"] => {
                Cause::Rejected("cannot have its record stored, as one of --labels is no valid label".into())
            }
            None => return trials.report.skip(inconclusive("Helm's record", &error)),
        };
        trials.own_failures.push(cause);
    }

    /// The user's labels, on which a policy may insist. Each record passes them on to the next.
    async fn record_labels(&self, api: &Api, deploy: &Deploy) -> Value {
        let mut labels = json!({});
        if let Some(last) = deploy.stored.as_ref().filter(|_| deploy.current().is_some())
            && let Ok(Some(json)) = api.get_as(&self.history.record(last.newest.number), true).await
        {
            let mut last: Value = serde_json::from_slice(&json).unwrap_or_default();
            labels = last.pointer_mut("/metadata/labels").map_or(labels, Value::take);
        }
        let given = self.labels.iter().map(|(key, value)| (key, json!((value != "null").then_some(value))));
        json_patch::merge(&mut labels, &given.collect());
        labels
    }

    /// It holds no values, and lists nothing for titledeed's own gate to judge, which the forecast asks apart.
    fn empty_record(&self, number: u32, status: &str, mut labels: Value) -> Value {
        let id = &self.history;
        let key = self.history.record(number);
        let release = json!({"name": id.name(), "namespace": id.namespace(), "version": number, "info": {"status": status}});
        let own =
            json!({"name": id.name(), "owner": "helm", "status": status, "version": number.to_string()});
        json_patch::merge(&mut labels, &own);
        let mut record = json!({
            "apiVersion": "v1",
            "kind": key.kind_name(),
            "metadata": {"name": key.name(), "labels": labels},
            "data": {"release": Payload::encode(id.driver(), release.to_string().as_bytes()).ok()},
        });
        if id.driver() == Driver::Secret {
            json_patch::merge(&mut record, &json!({"type": "helm.sh/release.v1"}));
        }
        record
    }

    fn check_size(&self, trials: &mut Trials) {
        let Some(bytes) = self.record_bytes else { return };
        let size = format!(
            "a record of about {} KiB, and Helm can store only {} KiB",
            bytes >> 10,
            MAX_RECORD_BYTES >> 10
        );
        if bytes > MAX_RECORD_BYTES + SIZE_DOUBT_BYTES {
            let why = format!("makes {size}; leave files out of the chart with .helmignore, or split it");
            trials.own_failures.push(Cause::Rejected(why));
        } else if bytes > MAX_RECORD_BYTES - SIZE_DOUBT_BYTES {
            trials.report.note(format!("the release may be too large: it makes {size}"));
        }
    }

    /// It asks only for the right. An API server that ignored the dry run of a DELETE would destroy the object.
    async fn check_deletions(
        &self,
        api: &Api,
        deploy: &Deploy,
        forecast: &Forecast,
        trials: &mut Trials,
    ) -> Result<(), ApiError> {
        let is_uninstall = deploy.is_uninstall();

        let minds = is_uninstall || deploy.deployer.program.minds_failed_deletions;
        let doomed = forecast.own_deletions.iter().filter(|(_, action)| minds || **action == Action::Replace);
        let purged = deploy.stored.as_ref().filter(|_| is_uninstall && !deploy.deployer.keeps_history);
        let record = purged.map(|stored| self.history.record(stored.newest.number));
        let mut rights = BTreeMap::new();
        let mut refused = Vec::new();
        for key in doomed.map(|(key, _)| key).chain(&record) {
            let all = key.kind().key(key.namespace(), "");
            if !rights.contains_key(&all) {
                rights.insert(all.clone(), api.may_delete(&all).await?);
            }
            if rights.get(&all) != Some(&true) && !api.may_delete(key).await? {
                refused.push(key.clone());
            }
        }
        if !refused.is_empty() {
            let why = format!("must delete what you have no permission to: {}", text::first_few(refused));
            trials.own_failures.push(Cause::Rejected(why));
        }
        Ok(())
    }
}
