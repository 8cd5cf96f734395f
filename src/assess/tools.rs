//! Objects that a release shares with a Flux Kustomization or an Argo CD Application, and releases that Git deploys.

use crate::{
    findings::{Code, Finding},
    model::{
        edit::Edit,
        object::{ObjectKey, ReleaseId},
    },
    simulate::World,
};

impl World<'_> {
    /// The advice for an object that both a release and `tool` deploy. Only a person can choose which of them keeps it.
    pub(super) fn release_or_tool_advice(&self, key: &ObjectKey, tool: &ObjectKey) -> String {
        let commands = &self.setup.commands;
        let ownership = self.ownership(key);
        let edits =
            self.facts(key).and_then(|facts| ownership.against_pruning(facts)).map(|(_, edits)| edits);
        let marks = edits.iter().flatten().filter_map(Edit::assignment);
        let marks = marks.map(|mark| format!("{} --overwrite", commands.kubectl("annotate", [key], &mark)));
        let marks: Vec<_> = marks.collect();
        let first =
            if marks.is_empty() { String::new() } else { format!(" after you run `{}`", marks.join(" && ")) };
        let disown = commands.hand_over(key, None);
        format!(
            "to leave it to the release, commit its removal from Git{first}; to leave it to {tool}, run: {disown}"
        )
    }

    /// The finding for an object that a release has taken from a tool, whose prune would still delete it.
    pub(super) fn wrongful_prune(&self, key: &ObjectKey) -> Option<Finding> {
        let ownership = self.ownership(key);
        let (tool, _) = ownership.against_pruning(self.facts(key)?)?;
        if self.facts(tool)?.inventory.as_ref().is_some_and(|inventory| inventory.never_deletes) {
            return None;
        }
        let release = ownership.current_release()?.release;
        let aside = if self.guards(key) { "; only the delete guard stops that" } else { "" };
        let why = format!(
            "would be deleted when {tool} prunes it, although release {release} deploys it{aside}; {}",
            self.release_or_tool_advice(key, tool)
        );
        Some(Finding::on(Code::FormerOwnerDeletes, key, why).of_release(release))
    }

    /// A note for an object with the mark of a Kustomization or Application that we could not read.
    pub(super) fn unchecked_owner(&self, key: &ObjectKey) -> Option<String> {
        let is_unread = |tool: &&ObjectKey| !self.setup.knows_kustomizations && self.facts(tool).is_none();
        let flux = self.facts(key)?.tracking.kustomization.as_ref().filter(is_unread);
        let (tool, why) = match self.ownership(key).unseen_application() {
            Some(application) => (application, "may be in another cluster"),
            None => (flux?, "could not be read"),
        };
        Some(format!("{key} has the mark of {tool}, which {why}, so whether that deploys it was not checked"))
    }

    /// "HelmRelease X, which Kustomization Y deploys", for a release that is changed by commits and not by commands.
    pub(super) fn in_git(&self, release: &ReleaseId) -> Option<String> {
        let helm_release = self.flux(release)?.key;
        Some(format!("{helm_release}, which {} deploys", self.ownership(helm_release).tool()?))
    }
}
