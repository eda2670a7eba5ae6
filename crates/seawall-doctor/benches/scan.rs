//! Times an unpaced examination beside `redis-cli --bigkeys` and `--memkeys`, and gives its peak
//! memory: `cargo bench -p seawall-doctor -- KEYS [alone]`.

use std::process::{Command, Stdio};
use std::time::Instant;

use redis::IntoConnectionInfo;
use seawall_doctor::{Options, examine};
use seawall_rig::Redis;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let keys = std::env::args().find_map(|word| word.parse().ok());
    let keys: u64 = keys.unwrap_or(1_000_000);
    let redis = Redis::start().await.unwrap();
    let script = "for i = ARGV[1], ARGV[2] do \
        redis.call('SET', 'item:' .. i, ('x'):rep(100), 'EX', 3600 - i % 720) end";
    for first in (0..keys).step_by(100_000) {
        let [first, last] = [first + 1, keys.min(first + 100_000)].map(|key| key.to_string());
        redis.cmd::<()>(&["EVAL", script, "0", &first, &last]).await;
    }

    let options = Options {
        sample: u64::MAX,
        paced: false,
        ..Options::default()
    };
    let (server, began) = (redis.url().into_connection_info().unwrap(), Instant::now());
    let report = examine(server, &options, |_, _| {}).await.unwrap();
    println!("doctor: {} keys in {:.2?}", report.sampled, began.elapsed());
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    if let Some(peak) = status.lines().find_map(|line| line.strip_prefix("VmHWM:")) {
        println!("peak memory: {}", peak.trim());
    }

    if std::env::args().any(|word| word == "alone") {
        return;
    }
    for flag in ["--bigkeys", "--memkeys"] {
        let (mut command, began) = (Command::new("redis-cli"), Instant::now());
        command.args(["-p", &redis.port().to_string(), flag]);
        assert!(command.stdout(Stdio::null()).status().unwrap().success());
        println!("redis-cli {flag}: {:.2?}", began.elapsed());
    }
}
