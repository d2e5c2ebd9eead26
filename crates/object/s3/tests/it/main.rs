//! The gateway as a client sees it: raw HTTP over a simulated network, on a model of the cluster.

mod access;
mod checksums;
mod chunked;
mod connections;
mod copies;
mod encryption;
mod examples;
mod faults;
mod forms;
mod fuzz;
mod listings;
mod objects;
mod reply;
mod request;
mod rig;
mod routing;
mod samples;
mod settings;
mod signatures;
mod uploads;
mod versions;
mod websites;
