//! Random words that stand for something, for a time: sessions, and tickets for downloads.

use std::collections::BTreeMap;
use std::time::Duration;

use ring::digest::{SHA256, digest};
use shoal_io::{Host, Instant};

/// Beyond this, the oldest gives way.
const TOKENS_MAX: usize = 1024;

pub struct Tokens<T> {
    host: Host,
    lifetime: Duration,
    /// By digest, so that the time of a look-up says nothing of a token.
    issued: BTreeMap<Vec<u8>, (Instant, T)>,
}

fn key(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().into()
}

impl<T> Tokens<T> {
    pub fn new(host: &Host, lifetime: Duration) -> Self {
        Self { host: host.clone(), lifetime, issued: BTreeMap::new() }
    }

    pub fn issue(&mut self, meaning: T) -> String {
        if self.issued.len() >= TOKENS_MAX {
            let oldest = self.issued.iter().min_by_key(|(_, (ends, _))| *ends);
            self.issued.remove(&oldest.expect("it is full").0.clone());
        }
        let mut random = [0; 32];
        self.host.fill_random(&mut random);
        let token = hex::encode(random);
        self.issued.insert(key(&token), (self.host.now() + self.lifetime, meaning));
        token
    }

    pub fn get(&self, token: &str) -> Option<&T> {
        self.issued.get(&key(token)).filter(|(ends, _)| self.host.now() < *ends).map(|it| &it.1)
    }

    pub fn take(&mut self, token: &str) -> Option<T> {
        self.issued.remove(&key(token)).filter(|(ends, _)| self.host.now() < *ends).map(|it| it.1)
    }
}
