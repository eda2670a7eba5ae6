//! The `seawall` binary: a gateway that gives any language the library's caches, and its tools.

mod commands;
mod config;
mod gateway;
mod http;
mod key_file;
mod limits;
mod resp;
mod server;

use std::process::ExitCode;

use clap::Parser;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use commands::{Command, Verdict};

/// A read-through cache that keeps a database alive and its answers right.
///
/// Exit status: 0 fine; 1 ran and found a problem; 2 could not run.
#[derive(Parser)]
#[command(name = "seawall", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How much to log: error, warn, info or debug
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log: LevelFilter,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // Drivers log statements and addresses; only seawall's own lines are known to hold no secret.
    let own_lines = Targets::new().with_target("seawall", arguments.log);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false);
    tracing_subscriber::registry()
        .with(format.log_internal_errors(false))
        .with(own_lines)
        .init();

    match run(arguments.command) {
        Ok(Verdict::Fine) => ExitCode::SUCCESS,
        Ok(Verdict::Problem) => ExitCode::from(1),
        Err(error) => {
            eprintln!("seawall: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn run(command: Command) -> anyhow::Result<Verdict> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if let Command::Serve(arguments) = &command {
        runtime.worker_threads(arguments.threads());
    }
    runtime.enable_all().build()?.block_on(command.run())
}
