//! Nothing is left behind, and nothing missing goes unexplained. Each test runs again in a child.

use std::env;
use std::path::Path;
use std::process::Stdio;

use seawall_rig::{Redis, until};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;

const IN_CHILD: &str = "SEAWALL_RIG_CHILD";

fn child(test: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args([test, "--nocapture"])
        .env(IN_CHILD, "1")
        .kill_on_drop(true);
    command
}

async fn is_gone(port: u16, folder: &Path) -> bool {
    !folder.exists() && TcpStream::connect(("127.0.0.1", port)).await.is_err()
}

#[tokio::test]
async fn a_dropped_server_is_gone() {
    let redis = Redis::start().await.unwrap();
    let (pid, file) = (redis.pid().unwrap(), redis.authority_file());
    let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap()).unwrap();
    redis.freeze();
    drop(redis);
    assert!(rustix::process::test_kill_process(pid).is_err());
    assert!(!file.parent().unwrap().exists());
}

#[tokio::test]
async fn a_server_ends_with_a_killed_owner() {
    if env::var_os(IN_CHILD).is_some() {
        let redis = Redis::start().await.unwrap();
        redis.restart().await.unwrap();
        eprintln!("{} {}", redis.port(), redis.authority_file().display());
        std::future::pending::<()>().await;
    }
    let mut owner = child("a_server_ends_with_a_killed_owner");
    let mut owner = owner
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(owner.stderr.take().unwrap()).lines();
    let line = lines.next_line().await.unwrap().unwrap();
    let (port, file) = line.split_once(' ').unwrap();
    let (port, folder) = (port.parse().unwrap(), Path::new(file).parent().unwrap());
    assert!(!is_gone(port, folder).await);
    owner.kill().await.unwrap();
    until("the server and its folder are gone", || {
        is_gone(port, folder)
    })
    .await;
}

#[tokio::test]
async fn a_missing_binary_says_how_to_install_it() {
    if env::var_os(IN_CHILD).is_some() {
        return eprintln!("{}", Redis::start().await.unwrap_err());
    }
    let mut command = child("a_missing_binary_says_how_to_install_it");
    let output = command
        .env("PATH", "")
        .env_remove("SEAWALL_REDIS_SERVER")
        .output()
        .await
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("apt install redis-server"));
}
