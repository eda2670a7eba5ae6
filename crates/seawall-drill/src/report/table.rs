//! The report as text, for a terminal.

use super::{COLUMNS, Report, cells, key_to_columns};
use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use std::fmt::{self, Display, Formatter};

const WIDTH: u16 = 80;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new();
        table.load_preset(presets::NOTHING);
        table.set_header(["incident", "cache"].iter().chain(&COLUMNS));
        for incident in &self.incidents {
            table.add_row([""]);
            for (score, name) in incident.scores.iter().zip([incident.name, "", ""]) {
                let names = [name, score.contestant.name()].map(String::from);
                table.add_row(names.into_iter().chain(cells(score)));
            }
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((0, 2));
            if index >= 2 {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        write!(f, "{}", table.trim_fmt())?;

        let limits = self
            .incidents
            .iter()
            .flat_map(|incident| incident.limits.clone());
        let mut notes = [key_to_columns(), self.origin.clone()]
            .into_iter()
            .chain(limits)
            .chain(self.verdict());
        notes.try_for_each(|note| write!(f, "\n\n{}", wrapped(&note)))
    }
}

fn wrapped(text: &str) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::NOTHING)
        .set_content_arrangement(ContentArrangement::Dynamic);
    table.set_width(WIDTH).add_row([text]);
    table
        .column_iter_mut()
        .for_each(|column| _ = column.set_padding((0, 0)));
    table.trim_fmt()
}
