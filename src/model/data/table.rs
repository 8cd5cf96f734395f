//! Reads `kinds.yaml`, whose first lines explain its format.

use std::{collections::HashMap, sync::LazyLock};

use serde::Deserialize;
use serde_json::Value;

use crate::model::object::ObjectKey;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Row {
    pub groups: Vec<String>,
    /// Empty for every kind of the groups.
    #[serde(default)]
    pub kinds: Vec<String>,
    /// What is lost. None for kinds that hold nothing.
    pub loses: Option<String>,
    #[serde(default)]
    pub only_if: Vec<Condition>,
    #[serde(default)]
    pub unless: Vec<Condition>,
    /// The setting that keeps the data, in words that can follow "a commit that".
    pub retain: Option<String>,
    /// An edit that makes this test hold destroys the data.
    pub destroyed_by: Option<Test>,
    /// The operator recreates what it runs when this field changes, which is as bad as a deletion.
    pub recreated_by: Option<String>,
}

/// It holds if all of its tests do.
pub type Condition = Vec<Test>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// A JSON pointer, in which `*` stands for any item of a list.
    pub at: String,
    /// Empty if any value will do.
    #[serde(default)]
    pub is: Vec<Value>,
    #[serde(default)]
    pub not: bool,
}

#[derive(Default)]
struct Table {
    rows: Vec<Row>,
    /// The positions of the rows that name each group. A pattern such as `*.azure.com` is stored as `.azure.com`.
    by_group: HashMap<String, Vec<usize>>,
}

/// A test shows that the file parses.
static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let rows: Vec<Row> = serde_saphyr::from_str(include_str!("kinds.yaml")).unwrap_or_default();
    let mut by_group = HashMap::<_, Vec<_>>::new();
    for (position, row) in rows.iter().enumerate() {
        for group in &row.groups {
            by_group.entry(group.trim_start_matches('*').to_owned()).or_default().push(position);
        }
    }
    Table { rows, by_group }
});

#[cfg(test)]
pub fn rows() -> &'static [Row] {
    &TABLE.rows
}

/// The first row for the kind in its own group, and otherwise in the longest pattern that fits the group.
pub fn row(key: &ObjectKey) -> Option<&'static Row> {
    let group = key.group();
    let kind = key.kind_name();
    let patterns = group.match_indices('.').filter_map(|(dot, _)| group.get(dot..));
    let positions = [group].into_iter().chain(patterns).filter_map(|name| TABLE.by_group.get(name)).flatten();
    positions
        .filter_map(|position| TABLE.rows.get(*position))
        .find(|row| row.kinds.is_empty() || row.kinds.iter().any(|listed| listed == kind))
}

impl Row {
    pub fn has_conditions(&self) -> bool {
        !(self.only_if.is_empty() && self.unless.is_empty())
    }

    pub fn deletes(&self, object: &Value) -> bool {
        let holds = |condition: &Condition| condition.iter().all(|test| test.holds(object));
        self.loses.is_some()
            && (self.only_if.is_empty() || self.only_if.iter().any(holds))
            && !self.unless.iter().any(holds)
    }

    pub fn destroying_edit(&self, old: &Value, new: &Value) -> Option<&str> {
        if let Some(test) = &self.destroyed_by
            && test.holds(new)
            && !test.holds(old)
        {
            return Some(&test.at);
        }
        let field = self.recreated_by.as_deref()?;
        (self.deletes(old) && old.pointer(field) != new.pointer(field)).then_some(field)
    }
}

impl Test {
    fn holds(&self, object: &Value) -> bool {
        self.finds_value(object, &self.at) != self.not
    }

    fn finds_value(&self, value: &Value, pointer: &str) -> bool {
        if let Some((list, rest)) = pointer.split_once("/*") {
            let mut items = value.pointer(list).and_then(Value::as_array).into_iter().flatten();
            return items.any(|item| self.finds_value(item, rest));
        }
        match value.pointer(pointer) {
            None | Some(Value::Null) => false,
            Some(found) => self.is.is_empty() || self.is.contains(found),
        }
    }
}
