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
/// Helm uses another gzip than we do, and the sizes differ by a few percent either way.
const SIZE_MARGIN_BYTES: usize = MAX_RECORD_BYTES / 20;

pub struct OwnWrites {
    pub history: HistoryId,
    /// The size of the next record's data. None where it is known to be small, or cannot be known.
    pub record_bytes: Option<usize>,
    /// Whether Helm first deletes the oldest record, which makes room under a quota.
    pub prunes: bool,
    /// The labels from `--labels`. The value `null` removes a label that the last record has.
    pub labels: BTreeMap<String, String>,
}

impl OwnWrites {
    /// For [`Self::record_bytes`], from the release in JSON.
    pub fn size_of(release: &[u8]) -> Option<usize> {
        // Base64 adds a third, and gzip adds next to nothing at worst, so a smaller release is sure to fit.
        if release.len() <= MAX_RECORD_BYTES / 2 {
            return None;
        }
        Some(Payload::encode(Driver::ConfigMap, release).ok()?.len())
    }

    pub async fn try_out(&self, api: &Api, deploy: &Deploy, forecast: &Forecast, trials: &mut Trials) {
        if forecast.failures.iter().any(|failure| failure.cause == Cause::NotInstalled) {
            return;
        }
        if !deploy.is_uninstall() {
            let creates_namespace = forecast.is_install && deploy.options.creates_namespace;
            if creates_namespace {
                self.try_namespace(api, deploy, forecast, trials).await;
            }
            self.try_record(api, deploy, creates_namespace, forecast, trials).await;
            self.check_size(trials);
        }
        let checked = self.check_deletions(api, deploy, forecast, trials).await;
        trials.report.attempt(checked);
    }

    /// Tries the write of `--create-namespace`, which Helm sends even if the namespace exists.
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
            Ok(_) if deploy.next_object(&key).is_some() => return,
            Ok(applied) => {
                let Ok(Some(now)) = api.get(&key).await else { return };
                let lost = replacement::resets(&now, &applied);
                if !lost.is_empty() {
                    let why = format!("loses {} to --create-namespace; drop that flag", text::listed(&lost));
                    trials
                        .report
                        .add(Finding::on(Code::StripsNamespace, &key, why).of_release(&deploy.release));
                }
                return;
            }
        };
        let held = conflicts(&error)
            .pop()
            .map(|conflict| format!("{} holds {}", conflict.manager, text::listed(conflict.fields)));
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

    /// The labels of the next record: those of the last one, and `--labels`. An admission policy may require some.
    async fn record_labels(&self, api: &Api, deploy: &Deploy) -> Value {
        let mut labels = json!({});
        if let Some(last) = &deploy.stored
            && deploy.current().is_some()
            && let Ok(Some(json)) = api.get_as(&self.history.record(last.newest.number), true).await
        {
            let mut last: Value = serde_json::from_slice(&json).unwrap_or_default();
            labels = last.pointer_mut("/metadata/labels").map_or(labels, Value::take);
        }
        let given = self.labels.iter().map(|(key, value)| (key, json!((value != "null").then_some(value))));
        json_patch::merge(&mut labels, &given.collect());
        labels
    }

    /// A record with no values and no manifest. Our own release gate then passes it, and `assess` asks the gate separately.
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
        if bytes > MAX_RECORD_BYTES + SIZE_MARGIN_BYTES {
            let why = format!("makes {size}; leave files out of the chart with .helmignore, or split it");
            trials.own_failures.push(Cause::Rejected(why));
        } else if bytes > MAX_RECORD_BYTES - SIZE_MARGIN_BYTES {
            trials.report.note(format!("the release may be too large: it makes {size}"));
        }
    }

    /// Asks whether the user may delete the objects. It sends no dry run, since a server that ignored that would delete them.
    async fn check_deletions(
        &self,
        api: &Api,
        deploy: &Deploy,
        forecast: &Forecast,
        trials: &mut Trials,
    ) -> Result<(), ApiError> {
        let is_uninstall = deploy.is_uninstall();

        // An upgrade by some versions of Helm goes on when a deletion fails, unless that is the deletion of a hook.
        let any_refusal_fails = is_uninstall || deploy.options.program.minds_failed_deletions;
        let mut deleted = Vec::new();
        for (key, action) in &forecast.own_deletions {
            if any_refusal_fails || *action == Action::Replace {
                deleted.push(key.clone());
            }
        }
        if let Some(stored) = &deploy.stored
            && is_uninstall
            && !deploy.options.keeps_history
        {
            deleted.push(self.history.record(stored.newest.number));
        }
        // Ask once for each kind and namespace. Only if that is refused, ask for each object by name.
        let mut rights = BTreeMap::new();
        let mut refused = Vec::new();
        for key in &deleted {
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
