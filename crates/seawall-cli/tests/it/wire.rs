//! Bare clients, for tests that are about the bytes.

use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// Fails a test that would otherwise hang.
pub async fn patiently<T>(event: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), event)
        .await
        .expect("it took over 90 s")
}

pub struct Wire(BufReader<TcpStream>);

impl Wire {
    pub async fn connect(address: &str) -> Self {
        Self(BufReader::new(TcpStream::connect(address).await.unwrap()))
    }

    pub async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        patiently(self.0.write_all(bytes.as_ref())).await.unwrap();
    }

    /// Sends one command as typed, and reads its reply.
    pub async fn ask(&mut self, command: &str) -> String {
        self.send(format!("{command}\r\n")).await;
        self.reply().await
    }

    /// The next reply: a string as itself, an array or map in brackets, and any other as its line.
    pub async fn reply(&mut self) -> String {
        let line = self.line().await;
        match (&line[..1], line[1..].parse::<usize>()) {
            ("$", Ok(_)) => self
                .bytes(line[1..].parse::<usize>().unwrap() + 2)
                .await
                .trim_end()
                .into(),
            (kind @ ("*" | "%"), Ok(count)) => {
                let mut items = Vec::new();
                for _ in 0..if kind == "%" { 2 * count } else { count } {
                    items.push(Box::pin(self.reply()).await);
                }
                format!("{kind}[{}]", items.join(" "))
            }
            _ => line,
        }
    }

    /// The next HTTP response.
    pub async fn response(&mut self, has_body: bool) -> Response {
        let status = self.line().await[9..12].parse().unwrap();
        let mut response = Response {
            status,
            headers: Vec::new(),
            body: String::new(),
        };
        while let Some((name, value)) = self.line().await.split_once(": ") {
            response.headers.push((name.into(), value.into()));
        }
        if has_body {
            response.body = self
                .bytes(response.header("content-length").parse().unwrap_or(0))
                .await;
        }
        response
    }

    /// Waits until the other side closes, and gives what it sent first.
    pub async fn rest(&mut self) -> String {
        let mut bytes = Vec::new();
        // A reset is a way of closing too.
        _ = patiently(self.0.read_to_end(&mut bytes)).await;
        String::from_utf8(bytes).unwrap()
    }

    pub async fn line(&mut self) -> String {
        let mut line = String::new();
        patiently(self.0.read_line(&mut line)).await.unwrap();
        line.strip_suffix("\r\n")
            .expect("the connection was closed")
            .into()
    }

    async fn bytes(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        patiently(self.0.read_exact(&mut bytes)).await.unwrap();
        String::from_utf8(bytes).unwrap()
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    /// Empty if there is none.
    pub fn header(&self, name: &str) -> &str {
        self.headers
            .iter()
            .find(|(other, _)| other == name)
            .map_or("", |(_, value)| value)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    #[track_caller]
    pub fn is_problem(&self, status: u16, kind: &str) -> &Self {
        assert_eq!(
            (self.status, self.header("content-type")),
            (status, "application/problem+json"),
            "{self:#?}"
        );
        assert_eq!(
            (&self.json()["status"], &self.json()["kind"]),
            (&status.into(), &kind.into())
        );
        self
    }
}

pub async fn http(address: &str, request: &str) -> Response {
    let (head, body) = request.split_once("\n\n").unwrap_or((request, ""));
    let mut lines: Vec<String> = head.lines().map(String::from).collect();
    lines[0] += " HTTP/1.1";
    for (name, value) in [
        ("Host", address),
        ("Content-Length", &body.len().to_string()),
    ] {
        if !head.contains(name) {
            lines.push(format!("{name}: {value}"));
        }
    }
    let mut wire = Wire::connect(address).await;
    wire.send(format!("{}\r\n\r\n{body}", lines.join("\r\n")))
        .await;
    wire.response(!head.starts_with("HEAD")).await
}
