//! A whole cluster in one seeded process.
