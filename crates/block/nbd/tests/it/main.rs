mod freezes;
mod fuzz;
mod handshake;
mod rig;
mod transmission;
