//! The status of a revision, as Helm's label `status` spells it.

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Deployed,
    Superseded,
    Failed,
    Uninstalling,
    Uninstalled,
    Unknown,
}

impl Status {
    pub fn parse(label: &str) -> Self {
        label.parse().unwrap_or(Self::Unknown)
    }

    pub fn label(self) -> &'static str {
        self.into()
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback)
    }

    /// An operation has begun and not ended.
    pub fn is_busy(self) -> bool {
        self.is_pending() || self == Self::Uninstalling
    }
}
