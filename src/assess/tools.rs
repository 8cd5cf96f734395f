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
    /// The two ways to end a contest between a release that is in use and a tool. Only a person can choose.
    pub(super) fn choices(&self, key: &ObjectKey, tool: &ObjectKey) -> String {
        let commands = &self.setup.commands;
        let ownership = self.ownership(key);
        let edits =
            self.facts(key).and_then(|facts| ownership.against_pruning(facts)).map(|(_, edits)| edits);
        let marks = edits.iter().flatten().filter_map(Edit::assignment);
        let marks = marks.map(|mark| format!("{} --overwrite", commands.kubectl("annotate", [key], &mark)));
        let first = match Vec::from_iter(marks).join(" && ") {
            marking if marking.is_empty() => marking,
            marking => format!(" after you run `{marking}`"),
        };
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
            self.choices(key, tool)
        );
        Some(Finding::on(Code::FormerOwnerDeletes, key, why).of_release(release))
    }

    /// Says that the object may have an owner that is out of sight.
    pub(super) fn unchecked_owner(&self, key: &ObjectKey) -> Option<String> {
        let is_unread = |it: &&ObjectKey| !self.setup.knows_kustomizations && self.facts(it).is_none();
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
