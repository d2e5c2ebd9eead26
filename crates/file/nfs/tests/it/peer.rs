//! A client that shares no code with the gateway, and writes the protocol's numbers out in full.

use bytes::{Buf, Bytes};
use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

pub const NFS: u32 = 100_003;
pub const MOUNT: u32 = 100_005;
pub const PERM: u32 = 1;
pub const NOENT: u32 = 2;
pub const IO: u32 = 5;
pub const ACCES: u32 = 13;
pub const EXIST: u32 = 17;
pub const INVAL: u32 = 22;
pub const STALE: u32 = 70;
pub const JUKEBOX: u32 = 10_008;
pub const UNSTABLE: u32 = 0;
pub const FILE_SYNC: u32 = 2;
/// The words of a failure's empty attributes, by procedure.
const FAILURE_WORDS: [usize; 22] =
    [0, 0, 2, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 4, 3, 1, 1, 1, 1, 1, 2];

pub type Handle = Vec<u8>;
/// A failure is its status.
pub type Outcome<T> = Result<T, u32>;

pub fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

pub fn opaque(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut all = [&words(&[bytes.as_ref().len() as u32]), bytes.as_ref()].concat();
    all.resize(all.len().next_multiple_of(4), 0);
    all
}

pub fn at(directory: &Handle, name: &str) -> Vec<u8> {
    [opaque(directory), opaque(name)].concat()
}

pub fn framed(record: &[u8]) -> Vec<u8> {
    [&words(&[1 << 31 | record.len() as u32]), record].concat()
}

/// Attributes to set.
#[derive(Clone, Copy)]
pub enum Set {
    Mode(u32),
    Uid(u32),
    Gid(u32),
    Size(u64),
    Modified(u32, u32),
    ModifiedNow,
}

pub fn settings(all: &[Set]) -> Vec<u8> {
    let mut fields = vec![vec![0]; 6];
    for set in all {
        match *set {
            Set::Mode(mode) => fields[0] = vec![1, mode],
            Set::Uid(uid) => fields[1] = vec![1, uid],
            Set::Gid(gid) => fields[2] = vec![1, gid],
            Set::Size(size) => fields[3] = vec![1, (size >> 32) as u32, size as u32],
            Set::Modified(seconds, nanoseconds) => fields[5] = vec![2, seconds, nanoseconds],
            Set::ModifiedNow => fields[5] = vec![1],
        }
    }
    words(&fields.concat())
}

pub fn writing(file: &Handle, offset: u64, stability: u32, data: &[u8]) -> Vec<u8> {
    [
        opaque(file),
        offset.to_be_bytes().into(),
        words(&[data.len() as u32, stability]),
        opaque(data),
    ]
    .concat()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stat {
    pub kind: u32,
    pub mode: u32,
    pub links: u32,
    pub owner: [u32; 2],
    pub size: u64,
    pub device: [u32; 2],
    pub ino: u64,
    pub modified: [u32; 2],
    pub changed: [u32; 2],
}

#[derive(Debug)]
pub struct Results(pub Bytes);

impl Results {
    pub fn words<const COUNT: usize>(&mut self) -> [u32; COUNT] {
        [0; COUNT].map(|_| self.0.get_u32())
    }

    pub fn flag(&mut self) -> bool {
        [false, true][self.0.get_u32() as usize]
    }

    pub fn opaque(&mut self) -> Vec<u8> {
        let length = self.0.get_u32() as usize;
        self.0.split_to(length.next_multiple_of(4))[..length].into()
    }

    pub fn text(&mut self) -> String {
        String::from_utf8(self.opaque()).unwrap()
    }

    pub fn stat(&mut self) -> Stat {
        let ([kind, mode, links], owner) = (self.words(), self.words());
        let (size, _used, device) = (self.0.get_u64(), self.0.get_u64(), self.words());
        let (_file_system, ino, _accessed) = (self.0.get_u64(), self.0.get_u64(), self.0.get_u64());
        Stat {
            kind,
            mode,
            links,
            owner,
            size,
            device,
            ino,
            modified: self.words(),
            changed: self.words(),
        }
    }

    pub fn maybe_stat(&mut self) -> Option<Stat> {
        self.flag().then(|| self.stat())
    }

    /// The size before, if it is told, and the attributes after.
    pub fn change(&mut self) -> (Option<u32>, Stat) {
        (self.flag().then(|| self.words::<6>()[1]), self.maybe_stat().unwrap())
    }

    pub fn end(self) {
        assert_eq!(self.0, [0; 0][..]);
    }
}

pub struct Peer {
    pub socket: DuplexStream,
    /// Of the next call.
    pub xid: u32,
    /// The user, the group, and further groups.
    pub ids: Vec<u32>,
    /// Connects to the same gateway again.
    pub redial: Option<Box<dyn Fn() -> LocalBoxFuture<'static, DuplexStream>>>,
}

impl Peer {
    pub fn new(socket: DuplexStream, xid: u32) -> Self {
        Self { socket, xid: xid >> 1, ids: vec![0, 0], redial: None }
    }

    pub fn acting_as(&mut self, ids: &[u32]) -> &mut Self {
        self.ids = ids.into();
        self
    }

    pub fn record(&mut self, program: u32, procedure: u32, arguments: &[u8]) -> Vec<u8> {
        let (own, further) = self.ids.split_at(2);
        let credential = [
            words(&[7]),
            opaque("client"),
            words(own),
            words(&[further.len() as u32]),
            words(further),
        ];
        self.xid += 1;
        let head = words(&[self.xid - 1, 0, 2, program, 3, procedure, 1]);
        [head, opaque(credential.concat()), words(&[0, 0]), arguments.into()].concat()
    }

    pub async fn send(&mut self, record: &[u8]) {
        self.socket.write_all(&framed(record)).await.unwrap();
    }

    /// `None` once the connection has ended.
    pub async fn receive(&mut self) -> Option<Results> {
        let mut reply = vec![0; (self.socket.read_u32().await.ok()? ^ 1 << 31) as usize];
        self.socket.read_exact(&mut reply).await.unwrap();
        Some(Results(reply.into()))
    }

    /// The results of a call that must be accepted. It is sent again if the gateway hangs up.
    pub async fn exchange(&mut self, record: &[u8]) -> Results {
        let mut hang_ups = 0;
        let mut reply = loop {
            drop(self.socket.write_all(&framed(record)).await);
            if let Some(reply) = self.receive().await {
                break reply;
            }
            hang_ups += 1;
            assert!(hang_ups < 4, "the gateway keeps hanging up");
            self.socket = self.redial.as_ref().expect("the gateway has hung up")().await;
        };
        assert_eq!(reply.words(), [(&record[..]).get_u32(), 1, 0, 0, 0, 0]);
        reply
    }

    pub async fn call(&mut self, program: u32, procedure: u32, arguments: &[u8]) -> Results {
        let record = self.record(program, procedure, arguments);
        self.exchange(&record).await
    }

    pub async fn nfs(&mut self, procedure: u32, arguments: &[Vec<u8>]) -> Outcome<Results> {
        let mut results = self.call(NFS, procedure, &arguments.concat()).await;
        let [status @ (1..)] = results.words() else { return Ok(results) };
        for _ in 0..FAILURE_WORDS[procedure as usize] {
            results.maybe_stat();
        }
        results.end();
        Err(status)
    }

    pub async fn mount(&mut self, path: &str) -> Outcome<Handle> {
        let mut results = self.call(MOUNT, 1, &opaque(path)).await;
        let outcome = match results.words() {
            [0] => Ok((results.opaque(), assert_eq!(results.words(), [1, 1])).0),
            [status] => Err(status),
        };
        results.end();
        outcome
    }

    pub async fn stat(&mut self, handle: &Handle) -> Outcome<Stat> {
        Ok(self.nfs(1, &[opaque(handle)]).await?.stat())
    }

    pub async fn set(&mut self, handle: &Handle, all: &[Set]) -> Outcome<Stat> {
        Ok(self.nfs(2, &[opaque(handle), settings(all), words(&[0])]).await?.change().1)
    }

    pub async fn look_up(&mut self, directory: &Handle, name: &str) -> Outcome<Handle> {
        Ok(self.nfs(3, &[at(directory, name)]).await?.opaque())
    }

    pub async fn access(&mut self, handle: &Handle) -> u32 {
        let mut results = self.nfs(4, &[opaque(handle), words(&[0x3f])]).await.unwrap();
        (results.maybe_stat(), results.0.get_u32()).1
    }

    /// With whether the file ends there.
    pub async fn read(
        &mut self,
        file: &Handle,
        offset: u64,
        length: u32,
    ) -> Outcome<(Vec<u8>, bool)> {
        let mut results =
            self.nfs(6, &[opaque(file), offset.to_be_bytes().into(), words(&[length])]).await?;
        let (_, [count], is_at_end, data) =
            (results.maybe_stat(), results.words(), results.flag(), results.opaque());
        assert_eq!(count as usize, data.len());
        results.end();
        Ok((data, is_at_end))
    }

    pub async fn contents(&mut self, file: &Handle) -> Outcome<Vec<u8>> {
        Ok(self.read(file, 0, u32::MAX).await?.0)
    }

    /// Returns the verifier.
    pub async fn write(
        &mut self,
        file: &Handle,
        offset: u64,
        stability: u32,
        data: &[u8],
    ) -> Outcome<u64> {
        let mut results = self.nfs(7, &[writing(file, offset, stability, data)]).await?;
        results.change();
        assert_eq!(results.words(), [data.len() as u32, stability]);
        Ok(results.0.get_u64())
    }

    pub async fn commit(&mut self, file: &Handle) -> Outcome<u64> {
        let mut results = self.nfs(21, &[opaque(file), words(&[0; 3])]).await?;
        Ok((results.change(), results.0.get_u64()).1)
    }

    /// Any of the four procedures that make something.
    pub async fn make(&mut self, procedure: u32, arguments: &[Vec<u8>]) -> Outcome<Handle> {
        let mut results = self.nfs(procedure, arguments).await?;
        assert!(results.flag());
        let (handle, ..) = (results.opaque(), results.maybe_stat().unwrap(), results.change());
        results.end();
        Ok(handle)
    }

    pub async fn create(&mut self, directory: &Handle, name: &str, mode: u32) -> Outcome<Handle> {
        self.make(8, &[at(directory, name), words(&[1]), settings(&[Set::Mode(mode)])]).await
    }

    pub async fn create_once(
        &mut self,
        directory: &Handle,
        name: &str,
        verifier: u64,
    ) -> Outcome<Handle> {
        self.make(8, &[at(directory, name), words(&[2]), verifier.to_be_bytes().into()]).await
    }

    pub async fn mkdir(&mut self, directory: &Handle, name: &str, mode: u32) -> Outcome<Handle> {
        self.make(9, &[at(directory, name), settings(&[Set::Mode(mode)])]).await
    }

    pub async fn remove(&mut self, directory: &Handle, name: &str) -> Outcome<()> {
        self.nfs(12, &[at(directory, name)]).await.map(drop)
    }

    pub async fn rename(&mut self, from: (&Handle, &str), to: (&Handle, &str)) -> Outcome<()> {
        let mut results = self.nfs(14, &[at(from.0, from.1), at(to.0, to.1)]).await?;
        let _both = (results.change(), results.change());
        results.end();
        Ok(())
    }

    /// By READDIR, or READDIRPLUS if it has two limits. Each entry has its name, number and handle.
    pub async fn list(
        &mut self,
        directory: &Handle,
        limits: &[u32],
    ) -> Outcome<Vec<(String, u64, Option<Handle>)>> {
        let (mut all, mut cookie) = (Vec::new(), 0u64);
        loop {
            let arguments =
                [opaque(directory), cookie.to_be_bytes().into(), words(&[0, 0]), words(limits)];
            let mut results = self.nfs(15 + limits.len() as u32, &arguments).await?;
            assert!(results.0.len() <= limits[limits.len() - 1] as usize);
            let _verifier = (results.maybe_stat(), results.0.get_u64());
            while results.flag() {
                let (ino, name, mut handle) = (results.0.get_u64(), results.text(), None);
                cookie = results.0.get_u64();
                if limits.len() == 2 {
                    assert!(results.maybe_stat().is_none_or(|stat| stat.ino == ino));
                    handle = results.flag().then(|| results.opaque());
                }
                all.push((name, ino, handle));
            }
            if results.flag() {
                all.sort();
                return Ok(all);
            }
        }
    }
}
