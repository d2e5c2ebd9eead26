//! The `aws-chunked` framing, decoded without I/O and without copying the data.
//!
//! ```text
//! SIZE[;chunk-signature=HEX] CRLF DATA CRLF     any number of times
//! 0[;chunk-signature=HEX] CRLF
//! [x-amz-checksum-NAME:BASE64 CRLF]
//! [x-amz-trailer-signature:HEX CRLF]
//! CRLF
//! ```

use bytes::{Buf, Bytes};
use ring::digest::{Context, SHA256, digest};

use crate::auth::{Chain, parse_hash};
use crate::error::{Code, Error, Result};

/// For the line before a chunk, and for all that follows the last.
const FRAMING_BYTES_MAX: usize = 1024;

pub struct Chunks {
    state: State,
    /// Framing that has arrived in part.
    held: Vec<u8>,
    chain: Option<Box<Chain>>,
    hash: Context,
    signature: Option<[u8; 32]>,
    trailer: Trailer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Size,
    Data { left: u64 },
    DataEnd,
    Tail,
}

enum Trailer {
    Forbidden,
    /// With the name that `x-amz-trailer` announced.
    Allowed(Option<String>),
}

fn malformed(why: &'static str) -> Error {
    Code::InvalidRequest.because(format!("the aws-chunked body is malformed: {why}"))
}

impl Chunks {
    pub fn without_trailer(chain: Box<Chain>) -> Self {
        Self { trailer: Trailer::Forbidden, ..Self::with_trailer(Some(chain), None) }
    }

    pub fn with_trailer(chain: Option<Box<Chain>>, name: Option<&str>) -> Self {
        Self {
            state: State::Size,
            held: Vec::new(),
            chain,
            hash: Context::new(&SHA256),
            signature: None,
            trailer: Trailer::Allowed(name.map(str::to_ascii_lowercase)),
        }
    }

    pub fn is_signed(&self) -> bool {
        self.chain.is_some()
    }

    /// The next data in `input`, or `None` once all of that is used up.
    pub fn decode(&mut self, input: &mut Bytes) -> Result<Option<Bytes>> {
        while !input.is_empty() {
            match self.state {
                State::Data { left } => {
                    let data = input.split_to(left.min(input.len() as u64) as usize);
                    if self.is_signed() {
                        self.hash.update(&data);
                    }
                    self.state = match left - data.len() as u64 {
                        0 => State::DataEnd,
                        left => State::Data { left },
                    };
                    return Ok(Some(data));
                }
                State::Tail => self.hold(input, input.len())?,
                State::Size | State::DataEnd => {
                    let end = input.iter().position(|byte| *byte == b'\n');
                    self.hold(input, end.map_or(input.len(), |end| end + 1))?;
                    if end.is_some() {
                        self.end_line()?;
                    }
                }
            }
        }
        Ok(None)
    }

    fn hold(&mut self, input: &mut Bytes, count: usize) -> Result<()> {
        if self.held.len() + count > FRAMING_BYTES_MAX {
            return Err(malformed("a chunk's header or the trailer is too long"));
        }
        self.held.extend_from_slice(&input[..count]);
        input.advance(count);
        Ok(())
    }

    fn end_line(&mut self) -> Result<()> {
        let line = self.held.strip_suffix(b"\r\n").and_then(|line| str::from_utf8(line).ok());
        self.state = match (self.state, line) {
            (State::DataEnd, Some("")) => State::Size,
            (State::DataEnd, _) => return Err(malformed("a chunk is not as long as it says")),
            (_, line) => {
                let line = line.unwrap_or_default();
                let (size, extension) = line.split_once(';').unwrap_or((line, ""));
                let signature = extension.strip_prefix("chunk-signature=");
                self.signature = signature.and_then(|text| parse_hash(text.as_bytes()));
                match u64::from_str_radix(size, 16).ok().filter(|_| !size.starts_with('+')) {
                    Some(0) => State::Tail,
                    Some(left) => State::Data { left },
                    None => return Err(malformed("a chunk does not start with its size")),
                }
            }
        };
        self.held.clear();
        if let (State::Size | State::Tail, Some(chain)) = (self.state, &mut self.chain) {
            let hash = std::mem::replace(&mut self.hash, Context::new(&SHA256));
            chain.check_chunk(hash.finish(), self.signature)?;
        }
        Ok(())
    }

    /// At the end of the input. Returns the value of the announced trailer.
    pub fn finish(self) -> Result<Option<String>> {
        if self.state != State::Tail {
            return Err(Code::IncompleteBody.because("the body ends before its last chunk"));
        }
        let bad = |why| Code::MalformedTrailerError.because(why);
        let tail = str::from_utf8(&self.held).map_err(|_| bad("the trailer is not text"))?;
        // Clients differ in their line ends here, and some leave blank lines between the fields.
        let mut lines = tail.lines().map(str::trim_ascii).filter(|line| !line.is_empty());
        let mut field = |wanted: &str| {
            let (name, value) = lines.next()?.split_once(':')?;
            name.eq_ignore_ascii_case(wanted).then(|| value.trim_ascii())
        };
        let mut value = None;
        if let Trailer::Allowed(name) = &self.trailer {
            let mut signed = String::new();
            if let Some(name) = name {
                let found = field(name).ok_or_else(|| bad("the announced trailer is missing"))?;
                signed = format!("{name}:{found}\n");
                value = Some(found.to_owned());
            }
            if let Some(mut chain) = self.chain {
                let signature = field("x-amz-trailer-signature");
                let signature = signature.and_then(|text| parse_hash(text.as_bytes()));
                chain.check_trailer(digest(&SHA256, signed.as_bytes()), signature)?;
            }
        }
        match lines.next() {
            Some(_) => Err(bad("the body has a trailer that x-amz-trailer did not announce")),
            None => Ok(value),
        }
    }
}

/// The two streams that AWS's guide to Signature Version 4 gives as examples. They cannot go through
/// the whole gateway, because their heads ask for a storage class.
#[cfg(test)]
mod tests {
    use super::*;

    fn decode(mut chunks: Chunks, signatures: [&str; 3], tail: &str) -> Result<Option<String>> {
        let ([first, second, last], a) = (signatures, |count| "a".repeat(count));
        let mut input = Bytes::from(format!(
            "10000;chunk-signature={first}\r\n{}\r\n400;chunk-signature={second}\r\n{}\r\n\
             0;chunk-signature={last}\r\n{tail}\r\n",
            a(65_536),
            a(1024)
        ));
        let mut data = Vec::new();
        while let Some(piece) = chunks.decode(&mut input)? {
            data.extend_from_slice(&piece);
        }
        assert_eq!(data, a(66_560).as_bytes());
        chunks.finish()
    }

    #[test]
    fn the_documented_chunks_are_accepted() {
        let seed = "4f232c4386841ef735655705268965c44a0e4690baa4adea153f7db9fa80a0a9";
        let signatures = [
            "ad80c730a21e5b8d04586a2213dd63b9a0e99e0e2307b0ade35a65485a288648",
            "0055627c9e194cb4542bae2aa5492e3c1575bbb81b612b7d234b86a503ef5497",
            "b6c6ea8a5354eaf15b3cb7646744f4275b71ea724fed81ceb9323e279d449df9",
        ];
        let chunks = Chunks::without_trailer(Chain::example(seed));
        assert_eq!(decode(chunks, signatures, "").unwrap(), None);
    }

    #[test]
    fn the_documented_trailer_is_accepted() {
        let seed = "106e2a8a18243abcf37539882f36619c00e2dfc72633413f02d3b74544bfeb8e";
        let signatures = [
            "b474d8862b1487a5145d686f57f013e54db672cee1c953b3010fb58501ef5aa2",
            "1c1344b170168f8e65b41376b44b20fe354e373826ccbbe2c1d40a8cae51e5c7",
            "2ca2aba2005185cf7159c6277faf83795951dd77a3a99e6e65d5c9f85863f992",
        ];
        let tail = "x-amz-checksum-crc32c:sOO8/Q==\r\nx-amz-trailer-signature:\
            d81f82fc3505edab99d459891051a732e8730629a2e4a59689829ca17fe2e435\r\n";
        let chunks =
            Chunks::with_trailer(Some(Chain::example(seed)), Some("x-amz-checksum-crc32c"));
        assert_eq!(decode(chunks, signatures, tail).unwrap().as_deref(), Some("sOO8/Q=="));
    }
}
