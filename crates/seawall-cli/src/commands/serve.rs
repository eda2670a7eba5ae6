//! `seawall serve`: runs the gateway, and answers signals.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{info, warn};

use super::{ConfigFile, Verdict, told_to_stop};
use crate::server::Server;

pub async fn run(file: ConfigFile) -> Result<Verdict> {
    let mut hangups = signal(SignalKind::hangup())?;
    let server = Server::start(file.load()?).await?;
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
