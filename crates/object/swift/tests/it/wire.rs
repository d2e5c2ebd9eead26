//! Requests as bytes, and the answers to them.

use std::io;

use shoal_io::Stream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// From `METHOD target`. A target without a leading slash is within Alice's account.
pub fn ask(line: &str) -> Request {
    let (method, target) = line.split_once(' ').unwrap_or((line, ""));
    let account = if target.starts_with('/') { "" } else { "/v1/AUTH_alice/" };
    Request {
        method: method.into(),
        target: format!("{account}{target}"),
        headers: Vec::new(),
        body: Vec::new(),
    }
}

impl Request {
    /// From `name: value`.
    pub fn with(mut self, header: &str) -> Self {
        let (name, value) = header.split_once(':').unwrap();
        self.headers.push((name.into(), value.trim().into()));
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn wire(&self) -> Vec<u8> {
        let mut head = format!("{} {} HTTP/1.1\r\nhost: shoal:7480\r\n", self.method, self.target);
        head.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        if !self
            .headers
            .iter()
            .any(|(name, _)| name == "content-length" || name == "transfer-encoding")
        {
            head += &format!("content-length: {}\r\n", self.body.len());
        }
        [head.as_bytes(), b"\r\n", &self.body].concat()
    }
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

async fn line(stream: &mut BufReader<Stream>) -> io::Result<String> {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line).await?;
    let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into())
}

/// Leaves the body unread.
pub async fn begin(mut stream: Stream, wire: &[u8]) -> io::Result<(Reply, BufReader<Stream>)> {
    stream.write_all(wire).await?;
    let mut stream = BufReader::new(stream);
    let status = line(&mut stream).await?[9..12].parse().unwrap();
    let mut reply = Reply { status, headers: Vec::new(), body: Vec::new() };
    while let Some((name, value)) = line(&mut stream).await?.split_once(':') {
        reply.headers.push((name.into(), value.trim().into()));
    }
    Ok((reply, stream))
}

pub async fn exchange(stream: Stream, wire: &[u8]) -> io::Result<Reply> {
    let (mut reply, mut stream) = begin(stream, wire).await?;
    if !wire.starts_with(b"HEAD") {
        reply.body = vec![0; reply.header("content-length").map_or(0, |it| it.parse().unwrap())];
        stream.read_exact(&mut reply.body).await?;
    }
    Ok(reply)
}

impl Reply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.0 == name).map(|header| header.1.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{:.2000}", self.text());
        self
    }

    /// From `name: value`.
    #[track_caller]
    pub fn has(self, header: &str) -> Self {
        let (name, value) = header.split_once(':').unwrap();
        assert_eq!(self.header(name), Some(value.trim()), "{name}");
        self
    }

    #[track_caller]
    pub fn lacks(self, name: &str) -> Self {
        assert_eq!(self.header(name), None, "{name}");
        self
    }
}
