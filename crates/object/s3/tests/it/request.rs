//! Building and signing requests, with nothing of the gateway's own code.

use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use crc_fast::CrcAlgorithm;
use md5::{Digest, Md5};
use ring::{digest, hmac};

/// The credentials of AWS's examples.
pub const ALICE: (&str, &str) =
    ("AKIAIOSFODNN7EXAMPLE", "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY");
pub const BOB: (&str, &str) = ("BOB", "the secret of bob");

pub const ALGORITHMS: [&str; 5] = ["crc32", "crc32c", "crc64nvme", "sha1", "sha256"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Hashed,
    Unsigned,
    /// With its lifetime in seconds.
    Presigned(i64),
    SignedChunks,
    SignedTrailer,
    UnsignedTrailer,
}

#[derive(Clone)]
pub struct Request {
    pub method: String,
    /// Spelled canonically, but for the order of its parameters.
    pub uri: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub user: (&'static str, &'static str),
    pub region: &'static str,
    pub form: Form,
    pub chunk_bytes: usize,
    /// A CRC32 of the body, unless this is set.
    pub trailer: Option<(String, String)>,
}

pub fn request(method: &str, uri: &str) -> Request {
    Request {
        method: method.into(),
        uri: uri.into(),
        headers: Vec::new(),
        body: Vec::new(),
        user: ALICE,
        region: "us-east-1",
        form: Form::Hashed,
        chunk_bytes: 8192,
        trailer: None,
    }
}

pub fn get(uri: &str) -> Request {
    request("GET", uri)
}

pub fn head(uri: &str) -> Request {
    request("HEAD", uri)
}

pub fn put(uri: &str) -> Request {
    request("PUT", uri)
}

pub fn post(uri: &str) -> Request {
    request("POST", uri)
}

pub fn delete(uri: &str) -> Request {
    request("DELETE", uri)
}

pub fn md5(bytes: &[u8]) -> Vec<u8> {
    Md5::digest(bytes).to_vec()
}

pub fn etag(bytes: &[u8]) -> String {
    format!("\"{}\"", hex::encode(md5(bytes)))
}

pub fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn raw_checksum(algorithm: &str, bytes: &[u8]) -> Vec<u8> {
    let crc = |algorithm| crc_fast::checksum(algorithm, bytes).to_be_bytes();
    match algorithm {
        "crc32" => crc(CrcAlgorithm::Crc32IsoHdlc)[4..].to_vec(),
        "crc32c" => crc(CrcAlgorithm::Crc32Iscsi)[4..].to_vec(),
        "crc64nvme" => crc(CrcAlgorithm::Crc64Nvme).to_vec(),
        "sha1" => digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().to_vec(),
        "sha256" => digest::digest(&digest::SHA256, bytes).as_ref().to_vec(),
        _ => unreachable!(),
    }
}

pub fn checksum(algorithm: &str, bytes: &[u8]) -> String {
    base64(&raw_checksum(algorithm, bytes))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(raw_checksum("sha256", bytes))
}

pub fn escape(text: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte);
    let spell = |byte| if plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") };
    text.bytes().map(spell).collect()
}

/// The path of a key in `box`.
pub fn path(key: &str) -> String {
    format!("/box/{}", escape(key).replace("%2F", "/"))
}

/// Replaces the first `old`, which must be there.
pub fn tamper(wire: &[u8], old: &str, new: &str) -> Vec<u8> {
    let place = wire.windows(old.len()).position(|it| it == old.as_bytes()).expect(old);
    [&wire[..place], new.as_bytes(), &wire[place + old.len()..]].concat()
}

/// A message's head with its blank line, and its body.
pub fn split(wire: &[u8]) -> (&[u8], &[u8]) {
    wire.split_at(wire.windows(4).position(|it| it == b"\r\n\r\n").unwrap() + 4)
}

impl Request {
    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    pub fn headers(self, headers: &[(&str, &str)]) -> Self {
        headers.iter().fold(self, |request, (name, value)| request.header(name, value))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn by(self, user: (&'static str, &'static str)) -> Self {
        Self { user, ..self }
    }

    pub fn form(self, form: Form) -> Self {
        Self { form, ..self }
    }

    fn or_header(&mut self, name: &str, value: impl ToString) -> String {
        if !self.headers.iter().any(|header| header.0 == name) {
            self.headers.push((name.into(), value.to_string()));
        }
        self.headers.iter().find(|header| header.0 == name).unwrap().1.clone()
    }

    pub fn unsigned(mut self) -> Vec<u8> {
        self.or_header("host", "shoal.test");
        let body = std::mem::take(&mut self.body);
        self.with_body(body)
    }

    /// Signs every header but `content-length`. Those that were set by hand win.
    pub fn wire(mut self, now: SystemTime) -> Vec<u8> {
        let time = jiff::Timestamp::try_from(now).unwrap().strftime("%Y%m%dT%H%M%SZ").to_string();
        let scope = format!("{}/{}/s3/aws4_request", &time[..8], self.region);
        let mac = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let key = scope.split('/').fold(format!("AWS4{}", self.user.1).into_bytes(), mac);
        let sign = |kind: &str, rest: String| {
            hex::encode(mac(
                key.clone(),
                &format!("AWS4-HMAC-SHA256{kind}\n{time}\n{scope}\n{rest}"),
            ))
        };

        let mut hash = match self.form {
            Form::Hashed => sha256(&self.body),
            Form::Unsigned | Form::Presigned(_) => "UNSIGNED-PAYLOAD".into(),
            Form::SignedChunks => "STREAMING-AWS4-HMAC-SHA256-PAYLOAD".into(),
            Form::SignedTrailer => "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER".into(),
            Form::UnsignedTrailer => "STREAMING-UNSIGNED-PAYLOAD-TRAILER".into(),
        };
        let is_chunked = hash.starts_with("STREAMING");
        if is_chunked {
            self.or_header("content-encoding", "aws-chunked");
            self.or_header("x-amz-decoded-content-length", self.body.len());
        }
        if hash.ends_with("TRAILER") {
            let crc = || ("x-amz-checksum-crc32".into(), checksum("crc32", &self.body));
            let name = self.trailer.get_or_insert_with(crc).0.clone();
            self.or_header("x-amz-trailer", name);
        }
        self.or_header("host", "shoal.test");
        if !matches!(self.form, Form::Presigned(_)) {
            if !self.headers.iter().any(|header| header.0 == "date") {
                self.or_header("x-amz-date", &time);
            }
            hash = self.or_header("x-amz-content-sha256", &hash);
        }
        let mut signed = std::collections::BTreeMap::<&str, Vec<String>>::new();
        for (name, value) in &self.headers {
            signed
                .entry(name)
                .or_default()
                .push(Vec::from_iter(value.split_whitespace()).join(" "));
        }
        let names = Vec::from_iter(signed.keys().copied()).join(";");
        let lines: String =
            signed.iter().map(|(name, it)| format!("{name}:{}\n", it.join(","))).collect();
        let credential = format!("{}/{scope}", self.user.0);
        if let Form::Presigned(lifetime) = self.form {
            self.uri += if self.uri.contains('?') { "&" } else { "?" };
            self.uri += &format!(
                "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential={}&X-Amz-Date={time}\
                 &X-Amz-Expires={lifetime}&X-Amz-SignedHeaders={}",
                escape(&credential),
                escape(&names)
            );
        }
        let (path, query) = self.uri.split_once('?').unwrap_or((&self.uri, ""));
        let pairs = query.split_terminator('&').map(|it| it.split_once('=').unwrap_or((it, "")));
        let pairs = std::collections::BTreeSet::from_iter(pairs);
        let query = Vec::from_iter(pairs.iter().map(|(name, it)| format!("{name}={it}"))).join("&");
        let canonical = format!("{}\n{path}\n{query}\n{lines}\n{names}\n{hash}", self.method);
        let signature = sign("", sha256(canonical.as_bytes()));
        match self.form {
            Form::Presigned(_) => self.uri += &format!("&X-Amz-Signature={signature}"),
            _ => self.headers.push((
                "authorization".into(),
                format!(
                    "AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, \
                     Signature={signature}"
                ),
            )),
        }

        let body = if is_chunked { self.chunks(signature, sign) } else { self.body.clone() };
        self.with_body(body)
    }

    fn with_body(mut self, body: Vec<u8>) -> Vec<u8> {
        self.or_header("content-length", body.len());
        let lines: String =
            self.headers.iter().map(|(name, it)| format!("{name}: {it}\r\n")).collect();
        [format!("{} {} HTTP/1.1\r\n{lines}\r\n", self.method, self.uri).into_bytes(), body]
            .concat()
    }

    fn chunks(&self, mut previous: String, sign: impl Fn(&str, String) -> String) -> Vec<u8> {
        let mut body = Vec::new();
        for chunk in self.body.chunks(self.chunk_bytes).chain([&[][..]]) {
            body.extend(format!("{:x}", chunk.len()).bytes());
            if self.form != Form::UnsignedTrailer {
                previous =
                    sign("-PAYLOAD", format!("{previous}\n{}\n{}", sha256(b""), sha256(chunk)));
                body.extend(format!(";chunk-signature={previous}").bytes());
            }
            body.extend(b"\r\n");
            if !chunk.is_empty() {
                body.extend([chunk, b"\r\n"].concat());
            }
        }
        if let Some((name, value)) = &self.trailer {
            body.extend(format!("{name}:{value}\r\n").bytes());
            if self.form == Form::SignedTrailer {
                let hash = sha256(format!("{name}:{value}\n").as_bytes());
                let signature = sign("-TRAILER", format!("{previous}\n{hash}"));
                body.extend(format!("x-amz-trailer-signature:{signature}\r\n").bytes());
            }
        }
        body.extend(b"\r\n");
        body
    }
}
