//! A gateway over the model, and a client that writes the protocol's numbers out in full.

use bytes::{Buf, BufMut};
use shoal_client::model::Model;
use shoal_image::{Images, Spec};
use shoal_io::Host;
use shoal_io::sim::{self, World};
use shoal_nbd::{Server, Tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

pub const MIB: u64 = 1 << 20;
pub const SIZE: u64 = 64 * MIB;
pub const DISK: &str = "data/disk";
pub const ACK: u32 = 1;
pub const ERROR: u32 = 1 << 31;

pub struct Rig {
    pub world: World,
    pub host: Host,
    pub model: Model,
    pub images: Images,
    pub server: Server,
}

pub fn disk() -> Spec {
    DISK.parse().unwrap()
}

pub fn simulate(test: impl AsyncFn(Rig)) {
    simulate_with(None, test);
}

pub fn simulate_with(tls: Option<Tls>, test: impl AsyncFn(Rig)) {
    sim::seeds(3).for_each(|seed| simulate_seed(seed, tls.clone(), &test));
}

pub fn simulate_seed(seed: u64, tls: Option<Tls>, test: impl AsyncFnOnce(Rig)) {
    sim::run(seed, async |world| {
        let (model, host) = (Model::new(world.host("cluster")), world.host("gateway"));
        let images = Images::new(host.clone(), model.client()).await.unwrap();
        images.create(&disk(), SIZE).await.unwrap();
        let pools = || vec!["data".into(), "meta".into()];
        let server = Server::new(&host, model.client(), pools, tls);
        test(Rig { world, host, model, images, server }).await;
    });
}

impl Rig {
    /// It has read the greeting, and sent its flags.
    pub async fn connect(&self, flags: u32) -> Peer {
        let (mut socket, far) = tokio::io::duplex(64 << 10);
        self.server.admit(far, "under test".into());
        let mut greeting = [0; 18];
        socket.read_exact(&mut greeting).await.unwrap();
        assert_eq!(&greeting, b"NBDMAGICIHAVEOPT\0\x03");
        socket.write_u32(flags).await.unwrap();
        Peer { socket, is_structured: false }
    }

    pub async fn simple(&self, name: &str) -> Peer {
        let mut peer = self.connect(3).await;
        peer.go(name).await;
        peer
    }

    /// With structured replies and block status.
    pub async fn modern(&self, name: &str) -> Peer {
        let mut peer = self.connect(3).await;
        assert_eq!(peer.ask(8, &[]).await, [ACK]);
        assert_eq!(peer.ask(10, &contexts(name, &["base:allocation"])).await, [4, ACK]);
        peer.go(name).await;
        Peer { is_structured: true, ..peer }
    }
}

pub fn counted(text: &str) -> Vec<u8> {
    [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat()
}

pub fn contexts(name: &str, queries: &[&str]) -> Vec<u8> {
    let mut data = counted(name);
    data.put_u32(queries.len() as u32);
    data.extend(queries.iter().flat_map(|query| counted(query)));
    data
}

pub fn export(name: &str) -> Vec<u8> {
    [counted(name), vec![0, 0]].concat()
}

#[derive(Clone, Copy, Debug)]
pub enum Command {
    Read = 0,
    Write = 1,
    Disconnect = 2,
    Flush = 3,
    Trim = 4,
    Zero = 6,
    Status = 7,
    Unknown = 99,
}

/// A command, its flags, offset and length.
pub type Request = (Command, u16, u64, u64);

pub fn option_bytes(option: u32, data: &[u8]) -> Vec<u8> {
    let header = [option, data.len() as u32].map(u32::to_be_bytes);
    [b"IHAVEOPT", header.as_flattened(), data].concat()
}

pub fn request_bytes(cookie: u64, request: Request, payload: &[u8]) -> Vec<u8> {
    let (command, flags, offset, length) = request;
    let mut bytes = 0x25609513_u32.to_be_bytes().to_vec();
    bytes.put_u16(flags);
    bytes.put_u16(command as u16);
    bytes.put_u64(cookie);
    bytes.put_u64(offset);
    bytes.put_u32(length as u32);
    bytes.put_slice(payload);
    bytes
}

pub struct Peer {
    pub socket: DuplexStream,
    is_structured: bool,
}

impl Peer {
    pub async fn bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.socket.read_exact(&mut bytes).await.unwrap();
        bytes
    }

    pub async fn is_cut_off(&mut self) -> bool {
        self.socket.read_u8().await.is_err()
    }

    pub async fn send_option(&mut self, option: u32, data: &[u8]) {
        self.socket.write_all(&option_bytes(option, data)).await.unwrap();
    }

    pub async fn option(&mut self, option: u32, data: &[u8]) -> Vec<(u32, Vec<u8>)> {
        self.send_option(option, data).await;
        let mut answers = Vec::new();
        loop {
            let header = &mut &self.bytes(20).await[..];
            assert_eq!((header.get_u64(), header.get_u32()), (0x3e889045565a9, option));
            let (kind, length) = (header.get_u32(), header.get_u32());
            answers.push((kind, self.bytes(length as usize).await));
            if kind == ACK || kind > ERROR {
                return answers;
            }
        }
    }

    /// Only the kinds of the answers.
    pub async fn ask(&mut self, option: u32, data: &[u8]) -> Vec<u32> {
        self.option(option, data).await.into_iter().map(|(kind, _)| kind).collect()
    }

    async fn go(&mut self, name: &str) {
        assert_eq!(self.ask(7, &export(name)).await, [3, 3, ACK]);
    }

    pub async fn send(&mut self, cookie: u64, request: Request, payload: &[u8]) {
        self.socket.write_all(&request_bytes(cookie, request, payload)).await.unwrap();
    }

    /// The cookie, and the payload or the error. A simple reply has `data_bytes` if it succeeds.
    pub async fn reply(&mut self, data_bytes: usize) -> (u64, Result<Vec<u8>, u32>) {
        let header = &mut &self.bytes(16).await[..];
        let (magic, word, cookie) = (header.get_u32(), header.get_u32(), header.get_u64());
        if magic == 0x67446698 {
            assert!(!self.is_structured || data_bytes == 0, "a read needs a structured reply");
            return (cookie, if word == 0 { Ok(self.bytes(data_bytes).await) } else { Err(word) });
        }
        assert_eq!((magic, word >> 16, self.is_structured), (0x668e33ef, 1, true));
        let length = self.socket.read_u32().await.unwrap();
        let payload = &mut &self.bytes(length as usize).await[..];
        let outcome = match word as u16 {
            0 => Ok(payload.to_vec()),
            1 => Ok(payload[8..].to_vec()),
            5 => Ok(payload[4..].to_vec()),
            0x8001 => {
                let (code, text_bytes) = (payload.get_u32(), payload.get_u16());
                assert!(text_bytes > 0 && payload.len() == usize::from(text_bytes));
                Err(code)
            }
            kind => panic!("a chunk of kind {kind}"),
        };
        (cookie, outcome)
    }

    /// A write carries the byte 7.
    pub async fn call(&mut self, request: Request) -> Result<Vec<u8>, u32> {
        let bytes_if = |is: bool| if is { request.3 as usize } else { 0 };
        self.send(42, request, &vec![7; bytes_if(matches!(request.0, Command::Write))]).await;
        let (cookie, outcome) = self.reply(bytes_if(matches!(request.0, Command::Read))).await;
        assert_eq!(cookie, 42);
        outcome
    }

    /// The lengths and states of extents.
    pub async fn status(&mut self, flags: u16, offset: u64, length: u64) -> Vec<(u64, u32)> {
        let payload = self.call((Command::Status, flags, offset, length)).await.unwrap();
        payload.chunks(8).map(|mut it| (it.get_u32().into(), it.get_u32())).collect()
    }
}
