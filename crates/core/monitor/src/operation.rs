//! What the admin does to OSDs, nodes and settings, and its form on the wire.

use std::time::Duration;

use prost::{Message, Oneof};
use shoal_placement::Epoch;

/// What `shoal config set` changes. Each is from one second to a year.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// How long an OSD is down before it goes out.
    OutAfter(Duration),
    ScrubInterval(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    On,
    Off,
}

/// How much a removal may cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Force {
    /// It is refused if data might be lost, and the refusal says which.
    No,
    /// Groups that had no other member begin again, empty.
    AcceptLoss,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Removal {
    pub epoch: Epoch,
    /// How many placement groups lost all that they held.
    pub emptied_pgs: u32,
}

#[derive(Clone, Message)]
pub struct Operate {
    #[prost(oneof = "Operation", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13")]
    pub operation: Option<Operation>,
    /// For removals.
    #[prost(bool, tag = "20")]
    pub accept_loss: bool,
}

#[derive(Clone, Oneof)]
pub enum Operation {
    #[prost(message, tag = "1")]
    Out(OsdList),
    #[prost(message, tag = "2")]
    In(OsdList),
    #[prost(message, tag = "3")]
    Reweight(Reweight),
    #[prost(message, tag = "4")]
    Drain(OsdList),
    #[prost(string, tag = "5")]
    DrainNode(String),
    #[prost(message, tag = "6")]
    Remove(OsdList),
    #[prost(string, tag = "7")]
    RemoveNode(String),
    #[prost(bool, tag = "8")]
    Noout(bool),
    #[prost(string, tag = "9")]
    BeginMaintenance(String),
    #[prost(string, tag = "10")]
    EndMaintenance(String),
    #[prost(uint64, tag = "11")]
    OutAfterMs(u64),
    #[prost(uint64, tag = "12")]
    ScrubIntervalMs(u64),
    #[prost(message, tag = "13")]
    SetClass(SetClass),
}

#[derive(Clone, Message)]
pub struct SetClass {
    #[prost(uint32, repeated, tag = "1")]
    pub osds: Vec<u32>,
    #[prost(uint32, tag = "2")]
    pub class: u32,
}

#[derive(Clone, Message)]
pub struct OsdList {
    #[prost(uint32, repeated, tag = "1")]
    pub osds: Vec<u32>,
}

#[derive(Clone, Message)]
pub struct Reweight {
    #[prost(uint32, tag = "1")]
    pub osd: u32,
    #[prost(uint32, tag = "2")]
    pub weight: u32,
}
