//! The objects of one OSD on its disk.
