//! The C interfaces of librados and librbd, served by Shoal. `docs/libraries.md` is the manual.
//!
//! One library holds both, so that their handles share one `engine`: a reactor on a thread of its
//! own. Every function that C calls runs inside `boundary::enter`, and hands its work to the engine.
//!
//! # Safety
//!
//! Every exported function asks what `include/` says: handles are live and of the right kind,
//! strings end in NUL, and buffers have their stated length until the request completes.

#![allow(unsafe_code, reason = "its callers are written in C")]

mod boundary;
mod completion;
mod engine;
mod events;
mod fork;
mod order;
mod rados;
mod rbd;
