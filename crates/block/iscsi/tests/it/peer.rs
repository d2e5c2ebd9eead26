//! An initiator that writes the protocol's numbers out in full, and checks every sequence number.

use std::collections::BTreeMap;

use shoal_io::crc32c;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

pub const TEST_READY: &[u8] = &[0; 6];

pub type Keys = BTreeMap<String, String>;
pub type Outcome = Result<Vec<u8>, Fault>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The sense key, and the additional code.
    Check(u8, u16),
    Conflict,
    Busy,
    Aborted,
    CutOff,
}

#[derive(Clone, Debug)]
pub struct Pdu {
    pub header: [u8; 48],
    pub data: Vec<u8>,
}

impl Pdu {
    pub fn new(opcode: u8, flags: u8, data: &[u8]) -> Self {
        let pdu = Self { header: [0; 48], data: data.into() };
        pdu.with(0, &[opcode, flags]).with_word(4, data.len() as u32)
    }

    pub fn with(mut self, at: usize, bytes: &[u8]) -> Self {
        self.header[at..at + bytes.len()].copy_from_slice(bytes);
        self
    }

    pub fn with_word(self, at: usize, word: u32) -> Self {
        self.with(at, &word.to_be_bytes())
    }

    pub fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.header[at..at + 4].try_into().unwrap())
    }
}

/// Pairs with spaces between, as they go on the wire.
pub fn text(keys: &str) -> Vec<u8> {
    keys.split_whitespace().flat_map(|pair| pair.bytes().chain([0])).collect()
}

pub fn cdb(code: u8, flags: u8, block: u64, count: u32) -> Vec<u8> {
    [&[code, flags][..], &block.to_be_bytes(), &count.to_be_bytes(), &[0, 0]].concat()
}

#[derive(Default)]
struct Pending {
    out: Vec<u8>,
    back: Vec<u8>,
    segments: u32,
}

pub struct Peer {
    pub socket: DuplexStream,
    /// What the gateway has answered.
    pub keys: Keys,
    pub lun: u8,
    /// 1 is simple, and 2 ordered.
    pub attribute: u8,
    pub number: u32,
    pub window_end: u32,
    /// Of the last command that failed with one.
    pub sense: Vec<u8>,
    segment_bytes: usize,
    status_number: Option<u32>,
    digests: [bool; 2],
    pending: BTreeMap<u32, Pending>,
}

impl Peer {
    pub fn new(socket: DuplexStream) -> Self {
        let (keys, sense, status_number, digests, pending) = Default::default();
        // So that every test wraps around.
        let (number, window_end, segment_bytes) = (u32::MAX - 2, u32::MAX - 2, 8192);
        let (lun, attribute) = (0, 1);
        Self {
            socket,
            keys,
            lun,
            attribute,
            number,
            window_end,
            sense,
            segment_bytes,
            status_number,
            digests,
            pending,
        }
    }

    pub fn encode(&self, pdu: &Pdu) -> Vec<u8> {
        let mut data = pdu.data.clone();
        data.resize(data.len().next_multiple_of(4), 0);
        let mut bytes = Vec::new();
        for (part, has_digest) in [&pdu.header[..], &data].into_iter().zip(self.digests) {
            bytes.extend(part);
            if has_digest && !part.is_empty() {
                bytes.extend(crc32c(part).to_le_bytes());
            }
        }
        bytes
    }

    /// That the gateway has hung up shows at the next read.
    pub async fn send(&mut self, pdu: &Pdu) {
        drop(self.socket.write_all(&self.encode(pdu)).await);
    }

    async fn part(&mut self, length: usize, has_digest: bool) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length.next_multiple_of(4)];
        self.socket.read_exact(&mut bytes).await.ok()?;
        if has_digest && length > 0 {
            assert_eq!(self.socket.read_u32_le().await.ok()?, crc32c(&bytes));
        }
        bytes.truncate(length);
        Some(bytes)
    }

    pub async fn receive(&mut self) -> Option<Pdu> {
        let header = self.part(48, self.digests[0]).await?.try_into().unwrap();
        let mut pdu = Pdu { header, data: Vec::new() };
        assert!(pdu.word(4) as usize <= self.segment_bytes);
        pdu.data = self.part(pdu.word(4) as usize, self.digests[1]).await?;
        if header[0] != 0x25 || header[1] & 1 != 0 {
            let next = pdu.word(24).wrapping_add((header[0] != 0x31).into());
            assert!(self.status_number.replace(next).is_none_or(|due| due == pdu.word(24)));
        }
        let growth = pdu.word(32).wrapping_sub(self.window_end) as i32;
        assert!(growth >= 0 || header[0] == 0x23, "the window has shrunk");
        self.window_end = pdu.word(32);
        Some(pdu)
    }

    pub async fn is_cut_off(&mut self) -> bool {
        self.receive().await.is_none()
    }

    pub fn login_pdu(&self, flags: u8, text: &[u8]) -> Pdu {
        Pdu::new(0x43, flags, text).with(8, &[0x80, 1, 2, 3, 4, 5]).with_word(24, self.number)
    }

    /// Gives the flags of the response, or the status of a refusal.
    pub async fn login_step(&mut self, flags: u8, text: &[u8]) -> Result<u8, u32> {
        self.send(&self.login_pdu(flags, text)).await;
        let reply = self.receive().await.unwrap();
        assert_eq!((reply.header[0], &reply.header[8..14]), (0x23, &[0x80, 1, 2, 3, 4, 5][..]));
        let pairs = str::from_utf8(&reply.data).unwrap().split_terminator('\0');
        let pairs = pairs.map(|pair| pair.split_once('=').unwrap());
        self.keys.extend(pairs.map(|(key, value)| (key.into(), value.into())));
        if reply.word(36) == 0 { Ok(reply.header[1]) } else { Err(reply.word(36) >> 16) }
    }

    /// From the operational stage to the end.
    pub async fn log_in(&mut self, keys: &str) -> Result<(), u32> {
        assert_eq!(self.login_step(0x87, &text(keys)).await?, 0x87);
        let is_used = |key| self.keys.get(key).is_some_and(|value| value == "CRC32C");
        self.digests = ["HeaderDigest", "DataDigest"].map(is_used);
        let mut declared = keys.split_whitespace();
        let declared = declared.find_map(|it| it.strip_prefix("MaxRecvDataSegmentLength="));
        self.segment_bytes = declared.map_or(8192, |bytes| bytes.parse().unwrap());
        Ok(())
    }

    fn term(&self, key: &str, usual: usize) -> usize {
        self.keys.get(key).map_or(usual, |value| value.parse().unwrap())
    }

    /// Gives it the next command number, and a tag to match.
    pub fn numbered(&mut self, pdu: Pdu) -> Pdu {
        let number = self.number;
        self.number = number.wrapping_add(1);
        pdu.with_word(16, number & 0xff_ffff).with_word(24, number).with(9, &[self.lun])
    }

    pub fn command_pdu(&mut self, cdb: &[u8], out: &[u8], room: usize) -> Pdu {
        let has_immediate = self.keys.get("ImmediateData").is_none_or(|value| value == "Yes");
        let first = if has_immediate { self.term("FirstBurstLength", 65536) } else { 0 };
        let flags = 0x80 | u8::from(room > 0) << 6 | u8::from(!out.is_empty()) << 5;
        let pdu = Pdu::new(0x01, flags | self.attribute, &out[..out.len().min(first)]);
        self.numbered(pdu.with_word(20, (out.len() + room) as u32).with(32, cdb))
    }

    /// Returns its tag.
    pub async fn begin(&mut self, cdb: &[u8], out: &[u8], room: usize) -> u32 {
        let pdu = self.command_pdu(cdb, out, room);
        self.pending.insert(pdu.word(16), Pending { out: out.into(), ..Pending::default() });
        self.send(&pdu).await;
        pdu.word(16)
    }

    /// Moves data until some command ends.
    pub async fn finish(&mut self) -> (u32, Outcome) {
        while let Some(pdu) = self.receive().await {
            let (tag, burst_bytes) = (pdu.word(16), self.term("MaxBurstLength", 256 << 10));
            let pending = self.pending.get_mut(&tag).expect("the command is under way");
            match pdu.header[..4] {
                [0x31, ..] => {
                    let (offset, length) = (pdu.word(40) as usize, pdu.word(44) as usize);
                    assert!(length <= burst_bytes && pdu.word(36) == pending.segments);
                    pending.segments += 1;
                    let burst = pending.out[offset..offset + length].to_vec();
                    self.send_burst(&pdu, &burst).await;
                    continue;
                }
                [0x25, flags, ..] => {
                    let place = (pdu.word(36), pdu.word(40) as usize);
                    assert_eq!(place, (pending.segments, pending.back.len()));
                    pending.segments += 1;
                    pending.back.extend(&pdu.data);
                    let ends_burst =
                        flags & 1 != 0 || pending.back.len().is_multiple_of(burst_bytes);
                    assert_eq!(flags & 0x80 != 0, ends_burst);
                    if flags & 1 == 0 {
                        continue;
                    }
                }
                [0x21, _, 0, _] => {}
                _ => panic!("{pdu:?} is unexpected"),
            }
            let back = self.pending.remove(&tag).unwrap().back;
            let fault = match pdu.header[3] {
                0x00 => return (tag, Ok(back)),
                0x02 => {
                    self.sense = pdu.data[2..].to_vec();
                    Fault::Check(
                        self.sense[2],
                        u16::from_be_bytes([self.sense[12], self.sense[13]]),
                    )
                }
                0x08 => Fault::Busy,
                0x18 => Fault::Conflict,
                0x40 => Fault::Aborted,
                status => panic!("the status {status} is unknown"),
            };
            return (tag, Err(fault));
        }
        (0, Err(Fault::CutOff))
    }

    /// In segments of an awkward size.
    pub async fn send_burst(&mut self, ready: &Pdu, burst: &[u8]) {
        const SEGMENT_BYTES: usize = 50_001;
        for (index, segment) in burst.chunks(SEGMENT_BYTES).enumerate() {
            let is_last = (index + 1) * SEGMENT_BYTES >= burst.len();
            let pdu = Pdu::new(0x05, u8::from(is_last) << 7, segment)
                .with(16, &ready.header[16..24])
                .with_word(36, index as u32)
                .with_word(40, ready.word(40) + (index * SEGMENT_BYTES) as u32);
            self.send(&pdu).await;
        }
    }

    pub async fn call(&mut self, cdb: &[u8], out: &[u8], room: usize) -> Outcome {
        let tag = self.begin(cdb, out, room).await;
        let (ended, outcome) = self.finish().await;
        assert!(ended == tag || outcome == Err(Fault::CutOff));
        outcome
    }

    pub async fn tell(&mut self, cdb: &[u8], out: &[u8]) -> Result<(), Fault> {
        self.call(cdb, out, 0).await.map(drop)
    }

    pub async fn begin_write(&mut self, block: u64, byte: u8) -> u32 {
        self.begin(&cdb(0x8a, 0, block, 1), &[byte; 512], 0).await
    }

    pub async fn write(&mut self, block: u64, byte: u8) -> Result<(), Fault> {
        self.tell(&cdb(0x8a, 0, block, 1), &[byte; 512]).await
    }

    pub async fn read(&mut self, block: u64) -> Result<u8, Fault> {
        self.call(&cdb(0x88, 0, block, 1), &[], 512).await.map(|data| data[0])
    }

    /// Takes all that wait.
    pub async fn attentions(&mut self) -> Vec<u16> {
        let mut codes = Vec::new();
        while let Err(Fault::Check(6, code)) = self.tell(TEST_READY, &[]).await {
            codes.push(code);
        }
        codes
    }

    /// PERSISTENT RESERVE OUT.
    pub async fn reserve(&mut self, action: u8, kind: u8, keys: [u64; 2]) -> Result<(), Fault> {
        let list = [keys[0], keys[1], 0].map(u64::to_be_bytes);
        self.tell(&[0x5f, action, kind, 0, 0, 0, 0, 0, 24, 0], list.as_flattened()).await
    }

    /// Gives the response, which must be the next PDU.
    pub async fn manage(&mut self, function: u8, tag: u32) -> u8 {
        let pdu = Pdu::new(0x42, 0x80 | function, &[]).with(9, &[self.lun]).with_word(16, 1 << 30);
        self.send(&pdu.with_word(20, tag).with_word(24, self.number)).await;
        let reply = self.receive().await.unwrap();
        assert_eq!((reply.header[0], reply.word(16)), (0x22, 1 << 30));
        reply.header[2]
    }
}
