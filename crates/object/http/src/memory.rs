//! The memory for bodies on their way.

use std::sync::Arc;

use bytes::Bytes;
use shoal_io::Host;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Error;
use crate::limits::{MEMORY_WAIT_MAX, SMALL_BODY_BYTES, STREAM_BYTES_MAX};

/// Clones share it.
#[derive(Clone)]
pub struct Memory {
    host: Host,
    bytes_max: u32,
    free: Arc<Semaphore>,
}

impl Memory {
    pub fn new(host: Host, bytes_max: u32) -> Self {
        Self { host, bytes_max, free: Arc::new(Semaphore::new(bytes_max as usize)) }
    }

    /// Waits for the memory that so many streams of this length need.
    pub async fn room(&self, streams: u64, length: Option<u64>) -> Result<Room, Error> {
        let bytes = length.unwrap_or(u64::MAX).min(STREAM_BYTES_MAX);
        if bytes <= SMALL_BODY_BYTES {
            return Ok(Room(None));
        }
        let bytes = (streams * bytes).min(self.bytes_max.into()) as u32;
        match self.host.timeout(MEMORY_WAIT_MAX, self.free.clone().acquire_many_owned(bytes)).await
        {
            Ok(permit) => Ok(Room(Some(Arc::new(permit.expect("never closed"))))),
            Err(_) => Err(Error::Busy),
        }
    }
}

/// A share of the memory for bodies, which is given back when this is dropped.
pub struct Room(Option<Arc<OwnedSemaphorePermit>>);

impl Room {
    /// The same bytes, which keep the room taken until a slow client has read them.
    pub fn lodge(&self, data: Bytes) -> Bytes {
        struct Lodged {
            data: Bytes,
            _permit: Arc<OwnedSemaphorePermit>,
        }
        impl AsRef<[u8]> for Lodged {
            fn as_ref(&self) -> &[u8] {
                &self.data
            }
        }
        match &self.0 {
            Some(permit) => Bytes::from_owner(Lodged { data, _permit: permit.clone() }),
            None => data,
        }
    }
}
