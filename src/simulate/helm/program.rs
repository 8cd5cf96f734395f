//! The programs that deploy, each as a row of what it does. Code asks for a capability, and never for a name.

/// One release of Helm, or Flux's helm-controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Program {
    /// The name under which the API server records its writes.
    pub field_manager: &'static str,
    /// It can use server-side apply, and an install does.
    pub applies_on_server: bool,
    /// It takes over fields that others hold, with no flag.
    pub forces_conflicts: bool,
    /// It skips the ownership check, with no flag.
    pub takes_ownership: bool,
    /// It marks a pending revision as failed by itself.
    pub unlocks: bool,
    /// `upgrade --install` goes by the newest revision, and not by the last record of an unsorted list.
    pub sorts_history: bool,
    /// An install applies `crds/` over what exists.
    pub updates_crds: bool,
    /// An upgrade treats `crds/` as an install does.
    pub upgrades_crds: bool,
    /// `--force-replace` is refused for a field that the kind lacks.
    pub overwrites_strictly: bool,
    /// It refuses a forcing flag that does not fit the way in which it applies.
    pub checks_flags: bool,
    /// A rollback can write over an object that the newest revision lacks.
    pub rolls_back_onto_kept: bool,
    /// An upgrade or rollback fails if it cannot delete an object.
    pub minds_failed_deletions: bool,
    /// An upgrade takes a new apiVersion for another object, and deletes the old one, which is the same.
    pub deletes_on_new_version: bool,
    /// An uninstall spares what does not name the release.
    pub checks_owner_on_uninstall: bool,
}

impl Program {
    pub const HELM_4: Self = Self {
        field_manager: "helm",
        applies_on_server: true,
        forces_conflicts: false,
        takes_ownership: false,
        unlocks: false,
        sorts_history: false,
        updates_crds: true,
        upgrades_crds: false,
        overwrites_strictly: true,
        checks_flags: true,
        rolls_back_onto_kept: true,
        minds_failed_deletions: true,
        deletes_on_new_version: false,
        checks_owner_on_uninstall: false,
    };

    pub const HELM_3: Self = Self {
        applies_on_server: false,
        updates_crds: false,
        overwrites_strictly: false,
        checks_flags: false,
        rolls_back_onto_kept: false,
        minds_failed_deletions: false,
        ..Self::HELM_4
    };

    pub const FLUX: Self = Self {
        field_manager: "helm-controller",
        forces_conflicts: true,
        takes_ownership: true,
        unlocks: true,
        sorts_history: true,
        updates_crds: false,
        checks_flags: false,
        ..Self::HELM_4
    };

    /// None for a version after 4. Also for one before 3.17, which cannot render over an object of another owner.
    pub fn helm(version: (u32, u32, u32)) -> Option<Self> {
        match version {
            (3, 17.., _) => Some(Self::HELM_3),
            (4, ..) => Some(Self {
                rolls_back_onto_kept: !matches!(version, (_, 0, ..=4) | (_, 1, _)),
                deletes_on_new_version: version <= (4, 1, 0),
                checks_owner_on_uninstall: version >= (4, 3, 0),
                ..Self::HELM_4
            }),
            _ => None,
        }
    }
}

/// Who deploys, and with which flags.
#[derive(Clone, Copy, Debug)]
pub struct HelmOptions {
    pub program: Program,
    pub take_ownership: bool,
    pub force_conflicts: bool,
    /// `--force` or `--force-replace`: an existing template is overwritten whole, and not patched.
    pub overwrites: bool,
    /// None leaves it to Helm: an install applies on the server, and an upgrade as the last revision did.
    pub server_side: Option<bool>,
    pub runs_hooks: bool,
    pub installs_crds: bool,
    pub creates_namespace: bool,
    /// `--atomic` or `--rollback-on-failure`.
    pub undoes_failure: bool,
    /// `--cleanup-on-fail`: a failed upgrade deletes the objects that it has created.
    pub cleans_up_on_failure: bool,
    /// An uninstall's `--keep-history`.
    pub keeps_history: bool,
    /// An uninstall's `--cascade=orphan`, which spares what the deleted objects own.
    pub orphans: bool,
}

impl HelmOptions {
    pub fn new(program: Program) -> Self {
        Self {
            program,
            take_ownership: program.takes_ownership,
            force_conflicts: false,
            overwrites: false,
            server_side: None,
            runs_hooks: true,
            installs_crds: true,
            creates_namespace: false,
            undoes_failure: false,
            cleans_up_on_failure: false,
            keeps_history: false,
            orphans: false,
        }
    }
}
