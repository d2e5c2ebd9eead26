//! An ordered map that splits as it grows.
