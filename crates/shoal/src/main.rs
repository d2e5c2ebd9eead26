//! A self-healing distributed store.

fn main() {}
