//! A short summary for a comment on a pull request, or for a job's summary.

use crate::{
    findings::{Advice, Finding, LostObject, Report, counted},
    model::text::printable,
};

/// How many lost objects, or notes, are listed before the rest is folded away.
const MAX_UNFOLDED: usize = 10;

pub fn summary(report: &Report, totals: &str) -> String {
    let verdict = match (report.findings.len(), report.unchecked.is_empty()) {
        (0, true) => "nothing found".into(),
        (0, false) => "not everything was checked".into(),
        (count, _) => counted(count, "finding"),
    };
    let mut blocks = vec![format!("## titledeed: {verdict}")];
    for finding in &report.findings {
        blocks.push(format!("### {}", code(finding.code.name())));
        match &finding.advice {
            Some(advice) => blocks.extend(with_advice(advice)),
            None => blocks.push(plain(finding)),
        }
    }
    for (heading, items) in [("Not checked", &report.unchecked), ("Notes", &report.notes)] {
        if !items.is_empty() {
            blocks.push(format!("### {heading}"));
            blocks.push(list(items.iter().map(|item| inert(item)).collect()));
        }
    }
    blocks.push(inert(totals));
    blocks.join("\n\n") + "\n"
}

fn plain(finding: &Finding) -> String {
    let file = super::position(finding).map(|(file, line)| format!("{}:{line}", file.display()));
    inert(&super::text(finding)) + &file.map(|file| format!(" ({})", code(&file))).unwrap_or_default()
}

fn with_advice(advice: &Advice) -> Vec<String> {
    let mut blocks = vec![inert(&format!("{} {}", advice.cause, advice.effect))];
    // The sentence above names a single object in full.
    if advice.lost.len() > 1 {
        blocks.push(list(advice.lost.iter().map(lost).collect()));
    }
    blocks.push("**The safe way**".into());
    let steps = (1..).zip(&advice.steps).map(|(number, step)| format!("{number}. {}", inert(step)));
    blocks.push(Vec::from_iter(steps).join("\n"));
    let place = if advice.is_annotation {
        "annotate the HelmRelease in the same commit"
    } else {
        "add this line to a commit message"
    };
    blocks.push(format!("**If you mean it,** {place}:"));
    // Nothing can end an indented block from within its one line.
    blocks.push(format!("    {}", printable(&advice.accept)));
    blocks
}

fn lost(lost: &LostObject) -> String {
    let cluster = lost.cluster.as_ref().map(|cluster| format!(" in {}", code(cluster))).unwrap_or_default();
    let doubt = if lost.certain { "" } else { ", which may hold data" };
    format!("{}{cluster}{doubt}", code(&lost.object.key().to_string()))
}

fn list(items: Vec<String>) -> String {
    let bullets = |items: &[String]| Vec::from_iter(items.iter().map(|item| format!("- {item}"))).join("\n");
    match items.split_at_checked(MAX_UNFOLDED) {
        Some((first, rest @ [_, ..])) => {
            format!(
                "{}\n\n<details><summary>{} more</summary>\n\n{}\n\n</details>",
                bullets(first),
                rest.len(),
                bullets(rest)
            )
        }
        _ => bullets(&items),
    }
}

/// A code span, in which nothing is markup. A backtick would end it, so it becomes an apostrophe.
fn code(text: &str) -> String {
    format!("`{}`", printable(text).replace('`', "'"))
}

/// A message, in which no text from the repository can become a link, an image, HTML or a mention.
///
/// An escape does not stop a mention or a bare address, so each word that is not plainly a word goes in a code span.
fn inert(message: &str) -> String {
    let word = |word: &str| {
        let stem = word.trim_end_matches([':', '.', ',', ';']);
        let is_plain = stem.chars().all(|c| c.is_alphanumeric() || "-/.,'()".contains(c))
            && !stem.to_lowercase().contains("www.");
        if is_plain { word.into() } else { code(stem) + word.strip_prefix(stem).unwrap_or_default() }
    };
    // Every second part stands between backticks.
    let parts =
        message.split('`').enumerate().filter(|(_, part)| !part.is_empty()).map(|(position, part)| {
            if position % 2 == 1 { code(part) } else { Vec::from_iter(part.split(' ').map(word)).join(" ") }
        });
    // Two spans that touch would make a fence of two backticks, and leave their text outside.
    String::from_iter(parts).replace("``", "` `")
}

#[cfg(test)]
mod tests {
    use super::inert;

    #[test]
    fn text_from_the_repository_stays_text() {
        for (message, expected) in [
            (
                "ConfigMap ui/a-b.c is deleted: set `keep: true`.",
                "ConfigMap ui/a-b.c is deleted: set `keep: true`.",
            ),
            ("ui/![a](b) and <img>, @team #1", "`ui/![a](b)` and `<img>`, `@team` `#1`"),
            ("see https://a.invalid or WWW.a.invalid", "see `https://a.invalid` or `WWW.a.invalid`"),
            ("a\n# b", r"`a\n#` b"),
            ("<a>`<b>``<c>` <d", "`<a>` `<b>` `<c>` `<d`"),
            ("odd `<b>", "odd `<b>`"),
        ] {
            assert_eq!(inert(message), expected);
        }
    }
}
