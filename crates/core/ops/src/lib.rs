//! What a client may ask of an object, and the answers.
