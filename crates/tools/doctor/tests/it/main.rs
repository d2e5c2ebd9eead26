mod cluster;
mod host;
