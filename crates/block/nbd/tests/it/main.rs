mod handshake;
mod rig;
mod transmission;
