//! Holds figures against the budgets, and writes them into the performance page.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use germline_e2e::cluster::repository;
use serde::Deserialize;

use crate::plot::{self, Panel};

const PAGE: &str = "docs/reference/performance.md";
const PLOT: &str = "docs/reference/latency.svg";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct SpeedBudget {
    measure: String,
    at_most: Option<f64>,
    at_least: Option<f64>,
}

pub struct BenchReport {
    budgets: BTreeMap<String, SpeedBudget>,
    /// Each table's rows, the heading first, by the name of its place in the page.
    tables: BTreeMap<&'static str, Vec<Vec<String>>>,
    /// The part that is being measured.
    pub part: &'static str,
    pub panels: Vec<Panel>,
    pub missed: Vec<String>,
}

/// To about three digits.
pub fn figure(value: f64) -> String {
    format!(
        "{value:.*}",
        [100.0, 10.0].into_iter().filter(|bound| value.abs() < *bound && value.fract() != 0.0).count()
    )
}

impl BenchReport {
    pub fn new() -> Result<Self> {
        let budgets = serde_saphyr::from_str(&std::fs::read_to_string(repository("benches/budgets.yaml"))?)?;
        Ok(Self { budgets, tables: BTreeMap::new(), part: "", panels: Vec::new(), missed: Vec::new() })
    }

    /// Holds the ratio of two figures against a budget, in the current part's table.
    pub fn check(&mut self, budget: &str, subject: &str, [above, below]: [f64; 2], unit: &str) {
        let (SpeedBudget { measure, at_most, at_least }, ratio) = (&self.budgets[budget], above / below);
        let is_met =
            below > 0.0 && at_most.is_none_or(|most| ratio <= most) && at_least.is_none_or(|least| ratio >= least);
        let bound = at_most.map_or_else(|| format!("≥ {}", at_least.unwrap_or_default()), |most| format!("≤ {most}"));
        let verdict = format!("{bound}, {}", if is_met { "met" } else { "**missed**" });
        self.missed.extend((!is_met).then(|| format!("{measure}: {subject}")));
        let figures = format!("{} / {} {unit}", figure(above), figure(below));
        let row = vec![measure.clone(), subject.into(), figures.trim().into(), figure(ratio), verdict];
        self.row(self.part, &["Measure", "Subject", "Figures", "Ratio", "Budget"], row);
    }

    /// Adds a row after the last that starts as it does, or else at the end.
    pub fn row(&mut self, table: &'static str, heading: &[&str], row: Vec<String>) {
        eprintln!("    {}", row.join(" | "));
        let rows =
            self.tables.entry(table).or_insert_with(|| vec![heading.iter().map(|cell| cell.to_string()).collect()]);
        rows.insert(rows.iter().rposition(|other| other[0] == row[0]).map_or(rows.len(), |index| index + 1), row);
    }

    pub fn tables(&self) -> String {
        self.tables.values().map(|rows| markdown(rows)).collect::<Vec<_>>().join("\n")
    }

    /// Puts each table between the page's comments `NAME` and `/NAME`.
    pub fn publish(&self) -> Result<()> {
        let mut page = std::fs::read_to_string(repository(PAGE))?;
        for (name, rows) in &self.tables {
            let (start, end) = (format!("<!-- {name} -->\n"), format!("<!-- /{name} -->"));
            let (from, to) =
                page.find(&start).zip(page.find(&end)).with_context(|| format!("{PAGE} has no {start}"))?;
            page.replace_range(from + start.len()..to, &format!("{}\n", markdown(rows)));
        }
        std::fs::write(repository(PAGE), page)?;
        if self.panels.is_empty() { Ok(()) } else { plot::draw(&repository(PLOT), &self.panels) }
    }
}

fn markdown(rows: &[Vec<String>]) -> String {
    let mut lines: Vec<_> = rows.iter().map(|row| format!("| {} |\n", row.join(" | "))).collect();
    lines.insert(1, format!("|{}\n", "---|".repeat(rows[0].len())));
    lines.concat()
}
