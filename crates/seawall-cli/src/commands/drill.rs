//! `seawall drill`: replays incidents, and prints and writes the report.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use seawall_drill::{Incident, Options, Report, replay};

use super::{Verdict, say, told_to_stop};
use crate::config::parse_duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// The incidents to replay [default: all but failover and sale]
    #[arg(value_name = "NAME", ignore_case = true, value_parser = incident())]
    incidents: Vec<Incident>,
    /// Print JSON in place of the table
    #[arg(long)]
    json: bool,
    /// Where to write the report with its charts
    #[arg(long, value_name = "FILE", default_value = "seawall-drill.html")]
    html: PathBuf,
    /// Normal traffic, in reads a second; every incident scales with it
    #[arg(long, value_name = "READS", default_value_t = Options::default().rate)]
    rate: u32,
    /// Application servers; the sale has 50 times as many
    #[arg(long, value_name = "COUNT", default_value_t = Options::default().instances)]
    instances: u32,
    /// What a query for one key takes on the idle database
    #[arg(long, value_parser = parse_duration, value_name = "TIME", default_value = "20ms")]
    origin_latency: Duration,
}

fn incident() -> impl TypedValueParser<Value = Incident> {
    PossibleValuesParser::new(Incident::all().map(|incident| incident.name()))
        .try_map(|name| name.parse())
}

pub async fn run(arguments: Arguments) -> Result<Verdict> {
    let options = Options {
        rate: arguments.rate,
        instances: arguments.instances,
        origin_latency_ms: arguments
            .origin_latency
            .as_millis()
            .try_into()
            .unwrap_or(u32::MAX),
    };
    let page = &arguments.html;
    let folder = std::path::absolute(page)?.with_file_name("");
    ensure!(
        folder.is_dir() && !page.is_dir(),
        "--html {} is not a file in a folder that exists",
        page.display()
    );
    let incidents = match &arguments.incidents[..] {
        [] => Incident::defaults(),
        named => named,
    };

    // Dropping the replay stops its servers.
    let report = tokio::select! {
        () = told_to_stop()? => bail!("the drill was interrupted"),
        report = replay_all(incidents, options) => report?,
    };
    if arguments.json {
        say!("{}", serde_json::to_string(&report)?)?;
    } else {
        say!("{report}")?;
    }
    fs::write(page, report.html())
        .with_context(|| format!("cannot write {}; see --html", page.display()))?;
    eprintln!("The charts are in {}", page.display());
    Ok(Verdict::fine_if(report.promises_kept()))
}

async fn replay_all(incidents: &[Incident], options: Options) -> Result<Report> {
    options.check().map_err(|error| anyhow!(error))?;
    let mut replays = Vec::new();
    for (done, &incident) in incidents.iter().enumerate() {
        eprintln!("[{}/{}] {}", done + 1, incidents.len(), incident.name());
        replays.push(
            replay(incident, &options)
                .await
                .map_err(|error| anyhow!(error))?,
        );
    }
    Ok(Report::new(options, replays))
}
