//! The async client library.
