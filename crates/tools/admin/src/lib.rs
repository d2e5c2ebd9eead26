//! The admin port of a node: the HTTP API, the dashboard that uses it, metrics and probes.
//!
//! `openapi.json` is the router's table, so nothing is served under `/api` that it does not
//! describe. The dashboard is the files in `web/`, as they stand. Nothing here is stored in the
//! cluster, so an operator can log in and look while the cluster is down.

mod accounts;
mod api;
mod assets;
mod call;
mod failure;
pub mod forms;
#[cfg(test)]
mod fuzz;
mod guards;
mod metrics;
mod observer;
mod rates;
#[cfg(test)]
mod rig;
mod routes;
mod service;
mod throttle;
mod tokens;

pub use accounts::{Account, AccountError, Password};
pub use service::{Admin, Options};

pub const PORT: u16 = 7000;
