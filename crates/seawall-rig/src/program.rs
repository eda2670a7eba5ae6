//! Finding installed programs, and running them to their end.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, io};

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// How to find a server's binary.
pub(crate) struct Program {
    /// The environment variable that names another binary.
    pub variable: &'static str,
    pub name: &'static str,
    pub apt_package: &'static str,
    pub brew_package: &'static str,
}

impl Program {
    /// Looks at the environment variable, else on `PATH`, else in `folders`.
    pub fn find(&self, folders: impl IntoIterator<Item = PathBuf>) -> io::Result<PathBuf> {
        let Self {
            variable,
            name,
            apt_package,
            brew_package,
        } = self;
        let chosen = env::var_os(variable).filter(|value| !value.is_empty());
        let file = Path::new(chosen.as_deref().unwrap_or(name.as_ref()));
        let path = env::var_os("PATH").unwrap_or_default();
        let found = if file.components().count() > 1 {
            file.is_file().then(|| file.to_owned())
        } else {
            let folders = env::split_paths(&path).chain(folders);
            folders
                .map(|folder| folder.join(file))
                .find(|path| path.is_file())
        };
        let message = match (found, &chosen) {
            (Some(found), _) => return std::path::absolute(found),
            (None, Some(_)) => format!("{variable} names {}, which was not found", file.display()),
            (None, None) => format!(
                "{name} was not found: install it (`apt install {apt_package}` or \
                 `brew install {brew_package}`), or set {variable} to its path"
            ),
        };
        Err(io::Error::new(io::ErrorKind::NotFound, message))
    }
}

/// The tool `name` of the installation that `server` belongs to, else the one on `PATH`.
pub(crate) fn beside(server: &Path, name: &str) -> PathBuf {
    let server = server.canonicalize().unwrap_or_else(|_| server.to_owned());
    let tool = server.with_file_name(name);
    if tool.is_file() { tool } else { name.into() }
}

/// Runs `command` on `input` and returns what it printed, less the last line ending.
pub(crate) async fn run(command: &mut Command, input: &str) -> io::Result<String> {
    let name = command.as_std().get_program().display().to_string();
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("cannot run {name}: {error}")))?;
    let mut stdin = child.stdin.take().expect("piped above");
    // A program that stops reading has failed, and its exit status says so.
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    let output = tokio::join!(feed, child.wait_with_output()).1?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    if output.status.success() {
        return Ok(stdout.trim_end_matches('\n').to_owned());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!(
        "{name} failed ({}): {stderr}{stdout}",
        output.status
    )))
}
