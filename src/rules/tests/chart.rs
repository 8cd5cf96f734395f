//! Generates the chart's test for data from the table of kinds, so that the API server can apply the table while no
//! replica is up. `tests/deployment/outage.rs` runs the result on a real API server.

use std::cmp::Reverse;

use serde_json::{Value, json};

use crate::model::data::table::{self, Row, Test};

const INTRODUCTION: &str = "\
{{/* Generated from src/model/data/kinds.yaml by `make generate`. */}}

{{/* Takes nothing. Whether the table says that deleting `oldObject` destroys data. The first row that fits decides. */}}
";

/// One row of the table, for one of its groups.
struct GroupRow {
    group: &'static str,
    row: &'static Row,
}

impl GroupRow {
    /// `.example.com` for the pattern `*.example.com`, and None for a plain group.
    fn suffix(&self) -> Option<&'static str> {
        self.group.strip_prefix('*')
    }

    /// Whether some kind fits both this row and the `later` one.
    fn overlaps(&self, later: &Self) -> bool {
        let shares_group =
            self.group == later.group || later.suffix().is_some_and(|suffix| self.group.ends_with(suffix));
        let shares_kind = self.row.kinds.is_empty()
            || later.row.kinds.is_empty()
            || self.row.kinds.iter().any(|kind| later.row.kinds.contains(kind));
        shares_group && shares_kind
    }

    fn fits_request(&self) -> String {
        let fits_group = match self.suffix() {
            Some(suffix) => format!("request.kind.group.endsWith({})", json!(suffix)),
            None => format!("request.kind.group == {}", json!(self.group)),
        };
        if self.row.kinds.is_empty() {
            return fits_group;
        }
        format!("{fits_group} && request.kind.kind in {}", json!(self.row.kinds))
    }
}

/// The rows in the order in which `table::row` tries them: plain groups first, and then the longest pattern.
fn rows_by_precedence() -> Vec<GroupRow> {
    let mut rows = Vec::new();
    for row in table::rows() {
        rows.extend(row.groups.iter().map(|group| GroupRow { group, row }));
    }
    rows.sort_by_key(|row| row.suffix().map(|suffix| Reverse(suffix.len())));
    rows
}

/// `Row::deletes` in CEL.
fn deletes(row: &Row) -> String {
    if row.loses.is_none() {
        return "false".into();
    }
    let mut parts = Vec::new();
    if !row.only_if.is_empty() {
        parts.push(format!("({})", any_holds(&row.only_if)));
    }
    if !row.unless.is_empty() {
        parts.push(format!("!({})", any_holds(&row.unless)));
    }
    if parts.is_empty() { "true".into() } else { parts.join(" &&\n") }
}

fn any_holds(conditions: &[Vec<Test>]) -> String {
    let all_hold = |tests: &Vec<Test>| tests.iter().map(holds).collect::<Vec<_>>().join(" &&\n");
    conditions.iter().map(all_hold).collect::<Vec<_>>().join(" ||\n")
}

fn holds(test: &Test) -> String {
    let is_found = finds_value("oldObject", &test.at, &test.is);
    if test.not { format!("!({is_found})") } else { is_found }
}

/// Whether `pointer` leads from `variable` to one of `values`, or to any value if there are none.
fn finds_value(variable: &str, pointer: &str, values: &[Value]) -> String {
    if let Some((list, rest)) = pointer.split_once("/*") {
        let list = select(variable, list);
        return format!("type({list}) == list && {list}.exists(item, {})", finds_value("item", rest, values));
    }
    let found = select(variable, pointer);
    match values {
        [] => format!("{found} != null"),
        [only] => format!("{found} == {only}"),
        all if all.iter().all(Value::is_string) => format!("{found} in {}", json!(all)),
        // Kubernetes refuses a list that has items of several types.
        all => {
            format!("{found} in [{}]", Vec::from_iter(all.iter().map(|it| format!("dyn({it})"))).join(", "))
        }
    }
}

/// The value at a JSON pointer, or null. Without `dyn`, CEL would give the whole expression the type of null.
fn select(variable: &str, pointer: &str) -> String {
    let mut path = variable.to_owned();
    for token in pointer.split('/').skip(1) {
        path += &if token.chars().all(|c| c.is_ascii_digit()) {
            format!("[?{token}]")
        } else if token.chars().all(|c| c.is_ascii_alphabetic()) {
            format!(".?{token}")
        } else {
            format!("[?{}]", json!(token.replace("~1", "/").replace("~0", "~")))
        };
    }
    if pointer.is_empty() { path } else { path + ".orValue(dyn(null))" }
}

#[test]
fn the_chart_has_the_table_of_data_kinds() {
    let rows = rows_by_precedence();
    let mut template = format!("{INTRODUCTION}{{{{- define \"cel.isDataByTable\" -}}}}\n");
    for (position, current) in rows.iter().enumerate() {
        // A row of kinds that hold nothing is needed only as an exception to a later row.
        let mut from_here = rows[position..].iter();
        if from_here.any(|other| other.row.loses.is_some() && current.overlaps(other)) {
            template += &format!("{} ? {} :\n", current.fits_request(), deletes(current.row));
        }
    }
    template += "false\n{{- end }}\n";
    crate::testing::assert_generated("deploy/chart/templates/_data.tpl", &template);
}
