//! CHAP, one way and mutual, with MD5 or SHA-256.

use md5::{Digest, Md5};
use shoal_io::Host;
use subtle::ConstantTimeEq;

use super::{Refusal, Status};
use crate::text::{self, Answer, Offer};
use crate::{Admission, Credential};

const CHALLENGE_BYTES_MAX: usize = 1024;

#[derive(Clone, Copy)]
enum Algorithm {
    Md5 = 5,
    Sha256 = 7,
}

enum Stage {
    Method,
    Algorithm,
    Response { algorithm: Algorithm, id: u8, challenge: Vec<u8> },
    Done,
}

/// How far an initiator has come in proving who it is.
pub(super) struct Proof {
    stage: Stage,
    /// It must prove one of these, if there are any.
    accounts: Vec<Account>,
}

struct Account {
    chap: Credential,
    mutual: Option<Credential>,
}

fn failed(why: &str) -> Refusal {
    Refusal(Status::NotAuthenticated, why.into())
}

impl Algorithm {
    fn parse(text: &str) -> Option<Self> {
        [Self::Md5, Self::Sha256].into_iter().find(|it| text::number(text) == Some(*it as u32))
    }

    fn challenge_bytes(self) -> usize {
        match self {
            Self::Md5 => 16,
            Self::Sha256 => 32,
        }
    }

    fn respond(self, id: u8, credential: &Credential, challenge: &[u8]) -> Vec<u8> {
        let input = [&[id], &credential.secret[..], challenge].concat();
        match self {
            Self::Md5 => Md5::digest(&input).to_vec(),
            Self::Sha256 => ring::digest::digest(&ring::digest::SHA256, &input).as_ref().to_vec(),
        }
    }
}

impl Proof {
    pub fn needless() -> Self {
        Self::demanded_by([])
    }

    /// The credential of any one of them will do.
    pub fn demanded_by(admissions: impl IntoIterator<Item = Admission>) -> Self {
        let account = |it: Admission| Some(Account { chap: it.chap?, mutual: it.mutual });
        let accounts = Vec::from_iter(admissions.into_iter().filter_map(account));
        Self { stage: if accounts.is_empty() { Stage::Done } else { Stage::Method }, accounts }
    }

    pub fn has_begun(&self) -> bool {
        !matches!(self.stage, Stage::Method)
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// Takes one step, if the offer has the keys for it.
    pub fn advance(
        &mut self,
        host: &Host,
        offer: &mut Offer,
        answer: &mut Answer,
    ) -> Result<(), Refusal> {
        let method = if self.accounts.is_empty() { "None" } else { "CHAP" };
        match &self.stage {
            Stage::Method | Stage::Done => {
                let Some(methods) = offer.take("AuthMethod") else { return Ok(()) };
                if !methods.split(',').any(|offered| offered == method) {
                    return Err(failed(&format!("it does not offer AuthMethod={method}")));
                }
                answer.put("AuthMethod", method);
                self.stage = if self.accounts.is_empty() { Stage::Done } else { Stage::Algorithm };
            }
            Stage::Algorithm => {
                let offered = offer.take("CHAP_A").unwrap_or_default();
                let algorithm = offered.split(',').find_map(Algorithm::parse);
                let algorithm =
                    algorithm.ok_or_else(|| failed("it has neither MD5 nor SHA-256"))?;
                let (id, mut challenge) =
                    (host.random_u64() as u8, vec![0; algorithm.challenge_bytes()]);
                host.fill_random(&mut challenge);
                answer.put("CHAP_A", algorithm as u8);
                answer.put("CHAP_I", id);
                answer.put_binary("CHAP_C", &challenge);
                self.stage = Stage::Response { algorithm, id, challenge };
            }
            Stage::Response { algorithm, id, challenge } => {
                let user = offer.take("CHAP_N");
                let response = offer.take("CHAP_R").and_then(text::binary).unwrap_or_default();
                let is_proven = |Account { chap, .. }: &&Account| {
                    let is_right = response.ct_eq(&algorithm.respond(*id, chap, challenge));
                    bool::from(is_right) && user == Some(&chap.user)
                };
                let proven = self.accounts.iter().filter(is_proven);
                let account = proven.min_by_key(|account| account.mutual.is_none());
                let account = account.ok_or_else(|| failed("its CHAP user or secret is wrong"))?;
                account.prove(*algorithm, challenge, offer, answer)?;
                self.stage = Stage::Done;
            }
        }
        Ok(())
    }
}

impl Account {
    /// Answers the initiator's challenge, if it sends one.
    fn prove(
        &self,
        algorithm: Algorithm,
        own_challenge: &[u8],
        offer: &mut Offer,
        answer: &mut Answer,
    ) -> Result<(), Refusal> {
        let (id, challenge) = (offer.take("CHAP_I"), offer.take("CHAP_C"));
        if id.or(challenge).is_none() {
            return Ok(());
        }
        let mutual =
            self.mutual.as_ref().ok_or_else(|| failed("the target has no mutual secret"))?;
        let id = id.and_then(text::number).and_then(|id| u8::try_from(id).ok());
        let is_sound =
            |it: &Vec<u8>| (1..=CHALLENGE_BYTES_MAX).contains(&it.len()) && it != own_challenge;
        let (id, challenge) = (id.zip(challenge.and_then(text::binary).filter(is_sound)))
            .ok_or_else(|| failed("its challenge is malformed, or is the target's own"))?;
        answer.put("CHAP_N", &mutual.user);
        answer.put_binary("CHAP_R", &algorithm.respond(id, mutual, &challenge));
        Ok(())
    }
}
