//! Random Helm command lines, most of which make sense for the release's history.

use serde_json::Value;

use crate::{charts::WITHOUT_SUBCHART, dice::Dice, support::Helm};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Install,
    Upgrade,
    UpgradeOrInstall,
    Rollback,
    Uninstall,
}

impl Verb {
    /// `records` are the release's, oldest first.
    pub fn random(records: &[Value], dice: &mut Dice) -> Self {
        use Verb::*;
        let weights = match records.len() {
            0 => [50, 2, 44, 2, 2],
            1 => [5, 45, 28, 7, 15],
            _ => [5, 20, 15, 40, 20],
        };
        let verbs = [Install, Upgrade, UpgradeOrInstall, Rollback, Uninstall].into_iter().zip(weights);
        dice.pick(&verbs.flat_map(|(verb, weight)| vec![verb; weight]).collect::<Vec<_>>())
    }

    pub fn takes_chart(self) -> bool {
        !matches!(self, Self::Rollback | Self::Uninstall)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::UpgradeOrInstall => "upgrade --install",
            Self::Rollback => "rollback",
            Self::Uninstall => "uninstall",
        }
    }

    /// The words that follow the release's name and the chart.
    pub fn random_arguments(self, helm: Helm, records: &[Value], dice: &mut Dice) -> Vec<String> {
        let (is_v4, is_uninstall) = (helm == Helm::V4, self == Self::Uninstall);
        let flags = [
            ("--no-hooks", true, 12),
            ("--take-ownership", self.takes_chart(), 30),
            ("--skip-crds", self.takes_chart(), 5),
            ("--replace", self == Self::Install && !records.is_empty(), 60),
            ("--keep-history", is_uninstall, 45),
            ("--ignore-not-found", is_uninstall, 15),
        ];
        let chosen = flags.into_iter().filter(|(_, applies, chance)| *applies && dice.percent(*chance));
        let mut words: Vec<String> = chosen.map(|(flag, ..)| flag.into()).collect();
        if is_v4 && !is_uninstall {
            match dice.below(100) {
                0..20 => words.push("--force-conflicts".into()),
                20..30 => words.push("--server-side=true".into()),
                30..36 => words.push("--server-side=false".into()),
                _ => {}
            }
        }
        if self == Self::Rollback && !records.is_empty() && dice.percent(65) {
            let record = &records[dice.below(records.len())];
            words.insert(0, record["metadata"]["labels"]["version"].as_str().unwrap().into());
        }
        words
    }

    /// The flags that only wide stories have.
    pub fn rare_flags(self, dice: &mut Dice) -> Vec<String> {
        let flags = [
            (WITHOUT_SUBCHART, 15),
            ("--set=other=1", 20),
            ("--create-namespace", 25),
            ("--labels=team=web", 15),
            ("--labels=team=no/value", 6),
        ];
        let chosen = flags.into_iter().filter(|(_, chance)| self.takes_chart() && dice.percent(*chance));
        chosen.map(|(flag, _)| flag.into()).collect()
    }

    /// Sometimes adds `--force`, mostly where Helm allows it. That is never beside `--force-conflicts`.
    pub fn force(self, helm: Helm, line: &mut Vec<String>, dice: &mut Dice) {
        if self == Self::Uninstall || dice.percent(50) || line.iter().any(|it| it == "--force-conflicts") {
            return;
        }
        let is_v4 = helm == Helm::V4;
        line.push(if is_v4 && dice.percent(70) { "--force-replace" } else { "--force" }.into());
        if is_v4 && dice.percent(75) {
            line.push("--server-side=false".into());
        }
    }
}
