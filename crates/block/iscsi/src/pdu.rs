//! The 48 bytes that begin every protocol data unit, and the numbers in them.

use bytes::Bytes;

pub(crate) const HEADER_BYTES: usize = 48;
/// Of the data in one PDU, either way, while the login lasts.
pub(crate) const LOGIN_SEGMENT_BYTES: usize = 8192;
/// Of the data in one PDU from an initiator, after that.
pub(crate) const SEGMENT_BYTES_MAX: usize = 256 << 10;
pub(crate) const NO_TAG: u32 = u32::MAX;
/// All gateways are portals of one group, and so one SCSI port.
pub(crate) const PORTAL_GROUP: u16 = 1;

pub(crate) mod request {
    pub const NOP: u8 = 0x00;
    pub const COMMAND: u8 = 0x01;
    pub const MANAGEMENT: u8 = 0x02;
    pub const LOGIN: u8 = 0x03;
    pub const TEXT: u8 = 0x04;
    pub const DATA: u8 = 0x05;
    pub const LOGOUT: u8 = 0x06;
    pub const SNACK: u8 = 0x10;
}

pub(crate) mod response {
    pub const NOP: u8 = 0x20;
    pub const STATUS: u8 = 0x21;
    pub const MANAGEMENT: u8 = 0x22;
    pub const LOGIN: u8 = 0x23;
    pub const TEXT: u8 = 0x24;
    pub const DATA: u8 = 0x25;
    pub const LOGOUT: u8 = 0x26;
    pub const READY: u8 = 0x31;
    pub const REJECT: u8 = 0x3f;
}

/// The bits of the second byte.
pub(crate) mod flag {
    pub const FINAL: u8 = 0x80;
    pub const TRANSIT: u8 = 0x80;
    pub const CONTINUE: u8 = 0x40;
    pub const READ: u8 = 0x40;
    pub const WRITE: u8 = 0x20;
    pub const OVERFLOW: u8 = 0x04;
    pub const UNDERFLOW: u8 = 0x02;
    pub const STATUS: u8 = 0x01;
}

/// Where fields begin. Which of them a PDU has depends on its opcode.
pub(crate) mod field {
    pub const RESPONSE: usize = 2;
    pub const STATUS: usize = 3;
    pub const VERSION_MIN: usize = 3;
    pub const LUN: usize = 8;
    pub const ISID: usize = 8;
    pub const TSIH: usize = 14;
    pub const TAG: usize = 16;
    pub const TRANSFER_TAG: usize = 20;
    pub const REFERENCED_TAG: usize = 20;
    pub const EXPECTED_LENGTH: usize = 20;
    pub const COMMAND_NUMBER: usize = 24;
    pub const STATUS_NUMBER: usize = 24;
    pub const WINDOW_START: usize = 28;
    pub const WINDOW_END: usize = 32;
    pub const CDB: usize = 32;
    pub const REFERENCED_NUMBER: usize = 32;
    pub const DATA_NUMBER: usize = 36;
    pub const LOGIN_STATUS: usize = 36;
    pub const OFFSET: usize = 40;
    pub const RESIDUAL: usize = 44;
    pub const DESIRED_LENGTH: usize = 44;
}

#[derive(Clone, Copy)]
pub(crate) struct Header(pub [u8; HEADER_BYTES]);

pub(crate) struct Pdu {
    pub header: Header,
    pub data: Bytes,
}

/// Which parts of each PDU are followed by their CRC32C.
#[derive(Clone, Copy, Default)]
pub(crate) struct Digests {
    pub header: bool,
    pub data: bool,
}

pub(crate) fn padding_bytes(data_bytes: usize) -> usize {
    data_bytes.next_multiple_of(4) - data_bytes
}

pub(crate) fn data_digest(data: &[u8]) -> [u8; 4] {
    let mut digest = shoal_io::Crc32c::new();
    digest.update(data);
    digest.update(&[0; 3][..padding_bytes(data.len())]);
    digest.finish().to_le_bytes()
}

impl Header {
    /// Begins a PDU about the same task.
    pub fn answer(&self, opcode: u8, flags: u8) -> Self {
        Self([0; HEADER_BYTES]).with(0, [opcode, flags]).with_word(field::TAG, self.tag())
    }

    pub fn with<const N: usize>(mut self, at: usize, bytes: [u8; N]) -> Self {
        self.0[at..at + N].copy_from_slice(&bytes);
        self
    }

    pub fn with_word(self, at: usize, word: u32) -> Self {
        self.with(at, word.to_be_bytes())
    }

    pub fn carrying(self, data: Bytes) -> Pdu {
        Pdu { header: self.with_word(4, data.len() as u32), data }
    }

    pub fn bare(self) -> Pdu {
        self.carrying(Bytes::new())
    }

    pub fn bytes<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a field lies within the header")
    }

    pub fn word(&self, at: usize) -> u32 {
        u32::from_be_bytes(self.bytes(at))
    }

    pub fn opcode(&self) -> u8 {
        self.0[0] & 0x3f
    }

    /// Such a request takes no command number.
    pub fn is_immediate(&self) -> bool {
        self.0[0] & 0x40 != 0
    }

    pub fn flags(&self) -> u8 {
        self.0[1]
    }

    pub fn has(&self, flag: u8) -> bool {
        self.flags() & flag != 0
    }

    pub fn tag(&self) -> u32 {
        self.word(field::TAG)
    }

    pub fn extension_bytes(&self) -> usize {
        4 * usize::from(self.0[4])
    }

    pub fn data_bytes(&self) -> usize {
        self.word(4) as usize & 0xff_ffff
    }

    /// In peripheral or flat addressing. Any other address names no disk of ours.
    pub fn lun(&self) -> Option<usize> {
        match self.bytes(field::LUN) {
            [0x00 | 0x40, lun, 0, 0, 0, 0, 0, 0] => Some(lun.into()),
            _ => None,
        }
    }
}
