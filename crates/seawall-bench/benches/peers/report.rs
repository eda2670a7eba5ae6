//! Taking turns, and printing the outcome as Markdown tables.

pub const ROUNDS: usize = 7;

/// One round of one contestant, which yields `M` figures.
pub type Round<'a, const M: usize> = &'a mut dyn FnMut() -> [f64; M];

/// Each contestant's median of each figure. A first round, to warm up, is not counted.
pub fn medians<const N: usize, const M: usize>(
    mut contestants: [Round<'_, M>; N],
) -> [[f64; M]; N] {
    let rounds: Vec<_> = (0..=ROUNDS)
        .map(|_| contestants.each_mut().map(|round| round()))
        .collect();
    std::array::from_fn(|who| {
        std::array::from_fn(|what| {
            quantile(
                rounds[1..].iter().map(|round| round[who][what]).collect(),
                0.5,
            )
        })
    })
}

pub fn quantile(mut figures: Vec<f64>, share: f64) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() as f64 * share) as usize]
}

pub fn table(title: &str, columns: &[&str]) {
    println!(
        "\n### {title}\n\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    );
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

/// Three significant digits.
pub fn figure(value: f64) -> String {
    match value {
        1e6.. => format!("{:.2} M", value / 1e6),
        1e4.. => format!("{:.0} k", value / 1e3),
        100.0.. => format!("{value:.0}"),
        _ => format!("{value:.1}"),
    }
}

pub fn ratio(over: f64, under: f64) -> String {
    format!("{:.2}x", over / under)
}

/// All threads' user and system time.
pub fn cpu_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).expect("this section needs Linux");
    let nanos = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<f64>()
            .ok()
    };
    threads.flatten().filter_map(nanos).sum::<f64>() / 1e9
}
