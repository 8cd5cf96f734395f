//! Renders the Go templates of ApplicationSets and ResourceSets with Helm, which has the same engine and Sprig.
//!
//! Each text becomes a named template of a small chart. Only the few functions that Helm lacks are rewritten.

use std::{collections::BTreeMap, fs, sync::Arc};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{memo::Memo, programs};
use crate::system::scratch;

/// What Go prints for a key that a map lacks.
pub const NO_VALUE: &str = "<no value>";

const NORMALIZE: &str = r#"{{ define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}"#;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Dialect {
    ApplicationSet,
    /// Its actions are in `<<` and `>>`, and its data is the function `inputs`.
    ResourceSet,
}

impl Dialect {
    pub fn delimiters(self) -> [&'static str; 2] {
        match self {
            Self::ApplicationSet => ["{{", "}}"],
            Self::ResourceSet => ["<<", ">>"],
        }
    }
}

enum Piece<'a> {
    Text(&'a str),
    /// Without its delimiters.
    Action(&'a str),
}

/// The length of the string or comment that `text` starts with, if it starts with one.
fn literal_length(text: &str) -> Option<usize> {
    if text.starts_with("/*") {
        return Some(text.find("*/")? + 2);
    }
    let mut characters = text.char_indices();
    let (_, quote) = characters.next().filter(|(_, first)| ['"', '\'', '`'].contains(first))?;
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return Some(at + 1);
        }
        if character == '\\' && quote != '`' {
            characters.next();
        }
    }
    None
}

/// None if an action is not closed.
fn pieces<'a>(mut text: &'a str, [open, close]: [&str; 2]) -> Option<Vec<Piece<'a>>> {
    let mut pieces = Vec::new();
    while let Some((before, action)) = text.split_once(open) {
        let mut rest = action;
        while !rest.starts_with(close) {
            rest = rest.get(literal_length(rest).or(rest.chars().next().map(char::len_utf8))?..)?;
        }
        pieces.extend([Piece::Text(before), Piece::Action(action.strip_suffix(rest)?)]);
        text = rest.strip_prefix(close)?;
    }
    pieces.push(Piece::Text(text));
    Some(pieces)
}

/// Replaces calls in an action. `replace` gets a function's name, and may take words off the rest of the action.
fn replace_functions(
    mut action: &str,
    replace: &mut impl FnMut(&str, &mut &str) -> Option<String>,
) -> String {
    let is_part_of_name = |c: char| c.is_alphanumeric() || ['_', '.', '$'].contains(&c);
    let mut result = String::new();
    while let Some(first) = action.chars().next() {
        let name_length = action.find(|c| !is_part_of_name(c)).unwrap_or(action.len());
        let length = literal_length(action).unwrap_or(name_length.max(first.len_utf8()));
        let Some((word, rest)) = action.split_at_checked(length) else { break };
        action = rest;
        let (name, fields) = word.split_at(word.find('.').unwrap_or(word.len()));
        match replace(name, &mut action) {
            Some(replacement) => result.extend([&replacement, fields]),
            None => result.push_str(word),
        }
    }
    result
}

/// A chart's template in which `required` gives its message as the value, and so never fails.
pub fn without_required(template: &str) -> Option<String> {
    let mut replace = |name: &str, _: &mut &str| (name == "required").then(|| "default".into());
    let rewritten = pieces(template, ["{{", "}}"])?.into_iter().map(|piece| match piece {
        Piece::Text(text) => text.into(),
        Piece::Action(action) => ["{{", &replace_functions(action, &mut replace), "}}"].concat(),
    });
    Some(rewritten.collect())
}

/// The text as Helm takes it. The named templates that it needs are added to `helpers`.
fn for_helm(pieces: &[Piece], dialect: Dialect, helpers: &mut BTreeMap<String, String>) -> String {
    let mut replace = |name: &str, rest: &mut &str| match (name, dialect) {
        ("inputs", Dialect::ResourceSet) => Some("$.inputs".into()),
        ("normalize", Dialect::ApplicationSet) => Some(r#"include "normalize""#.into()),
        ("slugify", _) => {
            let (name, definition) = slugify(dialect, rest);
            helpers.insert(name.clone(), definition);
            Some(format!("include {name:?}"))
        }
        _ => None,
    };
    let rewritten = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => text.replace('{', r#"{{"{"}}"#),
        Piece::Action(action) => ["{{", &replace_functions(action, &mut replace), "}}"].concat(),
    });
    rewritten.collect()
}

/// The name and the definition of a template that does what `slugify [LENGTH [AT_WORDS]]` does.
fn slugify(dialect: Dialect, arguments: &mut &str) -> (String, String) {
    fn take<T: std::str::FromStr>(arguments: &mut &str) -> Option<T> {
        let words = arguments.trim_start();
        let (word, rest) = words.split_at(words.find(|c: char| !c.is_alphanumeric()).unwrap_or(words.len()));
        let value = word.parse().ok()?;
        *arguments = rest;
        Some(value)
    }
    let (usual_length, others) = match dialect {
        Dialect::ApplicationSet => (50, "[^a-z0-9]+"),
        Dialect::ResourceSet => (63, "[^a-z0-9_]+"),
    };
    let length = u32::from(take::<u16>(arguments).unwrap_or(usual_length));
    let cuts_at_words = take(arguments).unwrap_or(true);
    let name = format!("slugify-{length}-{cuts_at_words}");
    let actions = [
        format!("define {name:?}"),
        format!(r#"$slug := regexReplaceAll "{others}" (lower .) "-" | trimAll "-_""#),
        format!("if and {cuts_at_words} (gt (len $slug) {length})"),
        format!(r#"$slug = regexReplaceAll "-[^-]*$" (trunc {} $slug) """#, length + 1),
        "end".into(),
        format!("trunc {length} $slug"),
        "end".into(),
    ];
    (name, actions.map(|action| ["{{ ", &action, " }}"].concat()).concat())
}

/// The result, if the text only inserts strings that the data has. Most do, and then Helm need not run.
fn insert_fields(pieces: &[Piece], dialect: Dialect, data: &Value) -> Option<String> {
    let inserted = pieces.iter().map(|piece| match piece {
        Piece::Text(text) => Some(*text),
        Piece::Action(action) => {
            let path = match dialect {
                Dialect::ApplicationSet => action.trim().strip_prefix('.')?,
                Dialect::ResourceSet => action.trim(),
            };
            let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
            if !path.split('.').all(is_name) {
                return None;
            }
            path.split('.').try_fold(data, |value, name| value.get(name))?.as_str()
        }
    });
    inserted.collect()
}

/// For each row of data, what each of the texts gives.
pub fn render(texts: &[&str], rows: &[Value], dialect: Dialect) -> anyhow::Result<Arc<Vec<Vec<String>>>> {
    type Rendered = Result<Arc<Vec<Vec<String>>>, String>;
    static RENDERED: Memo<Rendered> = Memo::new();
    let render = || {
        let parsed: Option<Vec<_>> = texts.iter().map(|text| pieces(text, dialect.delimiters())).collect();
        let parsed = parsed.context("an action of its template is not closed")?;
        let insert = |row| parsed.iter().map(|pieces| insert_fields(pieces, dialect, row)).collect();
        rows.iter().map(insert).collect::<Option<_>>().map_or_else(|| with_helm(&parsed, rows, dialect), Ok)
    };
    let rendered =
        RENDERED.get((texts, rows, dialect), || render().map(Arc::new).map_err(|cause| format!("{cause:#}")));
    rendered.map_err(|cause| anyhow!(cause))
}

fn with_helm(texts: &[Vec<Piece>], rows: &[Value], dialect: Dialect) -> anyhow::Result<Vec<Vec<String>>> {
    let mut helpers = BTreeMap::new();
    let mut definitions = String::from(NORMALIZE);
    let mut calls = String::new();
    for (number, pieces) in texts.iter().enumerate() {
        let name = format!("\"text-{number}\"");
        definitions.extend([
            "{{ define ",
            &name,
            " }}",
            &for_helm(pieces, dialect, &mut helpers),
            "{{ end }}",
        ]);
        // Base64 keeps Helm from parsing a result as YAML, and from dropping `<no value>`.
        calls.extend([",{{ include ", &name, " . | b64enc }}"]);
    }
    definitions.extend(helpers.into_values());
    let start = "kind: Rows\nrows:{{ range .Files.Get \"rows.json\" | fromJsonArray }}\n- row";

    let folder = scratch::private_folder()?;
    fs::create_dir(folder.path().join("templates"))?;
    fs::write(folder.path().join("Chart.yaml"), "apiVersion: v2\nname: template\nversion: 1.0.0\n")?;
    fs::write(folder.path().join("rows.json"), serde_json::to_vec(rows)?)?;
    fs::write(folder.path().join("templates/_texts.tpl"), definitions)?;
    fs::write(folder.path().join("templates/rows.yaml"), [start, &calls, "{{ end }}\n"].concat())?;
    let output =
        programs::helm(["template".as_ref(), folder.path().as_os_str()], &[], scratch::Limit::TEMPLATE)?;
    ensure!(output.status.success(), "its template fails: {}", programs::error_of(&output, folder.path()));

    let decode = |encoded: &str| anyhow::Ok(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?);
    let printed = String::from_utf8_lossy(&output.stdout);
    let lines = printed.lines().filter_map(|line| line.strip_prefix("- row,"));
    let results: Vec<Vec<_>> =
        lines.map(|line| line.split(',').map(decode).collect()).collect::<Result<_, _>>()?;
    ensure!(
        results.len() == rows.len() && results.iter().all(|row| row.len() == texts.len()),
        "its template gives more than can be read"
    );
    Ok(results)
}

/// A copy of `template` for each row, with each string and key rendered on its own.
/// `finish` makes a value of a string, from its text and its result.
pub fn fill(
    template: &Value,
    rows: &[Value],
    dialect: Dialect,
    finish: impl Fn(&str, &str) -> anyhow::Result<Value>,
) -> anyhow::Result<Vec<Value>> {
    let mut texts = Vec::new();
    collect_texts(template, dialect.delimiters()[0], &mut texts);
    texts.sort_unstable();
    texts.dedup();
    let copy = |results: &Vec<String>| {
        let result_of = |text: &str| results.get(texts.binary_search(&text).ok()?).cloned();
        replace_texts(template, &result_of, &finish)
    };
    render(&texts, rows, dialect)?.iter().map(copy).collect()
}

fn collect_texts<'a>(value: &'a Value, open: &str, texts: &mut Vec<&'a str>) {
    match value {
        Value::String(text) if text.contains(open) => texts.push(text),
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, open, texts)),
        Value::Object(fields) => {
            texts.extend(fields.keys().filter(|name| name.contains(open)).map(String::as_str));
            fields.values().for_each(|field| collect_texts(field, open, texts));
        }
        _ => {}
    }
}

/// A copy of `value` with each string and key for which `result_of` has a result replaced.
pub fn replace_texts(
    value: &Value,
    result_of: &impl Fn(&str) -> Option<String>,
    finish: &impl Fn(&str, &str) -> anyhow::Result<Value>,
) -> anyhow::Result<Value> {
    match value {
        Value::String(text) => result_of(text).map_or(Ok(value.clone()), |result| finish(text, &result)),
        Value::Array(items) => items.iter().map(|item| replace_texts(item, result_of, finish)).collect(),
        Value::Object(fields) => {
            let mut copy = serde_json::Map::new();
            for (name, field) in fields {
                copy.insert(
                    result_of(name).unwrap_or(name.clone()),
                    replace_texts(field, result_of, finish)?,
                );
            }
            Ok(copy.into())
        }
        _ => Ok(value.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_of_functions_are_rewritten() {
        let text = r#"{a}<< inputs.name | slugify 9 | printf "inputs >> %s" .inputs $inputs >>"#;
        let pieces = pieces(text, Dialect::ResourceSet.delimiters()).unwrap();
        assert_eq!(
            for_helm(&pieces, Dialect::ResourceSet, &mut BTreeMap::new()),
            r#"{{"{"}}a}{{ $.inputs.name | include "slugify-9-true" | printf "inputs >> %s" .inputs $inputs }}"#
        );
        assert_eq!(
            without_required(r#"required {{ required "is required" .Values.required }}"#).unwrap(),
            r#"required {{ default "is required" .Values.required }}"#
        );
    }
}
