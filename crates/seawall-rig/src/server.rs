//! One server process with its port and folder, none of which outlives this process.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::port::Port;
use crate::wait::try_until;

/// Reads the server's current process id, line by line. Its input ends when this process does, even
/// by `kill -9`, which no destructor sees. The second removal takes what a dying server still wrote.
const WATCHDOG: &str = r#"
while read -r line; do pid=$line; done
[ -n "$pid" ] && kill "-$1" "$pid"
rm -rf "$2"; sleep 1; rm -rf "$2"
"#;

/// How to run a server in its folder.
#[derive(Debug)]
pub(crate) struct Launch {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    /// The user and group to run as, if not our own.
    pub user: Option<u32>,
    /// What the server logs once it listens. Unlike an open port, this cannot be someone else's.
    pub ready: &'static str,
    /// The signal that ends it at once, as in a crash.
    pub crash: Signal,
}

#[derive(Debug)]
pub(crate) struct Server {
    launch: Launch,
    process: Mutex<Option<Child>>,
    watchdog: Child,
    port: Port,
    folder: TempDir,
}

pub(crate) fn new_folder() -> io::Result<TempDir> {
    TempDir::with_prefix("seawall-rig-")
}

impl Server {
    pub async fn start(launch: Launch, port: Port, folder: TempDir) -> io::Result<Self> {
        let watchdog = Command::new("/bin/sh")
            .args([
                "-c",
                WATCHDOG,
                "watchdog",
                &launch.crash.as_raw().to_string(),
            ])
            .arg(folder.path())
            .env("PATH", "/usr/bin:/bin")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            // Out of reach of the Ctrl-C that ends us.
            .process_group(0)
            .spawn()?;
        let server = Self {
            launch,
            process: Mutex::new(None),
            watchdog,
            port,
            folder,
        };
        server.restart().await?;
        Ok(server)
    }

    /// Kills the server if it is running, starts it, and waits until it listens.
    pub async fn restart(&self) -> io::Result<()> {
        self.kill();
        let name = self.launch.program.display();
        self.spawn()
            .map_err(|error| io::Error::new(error.kind(), format!("cannot run {name}: {error}")))?;
        let settled = || async { self.log().contains(self.launch.ready) || self.has_exited() };
        let waited = try_until(&format!("{name} is ready"), settled).await;
        if waited.is_ok() && !self.has_exited() {
            return Ok(());
        }
        self.kill();
        let log = self.log();
        let kind = if log.contains("Address already in use") {
            io::ErrorKind::AddrInUse
        } else {
            io::ErrorKind::Other
        };
        Err(io::Error::new(
            kind,
            format!("{name} did not start. Its log:\n{log}"),
        ))
    }

    fn spawn(&self) -> io::Result<()> {
        let log = File::create(self.path("log"))?;
        let mut command = Command::new(&self.launch.program);
        command
            .args(&self.launch.args)
            .current_dir(self.folder.path())
            .env("HOME", self.folder.path())
            .env("LC_ALL", "C")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0);
        if let Some(id) = self.launch.user {
            command.uid(id).gid(id);
        }
        let mut process = self.process.lock();
        let id = process.insert(command.spawn()?).id();
        self.tell_watchdog(&format!("{id}\n"))
    }

    fn tell_watchdog(&self, line: &str) -> io::Result<()> {
        let mut input = self.watchdog.stdin.as_ref().expect("piped at start");
        input.write_all(line.as_bytes())
    }

    fn has_exited(&self) -> bool {
        let mut process = self.process.lock();
        // Once reaped, the id may become another process's, so it must not be signalled.
        if process
            .take_if(|child| !matches!(child.try_wait(), Ok(None)))
            .is_some()
        {
            let _ = self.tell_watchdog("\n");
        }
        process.is_none()
    }

    /// Returns once the process is gone.
    pub fn kill(&self) {
        self.signal(self.launch.crash);
        if let Some(mut child) = self.process.lock().take() {
            let _ = self.tell_watchdog("\n");
            let _ = child.wait();
        }
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(child) = &*self.process.lock() {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.lock().as_ref().map(Child::id)
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn program(&self) -> &Path {
        &self.launch.program
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
    }
}
