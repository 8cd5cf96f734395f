//! Reads the heading of an object in the plain style that nearly every chart uses.
//!
//! The YAML parser takes some 30 µs for each, which was most of the time to start up. Anything that is
//! not plainly `key: value` on one line is left to it.

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Heading<'a> {
    pub api_version: Option<&'a str>,
    pub kind: Option<&'a str>,
    pub name: Option<&'a str>,
    pub namespace: Option<&'a str>,
    pub resource_policy: Option<&'a str>,
}

/// `text` holds the blocks `apiVersion`, `kind` and `metadata`, once each.
pub fn read(text: &str) -> Option<Heading<'_>> {
    let mut heading = Heading::default();
    // The indentation and key of each enclosing line.
    let mut path: Vec<(usize, &str)> = Vec::with_capacity(3);
    let mut may_nest = false;
    for line in text.lines() {
        let content = line.trim_start_matches(' ');
        if !content.bytes().all(|b| matches!(b, b' '..=b'~')) {
            return None;
        }
        if content.is_empty() || content.starts_with('#') {
            continue;
        }
        let (indent, (key, value)) = (line.len() - content.len(), entry(content)?);
        match path.iter().position(|(sibling, _)| *sibling == indent) {
            Some(depth) => path.truncate(depth),
            None if path.last().map_or(indent == 0, |(outer, _)| may_nest && indent > *outer) => {}
            None => return None,
        }
        path.push((indent, key));
        may_nest = value.is_empty();
        match path.as_slice() {
            [(_, "apiVersion")] => heading.api_version = Some(word(value)?),
            [(_, "kind")] => heading.kind = Some(word(value)?),
            [_, (_, "name")] => heading.name = Some(word(value)?),
            [_, (_, "namespace")] => heading.namespace = Some(word(value)?),
            [_, (_, "annotations")] if may_nest => heading.resource_policy = None,
            [_, (_, "annotations"), (_, "helm.sh/resource-policy")] => {
                heading.resource_policy = Some(word(value)?)
            }
            [(_, "metadata")] if may_nest => {}
            [_] | [_, (_, "annotations")] => return None,
            _ => {}
        }
    }
    Some(heading)
}

/// A key, and a value that is sure to end on this line.
fn entry(content: &str) -> Option<(&str, &str)> {
    let (key, value) =
        content.split_once(':').filter(|(_, value)| value.is_empty() || value.starts_with(' '))?;
    let value = value.trim_ascii();
    let is_whole =
        value.bytes().next().is_none_or(|b| b.is_ascii_alphanumeric()) || unquoted(value).is_some();
    is_whole.then_some((word(key)?, value))
}

fn unquoted(value: &str) -> Option<&str> {
    let inner = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote))?;
    (!inner.contains(['"', '\'', '\\'])).then_some(inner)
}

/// A scalar that can only be read as itself.
fn word(value: &str) -> Option<&str> {
    let word = unquoted(value).unwrap_or(value);
    let is_plain = word.starts_with(|c: char| c.is_ascii_alphabetic())
        && word.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'.' | b'/' | b'-' | b'_'))
        && !word.eq_ignore_ascii_case("null");
    is_plain.then_some(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n";

    #[test]
    fn the_usual_style_is_read() {
        let metadata = "  # note\n  labels:\n    name: other\n    version: \"1.2\"\n\n  name: 'web'\r\n  \
                        annotations:\n      \"helm.sh/resource-policy\": keep\n";
        let expected = Heading {
            api_version: Some("apps/v1"),
            kind: Some("Deployment"),
            name: Some("web"),
            namespace: None,
            resource_policy: Some("keep"),
        };
        assert_eq!(read(&format!("{HEAD}{metadata}")), Some(expected));
    }

    #[test]
    fn anything_else_is_left_to_the_parser() {
        for metadata in [
            "  name: a\n    b: c\n",
            "  name: a # note\n",
            "  name: null\n",
            "  name:\n    a\n",
            "  name: *alias\n",
            "  <<: {name: a}\n",
            "  note: \"one\n  namespace: two\"\n",
            "  note: a\r  name: b\n",
            "  annotations: {helm.sh/resource-policy: keep}\n",
            "    name: a\n  namespace: b\n",
            "  name: a\nitems:\n",
        ] {
            assert_eq!(read(&format!("{HEAD}{metadata}")), None, "{metadata}");
        }
    }
}
