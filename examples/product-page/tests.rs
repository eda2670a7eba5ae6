//! Drives the page over HTTP, alone and as two servers on one Redis.

use super::*;
use seawall_rig::{Redis, until};
use std::net::SocketAddr;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

struct Server(SocketAddr);

impl Server {
    async fn start(wall: Seawall, folder: &tempfile::TempDir) -> Self {
        let app = app(&wall, open(&folder.path().join("shop.db")).await.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, app).into_future());
        Self(address)
    }

    async fn send(&self, method: &str, id: u32, form: &str) -> String {
        let request = format!(
            "{method} /products/{id} HTTP/1.0\r\nContent-Length: {}\r\n\
             Content-Type: application/x-www-form-urlencoded\r\n\r\n{form}",
            form.len()
        );
        let mut stream = tokio::net::TcpStream::connect(self.0).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        response
    }

    async fn expect(&self, method: &str, id: u32, form: &str, words: &str) {
        let response = self.send(method, id, form).await;
        assert!(response.contains(words), "{response}");
    }
}

#[tokio::test]
async fn a_page_is_cached_and_shows_a_new_price_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let shop = Server::start(Seawall::local(), &folder).await;
    shop.expect("GET", 2, "", "Cup &amp; saucer: $8.50").await;
    shop.expect("GET", 2, "", "Source: Local").await;
    shop.expect("POST", 2, "cents=905", "303 See Other").await;
    shop.expect("POST", 2, "cents=-1", "422 Unprocessable")
        .await;
    shop.expect("GET", 2, "", "$9.05").await;
    shop.expect("GET", 3, "", "404 Not Found").await;
    shop.expect("POST", 3, "cents=1", "404 Not Found").await;
}

#[tokio::test]
async fn two_servers_share_rows_and_price_changes_through_redis() {
    let (redis, folder) = (Redis::start().await.unwrap(), tempfile::tempdir().unwrap());
    let start = async || {
        let wall = Seawall::builder()
            .redis(redis.url())
            .redis_timeout(Duration::from_secs(60));
        Server::start(wall.connect().await.unwrap(), &folder).await
    };
    let (a, b) = (start().await, start().await);
    a.expect("GET", 1, "", "Source: Origin").await;
    b.expect("GET", 1, "", "Source: Redis").await;
    a.expect("POST", 1, "cents=1999", "303 See Other").await;
    let changed = || async { b.send("GET", 1, "").await.contains("Kettle: $19.99") };
    until("the other server has the price", changed).await;
}
