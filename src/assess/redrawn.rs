//! The finding for a password that the chart generates at random in each deploy.

use crate::{
    findings::{Code, Finding},
    model::text,
    simulate::redrawn::Redrawn,
};

impl Redrawn {
    pub fn finding(&self) -> Finding {
        let why = format!(
            "gets a new random value for {} at each deploy, while the data of {} may still need the stored one; \
             give the chart the stored value, or have it use an existing Secret",
            text::listed(&self.keys),
            self.reader
        );
        Finding::on(Code::RedrawsSecret, &self.secret, why)
    }
}
