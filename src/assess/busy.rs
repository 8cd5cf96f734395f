//! The finding for a release whose newest revision is pending or uninstalling.

use std::time::Duration;

use crate::{
    findings::{Code, Finding, Fix},
    model::{clock::Millis, helm::Status, object::ReleaseId, ownership::removal::STUCK_AFTER},
    simulate::World,
};

impl World<'_> {
    /// The finding has a fix only once the operation is old enough to count as stuck.
    pub(super) fn busy(
        &self,
        release: &ReleaseId,
        number: u32,
        status: Status,
        started_at: Millis,
    ) -> Finding {
        let commands = &self.setup.commands;
        let age = self.view.now.saturating_sub(started_at).max(0);
        let seconds = age.unsigned_abs() / 1000;
        let rounded = if seconds < 60 { seconds } else { seconds / 60 * 60 };
        let since = humantime::format_duration(Duration::from_secs(rounded));
        let mut message = format!(
            "revision {number} of release {release} has been {} for {since}, and Helm starts no other operation",
            status.label()
        );
        let fix = (age >= STUCK_AFTER).then(|| commands.fix(Fix::Unlock(release.clone())));
        if fix.is_none() {
            let unlock = commands.own(&["unlock", &release.name, "--older-than", "0s"], &release.namespace);
            message += &format!("; wait for it, or if nothing is running it any more: {unlock}");
        }
        Finding::new(Code::ReleaseBusy, message).of_release(release).fix(fix)
    }
}
