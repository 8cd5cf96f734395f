//! `check --cluster`: the assessment of `helm upgrade --install` for each release of some rendered manifests.

use std::collections::BTreeSet;

use super::reader::Reader;
use crate::{
    assess::files::{Bundle, Member, helmfile, manifests, put_policy},
    findings::Report,
    model::{
        cache::Topic,
        document::Document,
        object::{CLUSTER_ISSUER, CRD, HELM_RELEASE, NAMESPACE, ReleaseId},
    },
    simulate::helm::{Deploy, Operation, Program},
};

impl Reader {
    pub async fn check(mut self, bundles: &[Bundle], policies: &[Document], helm: Program) -> Report {
        let members = Member::all(bundles, Some(&self.api.discovery()), Some(&self.namespace));
        let releases: BTreeSet<_> = members.iter().filter_map(|member| member.release.as_ref()).collect();
        self.load_policies_and_deployers(&[]).await;
        // Here a policy or a duplicate decides the verdict, so a missing permission is more than a note.
        for (kind, topic) in [(CLUSTER_ISSUER, Topic::Policies), (HELM_RELEASE, Topic::Objects(HELM_RELEASE))]
        {
            if members.iter().any(|member| member.key().is(&kind)) {
                let loaded = self.load(topic).await;
                self.report.attempt(loaded);
            }
        }
        for policy in policies {
            // `manifests::check` reports a policy that is not valid.
            let _ = put_policy(&mut self.index, &policy.value);
        }
        let uninstalled: Vec<_> = (bundles.iter())
            .filter(|bundle| bundle.is_uninstalled)
            .filter_map(|bundle| bundle.release(&self.namespace))
            .collect();
        let namespaces =
            uninstalled.iter().chain(releases.iter().copied()).map(|release| &*release.namespace);
        let loaded = self.read_records(namespaces).await;
        if self.report.attempt(loaded).is_some() {
            // Helmfile uninstalls first.
            let uninstalls = uninstalled.iter().map(|release| (release, true));
            let upgrades = releases.into_iter().map(|release| (release, false));
            for (release, is_uninstall) in uninstalls.chain(upgrades) {
                let found = if self.index.unread_namespaces.contains(&*release.namespace) {
                    Err(anyhow::anyhow!("its records could not be read"))
                } else if is_uninstall {
                    self.check_uninstall(release, &members, helm).await
                } else {
                    self.check_release(release, &members, helm).await
                };
                match found {
                    Ok(found) => self.report.absorb(found),
                    Err(cause) => self.report.skip(format!("release {release}: {cause:#}")),
                }
            }
        }

        // A fault in the manifests themselves counts in every namespace, so exclude none.
        let mut report = self.take_report();
        self.index.settings.exclude_namespaces = Default::default();
        self.index.settings.own_namespace = Default::default();
        manifests::check(&mut self.index, &members, policies, &mut report);
        report.drop_repeats();
        report
    }

    async fn check_uninstall(
        &mut self,
        release: &ReleaseId,
        members: &[Member<'_>],
        helm: Program,
    ) -> anyhow::Result<Report> {
        let operation = Operation::Uninstall { ignore_missing: true };
        let deploy = Deploy { operation, ..self.deploy_of(release, Vec::new(), helm).await? };
        if deploy.current().is_none() {
            return Ok(Report::default());
        }
        let mut assessment = self.assess(&deploy, None).await?;
        helmfile::uninstall_losses(&mut assessment, &self.world(), release, members);
        assessment.note_deletions(&self.world(), release);
        let steps = assessment.forecast.steps.iter();
        let deleted: Vec<_> =
            steps.filter(|(_, action)| action.destroys()).map(|(key, _)| key.clone()).collect();
        let mut report = assessment.into_report();
        deploy.accept_annotated(&self.world(), &mut report);
        // The releases that are checked next must find these objects gone.
        for key in deleted {
            self.add(key, None);
        }
        Ok(report)
    }

    async fn check_release(
        &mut self,
        release: &ReleaseId,
        members: &[Member<'_>],
        helm: Program,
    ) -> anyhow::Result<Report> {
        let (own, others): (Vec<_>, Vec<_>) =
            members.iter().partition(|member| member.release.as_ref() == Some(release));
        let next = own.iter().map(|member| member.object.clone()).collect();
        let mut deploy = self.deploy_of(release, next, helm).await?;
        // Helmfile may deploy the other releases first, with their namespaces and CRDs.
        for member in &others {
            if member.key().is(&NAMESPACE) {
                deploy.coming_namespaces.insert(member.key().name().into());
            } else if member.key().is(&CRD) {
                deploy.coming_kinds.extend(member.object.defines());
            }
        }
        let namespace = NAMESPACE.key("", &release.namespace);
        if !others.iter().any(|member| *member.key() == namespace)
            && matches!(self.api.get_as(&namespace, true).await, Ok(None))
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
