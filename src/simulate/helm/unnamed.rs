//! Objects that have only a `generateName`. Nobody can own one, so all that matters is whether Helm can write it.

use super::{Action, Cause, Deploy, Forecast};
use crate::model::manifest::Role;

impl Forecast {
    /// In the key of such an object, the `generateName` stands for the name.
    pub(super) fn check_unnamed(&mut self, deploy: &Deploy) {
        let updates = !self.is_install
            || self.steps.values().any(|action| matches!(action, Action::Adopt | Action::Take));
        for object in &deploy.unnamed {
            let obstacle = match &object.role {
                Role::Hook(hook) if !deploy.options.runs_hooks || !hook.runs_in(self.event) => continue,
                _ if self.server_side => "a server-side apply",
                Role::Hook(hook) if hook.deletes_before || hook.deletes_after => "deleting a hook",
                Role::Template if updates => "anything but a first install",
                _ => continue,
            };
            let kind = object.key().kind_name();
            let prefix = object.key().name();
            self.fail_whole(Cause::Rejected(format!(
                "has a {kind} with only the generateName {prefix}, and {obstacle} needs a name; give it one"
            )));
        }
    }
}
