//! A target as it is stored: its disks, and who may log in.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use prost::Message;

use crate::{Error, Reach};

pub(crate) const NAME_BYTES_MAX: usize = 223;
pub(crate) const DISKS_MAX: usize = 64;
/// Of initiators, and of networks.
const RULES_MAX: usize = 256;
/// The 96 bits that RFC 7143 asks for on a link that is not encrypted.
const SECRET_BYTES_MIN: usize = 12;
const CREDENTIAL_BYTES_MAX: usize = 255;

#[derive(Clone, PartialEq, Message)]
pub struct Target {
    /// Random, and never used again.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    #[prost(string, tag = "2")]
    pub name: String,
    /// The first is LUN 0.
    #[prost(message, repeated, tag = "3")]
    pub disks: Vec<Disk>,
    #[prost(message, required, tag = "4")]
    pub admission: Admission,
}

/// An image and perhaps a snapshot, by their ids: a name can pass to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
pub struct Disk {
    #[prost(fixed64, tag = "1")]
    pub image: u64,
    #[prost(uint64, optional, tag = "2")]
    pub snapshot: Option<u64>,
}

/// An initiator must be on each list that is not empty. With both empty, only a gateway that
/// listens on loopback admits it.
#[derive(Clone, PartialEq, Message)]
pub struct Admission {
    #[prost(string, repeated, tag = "1")]
    pub initiators: Vec<String>,
    /// As in `10.0.0.0/24`.
    #[prost(string, repeated, tag = "2")]
    pub networks: Vec<String>,
    /// What the initiator must prove.
    #[prost(message, optional, tag = "3")]
    pub chap: Option<Credential>,
    /// What the target proves in return, if it is asked.
    #[prost(message, optional, tag = "4")]
    pub mutual: Option<Credential>,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Credential {
    #[prost(string, tag = "1")]
    pub user: String,
    #[prost(bytes = "vec", tag = "2")]
    pub(crate) secret: Vec<u8>,
}

impl Target {
    /// Of one that was stored. The fields of replies have room for no more.
    pub(crate) fn is_within_bounds(&self) -> bool {
        let Admission { initiators, networks, chap, mutual } = &self.admission;
        let is_sound =
            |it: &Credential| Credential::new(it.user.clone(), it.secret.clone()).is_ok();
        self.name.len() <= NAME_BYTES_MAX
            && (1..=DISKS_MAX).contains(&self.disks.len())
            && BTreeSet::from_iter(&self.disks).len() == self.disks.len()
            && initiators.len().max(networks.len()) <= RULES_MAX
            && chap.iter().chain(mutual).all(is_sound)
    }
}

impl Credential {
    pub fn new(user: String, secret: Vec<u8>) -> Result<Self, Error> {
        if !(1..=CREDENTIAL_BYTES_MAX).contains(&user.len()) || user.contains(char::is_control) {
            return Err(Error::Invalid(format!(
                "a CHAP user has 1 to {CREDENTIAL_BYTES_MAX} bytes, and no control character"
            )));
        }
        if !(SECRET_BYTES_MIN..=CREDENTIAL_BYTES_MAX).contains(&secret.len()) {
            return Err(Error::Invalid(format!(
                "a CHAP secret has {SECRET_BYTES_MIN} to {CREDENTIAL_BYTES_MAX} bytes"
            )));
        }
        Ok(Self { user, secret })
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credential").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Admission {
    pub(crate) fn admits(&self, initiator: &str, address: IpAddr, reach: Reach) -> bool {
        let (Self { initiators, networks, .. }, address) = (self, address.to_canonical());
        if initiators.is_empty() && networks.is_empty() {
            return reach == Reach::Loopback && address.is_loopback();
        }
        let holds = |network: &String| network.parse().is_ok_and(|it: IpNet| it.contains(&address));
        (initiators.is_empty() || initiators.iter().any(|name| name == initiator))
            && (networks.is_empty() || networks.iter().any(holds))
    }

    /// Checks it, and puts its names and networks in their usual form.
    pub fn normalized(self) -> Result<Self, Error> {
        let refuse = |why: &str| Err(Error::Invalid(why.into()));
        match (&self.chap, &self.mutual) {
            (None, Some(_)) => return refuse("mutual CHAP needs the initiator's CHAP too"),
            (Some(one), Some(other)) if one.secret == other.secret => {
                return refuse("the two directions of CHAP need different secrets");
            }
            _ if self.initiators.len().max(self.networks.len()) > RULES_MAX => {
                return refuse(&format!(
                    "name at most {RULES_MAX} initiators, and as many networks"
                ));
            }
            _ => {}
        }
        Ok(Self {
            initiators: self.initiators.iter().map(|it| name(it)).collect::<Result<_, _>>()?,
            networks: self.networks.iter().map(|it| network(it)).collect::<Result<_, _>>()?,
            ..self
        })
    }
}

/// iSCSI names know no case.
pub fn name(text: &str) -> Result<String, Error> {
    let name = text.to_lowercase();
    let is_allowed = |c: char| c.is_alphanumeric() || ".-:_".contains(c);
    let rest = ["iqn.", "eui.", "naa."].iter().find_map(|kind| name.strip_prefix(kind));
    if rest.is_none_or(str::is_empty)
        || name.len() > NAME_BYTES_MAX
        || !name.chars().all(is_allowed)
    {
        return Err(Error::Invalid(format!(
            "{text:?} is no iSCSI name: write one like iqn.2026-01.com.example:disk, \
             of at most {NAME_BYTES_MAX} bytes"
        )));
    }
    Ok(name)
}

fn network(text: &str) -> Result<String, Error> {
    let network = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map(|it| it.trunc().to_string()).map_err(|_| {
        Error::Invalid(format!("{text:?} is no network: write one like 10.0.0.0/24, or an address"))
    })
}
