//! The report as one page that needs no other file and runs no script.
//!
//! Nothing is escaped, because every word on it is this crate's own: users supply only numbers.

use super::{COLUMNS, Replay, Report, cells, chart::Chart, grouped, key_to_columns};
use std::fmt::{self, Formatter};

impl Report {
    /// A self-contained page, with a chart of database load for each incident.
    pub fn html(&self) -> String {
        fmt::from_fn(|f| self.write_page(f)).to_string()
    }

    fn write_page(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            include_str!("page.html"),
            style = include_str!("page.css"),
            rate = grouped(self.options.rate),
            cores = self.cores,
            outcome = if self.promises_kept() {
                "kept"
            } else {
                "broken"
            },
            verdict = self.verdict().join("<br>"),
            incidents = fmt::from_fn(|f| self
                .incidents
                .iter()
                .try_for_each(|incident| self.write_incident(f, incident))),
            origin = self.origin,
            capacity = grouped(self.capacity()),
            key = key_to_columns(),
        )
    }

    fn write_incident(&self, f: &mut Formatter<'_>, incident: &Replay) -> fmt::Result {
        let Replay {
            name,
            story,
            ttl_seconds,
            instances,
            ..
        } = incident;
        let chart = Chart {
            incident,
            capacity: self.capacity(),
        };
        let plural = if *instances == 1 { "" } else { "s" };
        writeln!(
            f,
            r#"<section id="{name}"><h2>{name} <small>{instances} instance{plural}, TTL {ttl_seconds} s</small></h2>"#
        )?;
        writeln!(f, r#"<p class="story">{story}</p>{chart}"#)?;
        write!(f, r#"<div class="scores"><table><thead><tr><td></td>"#)?;
        COLUMNS
            .iter()
            .try_for_each(|column| write!(f, r#"<th scope="col">{column}</th>"#))?;
        write!(f, "</tr></thead><tbody>")?;
        for score in &incident.scores {
            let name = score.contestant.name();
            write!(f, r#"<tr class="{name}"><th scope="row">{name}</th>"#)?;
            for (column, cell) in COLUMNS.into_iter().zip(cells(score)) {
                let bad = match column {
                    "answered" => score.answered * 100 < score.reads * 99,
                    "wrong" => score.wrong > 0,
                    _ => false,
                };
                write!(
                    f,
                    "<td{}>{cell}</td>",
                    if bad { r#" class="bad""# } else { "" }
                )?;
            }
            writeln!(f, "</tr>")?;
        }
        write!(f, "</tbody></table>")?;
        incident
            .limits
            .iter()
            .try_for_each(|limit| write!(f, r#"<p class="limit">{limit}</p>"#))?;
        writeln!(f, "</div></section>")
    }
}
