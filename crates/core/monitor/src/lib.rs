//! The Raft group that keeps the cluster map, and the way to talk to it.
//!
//! [`Monitor::found`] writes a new cluster into a volume, and every node then runs
//! [`Monitor::run`]. Everyone else uses [`Monitors`]. The bytes are in `docs/formats/monitor.md`.

mod access;
mod audit;
mod client;
mod error;
mod failure;
#[cfg(test)]
mod fuzz;
mod inquiry;
mod operation;
mod pieces;
mod protocol;
mod raft;
mod report;
mod server;
mod slowness;
mod spec;
mod status;
mod token;
mod traffic;
mod upgrade;

pub use access::{CERTIFICATE_DAYS, Clearance, RENEWAL_DAYS, guard};
pub use audit::{AUDIT_ENTRIES_MAX, AuditEntry, Deed};
pub use client::{Joined, MapWatch, Monitors};
pub use error::{Attempts, Error, MonitorError};
pub use failure::{Incarnation, Lookout, Testimony};
pub use inquiry::{PgCondition, PgDetail, PgFilter, PgOsd, PgPage, PgStatus, SlowPage, Verdict};
pub use operation::{Force, Removal, Setting, Switch};
pub use report::{GroupReport, OsdReport, PgState, REPORT_INTERVAL};
pub use server::{ADMIN, FOUNDER, Monitor, Rebuilt};
pub use slowness::{ServiceTime, SlowCounts, SlowRequest, Slowness, StageTime};
pub use spec::{
    Founding, MonitorCount, NodeSpec, OsdBoot, OsdSpec, PoolChange, PoolConversion, PoolSpec,
    Proposal,
};
pub use status::{
    Casualty, ConversionStatus, DiskTime, Health, HealthMessage, Liveness, MonitorRole,
    MonitorStatus, OsdStatus, Performance, PgCounts, PolicyStatus, PoolStatus, Recovery,
    ScrubStatus, Status,
};
pub use token::{JoinToken, TokenError};
pub use traffic::{Flow, Traffic};
pub use upgrade::{NodeRelease, OldClients, Upgrade, UpgradeStage, this_release};
