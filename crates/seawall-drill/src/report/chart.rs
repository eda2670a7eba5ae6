//! One incident's chart of database load over time.
//!
//! The lines are an SVG that stretches to any width. The labels are HTML, placed by percentage, so
//! that they keep their size on a narrow screen.

use super::{Replay, grouped};
use std::fmt::{self, Display, Formatter};

pub(super) struct Chart<'a> {
    pub incident: &'a Replay,
    pub capacity: usize,
}

impl Display for Chart<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Replay {
            name,
            seconds,
            phase,
            scores,
            ..
        } = self.incident;
        let peak = scores
            .iter()
            .flat_map(|score| &score.load)
            .copied()
            .max()
            .unwrap_or(0);
        let step = round_step(peak.div_ceil(4));
        let top = (peak / step + 1) * step;
        let height = |load: usize| 100.0 * load as f64 / top as f64;
        let across = |second: f64| 100.0 * second / seconds;

        write!(
            f,
            r#"<figure role="img" aria-label="Database queries a second during {name}">"#
        )?;
        write!(
            f,
            r#"<figcaption>database queries a second</figcaption><div class="plot">"#
        )?;
        if let Some(phase) = phase {
            let (left, right) = (
                across(phase.seconds.start),
                100.0 - across(phase.seconds.end),
            );
            write!(
                f,
                r#"<div class="phase" style="left:{left:.1}%;right:{right:.1}%"><span>{}</span></div>"#,
                phase.label
            )?;
        }
        for load in (0..=top).step_by(step) {
            write!(
                f,
                r#"<div class="level" style="bottom:{:.1}%"><span>{}</span></div>"#,
                height(load),
                grouped(load)
            )?;
        }
        // Any lower, and it would only hide the axis.
        if (top / 10..top).contains(&self.capacity) {
            write!(
                f,
                r#"<div class="capacity" style="bottom:{:.1}%"><span>capacity</span></div>"#,
                height(self.capacity)
            )?;
        }
        for second in (0..=*seconds as usize).step_by(if *seconds > 7.0 { 2 } else { 1 }) {
            write!(
                f,
                r#"<span class="second" style="left:{:.1}%">{second} s</span>"#,
                across(second as f64)
            )?;
        }

        write!(
            f,
            r#"<svg viewBox="0 0 100 100" preserveAspectRatio="none">"#
        )?;
        for score in scores {
            let width = 100.0 / score.load.len() as f64;
            let middles = score
                .load
                .iter()
                .enumerate()
                .map(|(n, load)| ((n as f64 + 0.5) * width, load));
            let edge = |x, load| Option::map(load, |load| (x, load));
            let points = edge(0.0, score.load.first())
                .into_iter()
                .chain(middles)
                .chain(edge(100.0, score.load.last()));
            let points: String = points
                .map(|(x, &load)| format!("{x:.2},{:.2} ", 100.0 - height(load)))
                .collect();
            write!(
                f,
                r#"<g class="{}"><polygon points="0,100 {points}100,100"/><polyline points="{points}"/></g>"#,
                score.contestant.name()
            )?;
        }
        write!(f, "</svg></div></figure>")
    }
}

/// The least of 1, 2, 5, 10, 20... that is `least` or more.
fn round_step(least: usize) -> usize {
    let steps = (0..).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_usize.pow(power)));
    steps
        .into_iter()
        .find(|&step| step >= least)
        .expect("the steps have no end")
}
