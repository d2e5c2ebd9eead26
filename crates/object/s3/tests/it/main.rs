//! The gateway as a client sees it: raw HTTP over a simulated network, on a model of the cluster.

mod checksums;
mod chunked;
mod connections;
mod copies;
mod examples;
mod faults;
mod listings;
mod objects;
mod reply;
mod request;
mod rig;
mod routing;
mod signatures;
mod uploads;
