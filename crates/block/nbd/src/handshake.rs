//! Fixed newstyle negotiation. Nothing is read ahead, so no plain byte can pass as part of TLS.

use std::io;
use std::rc::Rc;

use bytes::{Buf, BufMut};
use shoal_io::Spell;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::exports::Export;
use crate::protocol::{ALLOCATION_CONTEXT, ALLOCATION_CONTEXT_ID, PAYLOAD_BYTES_MAX};
use crate::protocol::{STRING_BYTES_MAX, ability, answer, clipped, greeting, info, magic, option};
use crate::server::{Shared, Socket, violation};

const OPTION_BYTES_MAX: u32 = 64 << 10;
const PREFERRED_BLOCK_BYTES: u32 = shoal_io::BLOCK_BYTES as u32;

/// What a handshake has agreed.
pub(crate) struct Terms {
    pub export: Rc<Export>,
    pub dialect: Dialect,
    /// No request is older. None for a client that can go to no other gateway.
    pub agreed: Option<Spell>,
}

/// Which replies a client understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Dialect {
    Simple,
    Structured,
    WithBlockStatus,
}

/// Why an option is refused: the kind of answer, and words for the user.
struct Refusal(u32, String);

enum Next {
    Option,
    Tls,
    Transmission(Terms),
    End,
}

struct Handshake<'a> {
    server: &'a Shared,
    is_encrypted: bool,
    is_structured: bool,
    /// The export for which the client has asked for block status.
    mapped: Option<String>,
    /// The option that is being answered, and the answers so far.
    option: u32,
    output: Vec<u8>,
}

/// Gives `None` if the client leaves in good order.
pub(crate) async fn run(
    server: &Shared,
    mut socket: Box<dyn Socket>,
) -> io::Result<Option<(Box<dyn Socket>, Terms)>> {
    let mut state = Handshake::new(server);
    let offered = greeting::FIXED_NEWSTYLE | greeting::NO_ZEROES;
    state.output.put_u64(magic::GREETING);
    state.output.put_u64(magic::OPTION);
    state.output.put_u16(offered);
    state.send(&mut socket).await?;
    let taken = socket.read_u32().await?;
    if taken & !u32::from(offered) != 0 {
        return Err(violation(format!("its flags {taken:#x} are unknown; it may not speak NBD")));
    }
    loop {
        let data;
        (state.option, data) = read_option(&mut socket).await?;
        let next = match state.answer(data.as_deref()).await {
            // This option has no way to say no.
            Err(Refusal(_, why)) if state.option == option::EXPORT_NAME => {
                return Err(violation(why));
            }
            Err(Refusal(kind, why)) => {
                state.push(kind, &[clipped(&why)]);
                Next::Option
            }
            Ok(next) => next,
        };
        if state.option == option::EXPORT_NAME && taken & u32::from(greeting::NO_ZEROES) == 0 {
            state.output.put_bytes(0, 124);
        }
        state.send(&mut socket).await?;
        match next {
            Next::Option => {}
            Next::Tls => {
                let tls = server.tls.as_ref().expect("only then is it agreed");
                socket = Box::new(tls.0.accept(socket).await?);
                state = Handshake { is_encrypted: true, ..Handshake::new(server) };
            }
            Next::Transmission(terms) => return Ok(Some((socket, terms))),
            Next::End => return socket.shutdown().await.map(|()| None),
        }
    }
}

/// The data is `None` if it was too long, and has been skipped.
async fn read_option(socket: &mut Box<dyn Socket>) -> io::Result<(u32, Option<Vec<u8>>)> {
    let mut header = [0; 16];
    socket.read_exact(&mut header).await?;
    let header = &mut &header[..];
    if header.get_u64() != magic::OPTION {
        return Err(violation("an option has the wrong magic number"));
    }
    let (option, length) = (header.get_u32(), header.get_u32());
    if length > OPTION_BYTES_MAX {
        tokio::io::copy(&mut socket.take(length.into()), &mut tokio::io::sink()).await?;
        return Ok((option, None));
    }
    let mut data = vec![0; length as usize];
    socket.read_exact(&mut data).await?;
    Ok((option, Some(data)))
}

impl<'a> Handshake<'a> {
    fn new(server: &'a Shared) -> Self {
        let (is_encrypted, is_structured, mapped, option, output) = Default::default();
        Self { server, is_encrypted, is_structured, mapped, option, output }
    }

    /// An option that was too long has no data.
    async fn answer(&mut self, data: Option<&[u8]>) -> Result<Next, Refusal> {
        let data =
            data.ok_or_else(|| Refusal(answer::TOO_BIG, "the option is longer than 64 KiB".into()));
        if self.option == option::SET_META_CONTEXT {
            // Even one that fails replaces the last.
            self.mapped = None;
        }
        let lacks_tls = self.server.tls.is_some() && !self.is_encrypted;
        let next = match self.option {
            option::ABORT => Next::End,
            option::STARTTLS if self.server.tls.is_none() => {
                return Err(Refusal(answer::POLICY, "this gateway has no certificate".into()));
            }
            option::STARTTLS if self.is_encrypted => return Err(invalid("TLS has already begun")),
            option::STARTTLS => check_empty(data?).map(|()| Next::Tls)?,
            _ if lacks_tls => {
                let why = "this gateway demands TLS, with a client certificate";
                return Err(Refusal(answer::TLS_REQUIRED, why.into()));
            }
            option::EXPORT_NAME => {
                let terms = self.attach(text(data?)?).await?;
                self.output.put_u64(terms.export.size());
                self.output.put_u16(terms.abilities());
                return Ok(Next::Transmission(terms));
            }
            option::LIST => self.list(data?).await?,
            option::INFO | option::GO => self.describe(data?).await?,
            option::STRUCTURED_REPLY => {
                check_empty(data?)?;
                self.is_structured = true;
                Next::Option
            }
            option::LIST_META_CONTEXT | option::SET_META_CONTEXT => self.match_contexts(data?)?,
            other => {
                return Err(Refusal(answer::UNSUPPORTED, format!("option {other} is unknown")));
            }
        };
        self.push(answer::ACK, &[]);
        Ok(next)
    }

    async fn attach(&self, name: &str) -> Result<Terms, Refusal> {
        let export = self.server.exports.attach(name).await;
        let export = export.map_err(|error| Refusal(answer::UNKNOWN, error.to_string()))?;
        let dialect = match self.is_structured {
            true if self.mapped.as_deref() == Some(name) => Dialect::WithBlockStatus,
            true => Dialect::Structured,
            false => Dialect::Simple,
        };
        Ok(Terms { export, dialect, agreed: Some(self.server.pulse.spell()) })
    }

    async fn list(&mut self, data: &[u8]) -> Result<Next, Refusal> {
        check_empty(data)?;
        let names = self.server.exports.names().await;
        for name in names.map_err(|error| Refusal(answer::UNKNOWN, error.to_string()))? {
            self.push(answer::SERVER, &[&(name.len() as u32).to_be_bytes(), name.as_bytes()]);
        }
        Ok(Next::Option)
    }

    async fn describe(&mut self, mut data: &[u8]) -> Result<Next, Refusal> {
        let name = text(counted(&mut data)?)?;
        let count = data.try_get_u16().map_err(|_| cut_short())?;
        if data.len() != 2 * usize::from(count) {
            return Err(cut_short());
        }
        let terms = self.attach(name).await?;
        let (size, abilities) =
            (terms.export.size().to_be_bytes(), terms.abilities().to_be_bytes());
        self.push(answer::INFO, &[&info::EXPORT.to_be_bytes(), &size, &abilities]);
        let sizes = [1, PREFERRED_BLOCK_BYTES, PAYLOAD_BYTES_MAX].map(u32::to_be_bytes);
        self.push(answer::INFO, &[&info::BLOCK_SIZE.to_be_bytes(), sizes.as_flattened()]);
        if data.chunks(2).any(|wish| wish == info::NAME.to_be_bytes()) {
            self.push(answer::INFO, &[&info::NAME.to_be_bytes(), name.as_bytes()]);
        }
        Ok(if self.option == option::GO { Next::Transmission(terms) } else { Next::Option })
    }

    /// Every export has the same one context, so the name is not looked up.
    fn match_contexts(&mut self, mut data: &[u8]) -> Result<Next, Refusal> {
        let selects = self.option == option::SET_META_CONTEXT;
        if selects && !self.is_structured {
            return Err(invalid("block status needs structured replies, so ask for those first"));
        }
        let name = text(counted(&mut data)?)?;
        let count = data.try_get_u32().map_err(|_| cut_short())?;
        let mut matches = count == 0 && !selects;
        for _ in 0..count {
            let query = counted(&mut data)?;
            matches |= query == ALLOCATION_CONTEXT || query == b"base:" && !selects;
        }
        check_empty(data)?;
        if matches {
            let id = if selects { ALLOCATION_CONTEXT_ID } else { 0 };
            self.push(answer::META_CONTEXT, &[&id.to_be_bytes(), ALLOCATION_CONTEXT]);
            if selects {
                self.mapped = Some(name.into());
            }
        }
        Ok(Next::Option)
    }

    fn push(&mut self, kind: u32, parts: &[&[u8]]) {
        self.output.put_u64(magic::OPTION_REPLY);
        self.output.put_u32(self.option);
        self.output.put_u32(kind);
        self.output.put_u32(parts.iter().map(|part| part.len() as u32).sum());
        parts.iter().for_each(|part| self.output.put_slice(part));
    }

    async fn send(&mut self, socket: &mut Box<dyn Socket>) -> io::Result<()> {
        socket.write_all(&std::mem::take(&mut self.output)).await?;
        socket.flush().await
    }
}

impl Terms {
    pub fn abilities(&self) -> u16 {
        use ability::*;
        let access = match self.export.is_read_only() {
            true => READ_ONLY,
            false => FUA | TRIM | WRITE_ZEROES | FAST_ZERO,
        };
        let replies = if self.dialect == Dialect::Simple { 0 } else { DONT_FRAGMENT };
        HAS_FLAGS | FLUSH | MULTI_CONN | access | replies
    }
}

fn invalid(why: &str) -> Refusal {
    Refusal(answer::INVALID, why.into())
}

fn cut_short() -> Refusal {
    invalid("the option's length does not fit its contents")
}

fn check_empty(data: &[u8]) -> Result<(), Refusal> {
    if data.is_empty() { Ok(()) } else { Err(cut_short()) }
}

/// Takes bytes that follow their count.
fn counted<'a>(data: &mut &'a [u8]) -> Result<&'a [u8], Refusal> {
    let length = data.try_get_u32().map_err(|_| cut_short())?;
    data.split_off(..length as usize).ok_or_else(cut_short)
}

fn text(bytes: &[u8]) -> Result<&str, Refusal> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= STRING_BYTES_MAX);
    text.ok_or_else(|| invalid("an export's name is at most 4096 bytes of UTF-8"))
}
