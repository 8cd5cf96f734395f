//! `check --cluster`: the assessment of `helm upgrade --install` for each release of some rendered manifests.

use std::collections::BTreeSet;

use super::{reader::Reader, rendered};
use crate::{
    assess::files::{Bundle, Placed, helmfile, manifests},
    findings::Report,
    model::{
        cache::Topic,
        entry::Document,
        object::{CLUSTER_ISSUER, CRD, HELM_RELEASE, NAMESPACE, ReleaseId},
    },
    simulate::helm::{Deploy, Operation, Program},
};

impl Reader {
    pub async fn check(mut self, bundles: &[Bundle], policies: &[Document], helm: Program) -> Report {
        let objects = rendered::place(bundles, Some(&self.api), Some(&self.namespace));
        let releases: BTreeSet<_> = objects.iter().filter_map(|object| object.release.as_ref()).collect();
        self.load_policies_and_deployers(&[]).await;
        // Here a policy or a duplicate decides the verdict, so a missing permission is more than a note.
        for (kind, topic) in [(CLUSTER_ISSUER, Topic::Policies), (HELM_RELEASE, Topic::Objects(HELM_RELEASE))]
        {
            if objects.iter().any(|object| object.key.is(&kind)) {
                let loaded = self.load(topic).await;
                self.report.attempt(loaded);
            }
        }
        policies.iter().for_each(|entry| _ = rendered::put_policy(&mut self.index, entry));
        let leaving = bundles
            .iter()
            .filter(|bundle| bundle.is_uninstalled)
            .filter_map(|bundle| bundle.release(&self.namespace));
        // In Helmfile's order.
        let order: Vec<_> = leaving
            .map(|release| (release, true))
            .chain(releases.into_iter().map(|it| (it.clone(), false)))
            .collect();
        let loaded = self.read_records(order.iter().map(|(release, _)| &*release.namespace)).await;
        let has_records = self.report.attempt(loaded).is_some();
        for (release, is_leaving) in order.iter().filter(|_| has_records) {
            let found = match is_leaving {
                _ if self.index.unread_namespaces.contains(&*release.namespace) => {
                    Err(anyhow::anyhow!("its records could not be read"))
                }
                true => self.check_uninstall(release, &objects, helm).await,
                false => self.check_release(release, &objects, helm).await,
            };
            match found {
                Ok(found) => self.report.absorb(found),
                Err(cause) => self.report.skip(format!("release {release}: {cause:#}")),
            }
        }

        // The manifests' own faults count in every namespace.
        let mut report = self.take_report();
        (self.index.settings.exclude_namespaces, self.index.settings.own_namespace) = Default::default();
        manifests::check(&mut self.index, &objects, policies, &mut report);
        report.drop_repeats();
        report
    }

    async fn check_uninstall(
        &mut self,
        release: &ReleaseId,
        objects: &[Placed<'_>],
        helm: Program,
    ) -> anyhow::Result<Report> {
        let operation = Operation::Uninstall { ignore_missing: true };
        let deploy = Deploy { operation, ..self.deploy_of(release, Vec::new(), helm).await? };
        if deploy.current().is_none() {
            return Ok(Report::default());
        }
        let mut assessment = self.assess(&deploy, None).await?;
        helmfile::uninstall_losses(&mut assessment, &self.world(), release, objects);
        assessment.note_deletions(&self.world(), release);
        let steps = assessment.forecast.steps.iter();
        let deleted: Vec<_> =
            steps.filter(|(_, action)| action.destroys()).map(|(key, _)| key.clone()).collect();
        let mut report = assessment.into_report();
        deploy.accept_annotated(&self.world(), &mut report);
        // The other releases will not meet them.
        deleted.into_iter().for_each(|key| self.add(key, None));
        Ok(report)
    }

    async fn check_release(
        &mut self,
        release: &ReleaseId,
        objects: &[Placed<'_>],
        helm: Program,
    ) -> anyhow::Result<Report> {
        let (own, others): (Vec<_>, Vec<_>) =
            objects.iter().partition(|object| object.release.as_ref() == Some(release));
        let next =
            own.iter().map(|object| rendered::shipped(&object.key, object.entry, object.role)).collect();
        let mut deploy = self.deploy_of(release, next, helm).await?;
        // Helmfile may deploy the other releases first.
        deploy
            .coming_namespaces
            .extend(others.iter().filter(|it| it.key.is(&NAMESPACE)).map(|it| it.key.name().into()));
        deploy
            .coming_kinds
            .extend(others.iter().filter(|it| it.key.is(&CRD)).map(|it| rendered::defined_by(it.entry)));
        let home = NAMESPACE.key("", &release.namespace);
        if !others.iter().any(|object| object.key == home)
            && matches!(self.api.get_as(&home, true).await, Ok(None))
        {
            self.report.note(format!(
                "namespace {} does not exist, so Helm needs --create-namespace",
                release.namespace
            ));
        }
        let mut assessment = self.assess(&deploy, None).await?;
        assessment.note_deletions(&self.world(), release);
        let mut report = assessment.into_report();
        deploy.accept_annotated(&self.world(), &mut report);
        Ok(report)
    }
}
