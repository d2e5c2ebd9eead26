//! The stream format of Ceph's `rbd export-diff`. Version 1 is written; 1 and 2 are read.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;

use crate::SIZE_MAX;

const BANNERS: [&[u8; 12]; 2] = [b"rbd diff v1\n", b"rbd diff v2\n"];
const FROM: u8 = b'f';
const TO: u8 = b't';
const SIZE: u8 = b's';
const DATA: u8 = b'w';
const ZEROS: u8 = b'z';
const END: u8 = b'e';
const NAME_BYTES_MAX: u32 = 4096;
/// A longer record of data is read in parts of this size.
const PART_BYTES: u64 = 4 << 20;

/// What a diff says before its data.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Preamble {
    /// The snapshot that it applies to.
    pub from: Option<String>,
    /// The snapshot that it leads to.
    pub to: Option<String>,
    /// Of the image afterwards.
    pub size: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Data { offset: u64, data: bytes::Bytes },
    Zeros(Range<u64>),
}

pub struct Writer<W>(W);

impl<W: Write> Writer<W> {
    pub fn new(mut sink: W, preamble: &Preamble) -> io::Result<Self> {
        sink.write_all(BANNERS[0])?;
        for (tag, name) in [(FROM, &preamble.from), (TO, &preamble.to)] {
            let Some(name) = name else { continue };
            let length = (name.len() as u32).to_le_bytes();
            sink.write_all(&[&[tag], &length[..], name.as_bytes()].concat())?;
        }
        let mut writer = Self(sink);
        preamble.size.iter().try_for_each(|size| writer.put(SIZE, &[*size]))?;
        Ok(writer)
    }

    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        match record {
            Record::Zeros(range) => self.put(ZEROS, &[range.start, range.end - range.start]),
            Record::Data { offset, data } => {
                self.put(DATA, &[*offset, data.len() as u64])?;
                self.0.write_all(data)
            }
        }
    }

    /// A diff that lacks this is refused as cut short.
    pub fn finish(mut self) -> io::Result<W> {
        self.put(END, &[]).and_then(|()| self.0.flush()).map(|()| self.0)
    }

    fn put(&mut self, tag: u8, numbers: &[u64]) -> io::Result<()> {
        let numbers = numbers.iter().flat_map(|number| number.to_le_bytes());
        self.0.write_all(&[tag].into_iter().chain(numbers).collect::<Vec<_>>())
    }
}

/// A malformed diff gives [`ErrorKind::InvalidData`].
pub struct Reader<R> {
    source: R,
    /// Version 2 gives the length of each record, so that unknown ones can be skipped.
    has_lengths: bool,
    position: u64,
    pub preamble: Preamble,
    /// The first record after the preamble, until it is asked for.
    first: Option<Head>,
    /// What is left of a record of data.
    unread: Range<u64>,
}

enum Head {
    Preamble,
    Data(Range<u64>),
    Zeros(Range<u64>),
    End,
}

fn invalid(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

impl<R: Read> Reader<R> {
    /// Reads the preamble.
    pub fn new(source: R) -> io::Result<Self> {
        let (has_lengths, position, preamble, first, unread) = Default::default();
        let mut reader = Self { source, has_lengths, position, preamble, first, unread };
        let banner = reader.array()?;
        let version = BANNERS.iter().position(|known| **known == banner);
        let version = version.ok_or_else(|| invalid("it does not begin as a diff does".into()))?;
        reader.has_lengths = version == 1;
        while reader.first.is_none() {
            reader.first = Some(reader.head()?).filter(|head| !matches!(head, Head::Preamble));
        }
        Ok(reader)
    }

    /// `None` once the whole diff has proved sound.
    pub fn next_record(&mut self) -> io::Result<Option<Record>> {
        while self.unread.is_empty() {
            match self.first.take().map_or_else(|| self.head(), Ok)? {
                Head::Data(range) => self.unread = range,
                Head::Zeros(range) => return Ok(Some(Record::Zeros(range))),
                Head::Preamble => return Err(self.malformed("a name or a size follows the data")),
                Head::End if self.source.read(&mut [0])? == 0 => return Ok(None),
                Head::End => return Err(self.malformed("more follows its end")),
            }
        }
        let offset = self.unread.start;
        let mut data = vec![0; PART_BYTES.min(self.unread.end - offset) as usize];
        self.fill(&mut data)?;
        self.unread.start += data.len() as u64;
        Ok(Some(Record::Data { offset, data: data.into() }))
    }

    fn head(&mut self) -> io::Result<Head> {
        loop {
            let [tag] = self.array()?;
            if tag == END {
                return Ok(Head::End);
            }
            let declared = self.has_lengths.then(|| self.number()).transpose()?;
            let start = self.position;
            let head = match (tag, declared) {
                (FROM, _) => self
                    .name()
                    .map(|name| self.preamble.from = Some(name))
                    .map(|()| Head::Preamble)?,
                (TO, _) => self
                    .name()
                    .map(|name| self.preamble.to = Some(name))
                    .map(|()| Head::Preamble)?,
                (SIZE, _) => self
                    .number()
                    .map(|size| self.preamble.size = Some(size))
                    .map(|()| Head::Preamble)?,
                (DATA, _) => Head::Data(self.range()?),
                (ZEROS, _) => Head::Zeros(self.range()?),
                (_, Some(length)) => {
                    self.skip(length)?;
                    continue;
                }
                (_, None) => return Err(self.malformed(&format!("a record has tag {tag:#04x}"))),
            };
            let data = if let Head::Data(range) = &head { range.end - range.start } else { 0 };
            if declared.is_some_and(|length| length != self.position - start + data) {
                return Err(self.malformed("a record is not as long as it says"));
            }
            return Ok(head);
        }
    }

    fn range(&mut self) -> io::Result<Range<u64>> {
        let (offset, length) = (self.number()?, self.number()?);
        let size = self.preamble.size.unwrap_or(SIZE_MAX).min(SIZE_MAX);
        let end = offset.checked_add(length).filter(|end| *end <= size);
        Ok(offset..end.ok_or_else(|| self.malformed("a record ends past the image's size"))?)
    }

    fn name(&mut self) -> io::Result<String> {
        let length = u32::from_le_bytes(self.array()?);
        if length > NAME_BYTES_MAX {
            return Err(self.malformed(&format!("a snapshot's name has {length} bytes")));
        }
        let mut name = vec![0; length as usize];
        self.fill(&mut name)?;
        String::from_utf8(name).map_err(|_| self.malformed("a snapshot's name is not UTF-8"))
    }

    fn skip(&mut self, length: u64) -> io::Result<()> {
        let skipped = io::copy(&mut self.source.by_ref().take(length), &mut io::sink())?;
        self.position += skipped;
        if skipped < length { Err(self.cut_short()) } else { Ok(()) }
    }

    fn number(&mut self) -> io::Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        match self.source.read_exact(bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Err(self.cut_short()),
            outcome => outcome.map(|()| self.position += bytes.len() as u64),
        }
    }

    fn cut_short(&self) -> io::Error {
        invalid(format!("it is cut short after byte {}", self.position))
    }

    fn malformed(&self, why: &str) -> io::Error {
        invalid(format!("{why}, near byte {}", self.position))
    }
}
