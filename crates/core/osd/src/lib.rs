//! Serves the placement groups of a reactor's disks.
