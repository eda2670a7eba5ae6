//! `seawall serve`: runs the gateway, and answers signals.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::{ConfigFile, Verdict, told_to_stop};
use crate::server::Server;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ConfigFile,
    /// Threads that serve requests [default: half of the cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

impl Arguments {
    /// A gateway usually shares its machine with its clients. Threads that must take turns with
    /// them for a core keep losing their caches, and serve fewer reads than half as many do.
    pub fn threads(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        self.threads.map_or(cores.div_ceil(2), usize::from)
    }
}

pub async fn run(Arguments { file, .. }: Arguments) -> Result<Verdict> {
    let mut hangups = signal(SignalKind::hangup())?;
    let server = Server::start(file.load()?, None).await?;
    let stop = told_to_stop()?;
    info!(http = %server.http, resp = %server.resp, "listening");

    let reloads = async {
        while hangups.recv().await.is_some() {
            server.reload(file.load()).await;
        }
    };
    tokio::select! {
        () = stop => {}
        () = reloads => {}
    }

    let insisted = told_to_stop()?;
    info!("stopping");
    tokio::select! {
        clean = server.stop() => Ok(Verdict::fine_if(clean)),
        () = insisted => {
            warn!("told again to stop: requests and queued invalidations may be lost");
            Ok(Verdict::Problem)
        }
    }
}
