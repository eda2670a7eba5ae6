//! Initialised data folders, kept between runs because a copy is far quicker than a new one.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{env, io};

use tokio::process::Command;

use crate::program::run;

/// Creates the folder `data`: by `initialise` the first time, and by copying that result afterwards.
///
/// Templates lie beside the running executable, so `cargo clean` removes them.
pub(crate) async fn create(
    server: &Path,
    data: &Path,
    initialise: impl Future<Output = io::Result<String>>,
) -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    (
        server,
        fs::metadata(server)?.modified()?,
        rustix::process::geteuid().as_raw(),
    )
        .hash(&mut hasher);
    let template =
        env::current_exe()?.with_file_name(format!("rig-template-{:x}", hasher.finish()));
    if !template.exists() {
        let lock = File::create(template.with_extension("lock"))?;
        let _lock = tokio::task::spawn_blocking(move || lock.lock().map(|()| lock)).await??;
        if !template.exists() {
            initialise.await?;
            // Renamed into place, so that a run killed half way leaves no half template.
            let partial = template.with_extension("partial");
            let _ = fs::remove_dir_all(&partial);
            copy(data, &partial).await?;
            return fs::rename(partial, template);
        }
    }
    copy(&template, data).await
}

async fn copy(from: &Path, to: &Path) -> io::Result<()> {
    run(Command::new("cp").arg("-Rp").args([from, to]), "")
        .await
        .map(drop)
}
