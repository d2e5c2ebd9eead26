//! A relay in front of a test's own server, which records what clients send and can damage it.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use shoal_io::{Address, Host, Stream, Task};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub struct Tap {
    pub address: Address,
    state: Rc<State>,
    _task: Task<()>,
}

#[derive(Default)]
struct State {
    seen: RefCell<Vec<u8>>,
    flipped_bit: Cell<Option<usize>>,
    connections: Cell<usize>,
}

impl Tap {
    pub fn new(host: &Host, any_port: Address, server: Address) -> Self {
        let listener = host.net().listen(any_port).unwrap();
        let (address, state) = (listener.local_address(), Rc::<State>::default());
        let (shared, inner) = (state.clone(), host.clone());
        let task = host.spawn(async move {
            while let Ok(client) = listener.accept().await {
                shared.connections.update(|count| count + 1);
                let server = inner.net().connect(server).await.unwrap();
                inner.spawn(relay(client, server, shared.clone())).detach();
            }
        });
        Self { address, state, _task: task }
    }

    /// What clients have sent since the last call.
    pub fn take(&self) -> Vec<u8> {
        self.state.seen.take()
    }

    /// Flips a bit of what clients send next, counted from now.
    pub fn flip(&self, bit: usize) {
        self.take();
        self.state.flipped_bit.set(Some(bit));
    }

    pub fn connections(&self) -> usize {
        self.state.connections.get()
    }
}

async fn relay(client: Stream, server: Stream, state: Rc<State>) {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let up = async {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from_client.read(&mut buffer).await {
            let start = state.seen.borrow().len();
            if let Some(bit) = state.flipped_bit.get().filter(|bit| bit / 8 < start + count) {
                buffer[bit / 8 - start] ^= 1 << (bit % 8);
                state.flipped_bit.set(None);
            }
            state.seen.borrow_mut().extend_from_slice(&buffer[..count]);
            if to_server.write_all(&buffer[..count]).await.is_err() {
                break;
            }
        }
        let _ = to_server.shutdown().await;
    };
    let down = async {
        let _ = tokio::io::copy(&mut from_server, &mut to_client).await;
        let _ = to_client.shutdown().await;
    };
    tokio::join!(biased; up, down);
}
