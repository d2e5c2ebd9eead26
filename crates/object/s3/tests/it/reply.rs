//! Reading answers off a connection.

use std::io;

use shoal_io::Stream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

pub struct Connection(pub BufReader<Stream>);

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes).await
    }

    /// Sends all of a request before it reads, as simple clients do.
    pub async fn exchange(&mut self, wire: &[u8]) -> io::Result<Reply> {
        self.write(wire).await?;
        if wire.starts_with(b"HEAD") { self.head().await } else { self.reply().await }
    }

    async fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await?;
        let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(String::from_utf8_lossy(line).into())
    }

    pub async fn head(&mut self) -> io::Result<Reply> {
        let status = self.line().await?[9..12].parse().unwrap();
        let mut headers = Vec::new();
        while let Some((name, value)) = self.line().await?.split_once(": ") {
            headers.push((name.into(), value.into()));
        }
        Ok(Reply { status, headers, body: Vec::new() })
    }

    pub async fn reply(&mut self) -> io::Result<Reply> {
        let head = self.head().await?;
        self.rest(head).await
    }

    pub async fn rest(&mut self, mut reply: Reply) -> io::Result<Reply> {
        if reply.header("transfer-encoding").is_none() {
            reply.body =
                vec![0; reply.header("content-length").map_or(0, |it| it.parse().unwrap())];
            self.0.read_exact(&mut reply.body).await?;
            return Ok(reply);
        }
        loop {
            let length = usize::from_str_radix(&self.line().await?, 16).unwrap();
            let mut chunk = vec![0; length + 2];
            self.0.read_exact(&mut chunk).await?;
            reply.body.extend(&chunk[..length]);
            if length == 0 {
                return Ok(reply);
            }
        }
    }

    /// Waits for the other side to close, and returns how many bytes came first.
    pub async fn closed(&mut self) -> usize {
        let mut rest = Vec::new();
        let _ = self.0.read_to_end(&mut rest).await;
        rest.len()
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    /// What is inside each element of this name, still escaped but for quotes.
    pub fn all(&self, name: &str) -> Vec<String> {
        let (text, end) = (self.text().replace("&quot;", "\""), format!("</{name}>"));
        let inside = |rest: &str| rest.split_once(&end).unwrap().0.to_owned();
        text.split(&format!("<{name}>")).skip(1).map(inside).collect()
    }

    #[track_caller]
    pub fn one(&self, name: &str) -> String {
        let mut all = self.all(name);
        assert_eq!(all.len(), 1, "<{name}> in {}", self.text());
        all.remove(0)
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{:.2000}", self.text());
        self
    }

    #[track_caller]
    pub fn refused(self, status: u16, code: &str) -> Self {
        let reply = self.expect(status);
        assert_eq!(reply.one("Code"), code, "{}", reply.text());
        assert_eq!(Some(&*reply.one("RequestId")), reply.header("x-amz-request-id"));
        reply
    }
}
