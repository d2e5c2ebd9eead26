//! Whether a file's reads and writes go through the kernel's pages, or past them.
//!
//! All of a file's handles must go the same way. A write past the pages raises the size while a reader
//! may hold the old last page, whose padding of zeros it then takes for data. So the first to open a file
//! chooses for all, until the last has closed it.

use std::collections::BTreeMap;

use shoal_fs::Ino;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Cached,
    Direct,
}

#[derive(Default)]
pub struct Paths {
    /// With the count of handles.
    chosen: BTreeMap<Ino, (Path, usize)>,
    may_be_direct: bool,
}

impl Paths {
    /// For a kernel that can map a file whose handle is direct.
    pub fn allow_direct(&mut self) {
        self.may_be_direct = true;
    }

    /// Pages only cost a program that does not read. And the kernel does not know where an append will
    /// land, and may cut one in two at the end of a page.
    pub fn open(&mut self, ino: Ino, flags: i32) -> Path {
        let gains = flags & libc::O_ACCMODE == libc::O_WRONLY || flags & libc::O_APPEND != 0;
        let wanted = if gains && self.may_be_direct { Path::Direct } else { Path::Cached };
        let (path, handles) = self.chosen.entry(ino).or_insert((wanted, 0));
        *handles += 1;
        *path
    }

    pub fn close(&mut self, ino: Ino) {
        let (_, handles) = self.chosen.get_mut(&ino).expect("it is open");
        *handles -= 1;
        if *handles == 0 {
            self.chosen.remove(&ino);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_handle_chooses_until_the_last_is_closed() {
        let mut paths = Paths::default();
        paths.allow_direct();
        assert_eq!(paths.open(7, libc::O_WRONLY), Path::Direct);
        assert_eq!(paths.open(7, libc::O_RDONLY), Path::Direct);
        assert_eq!(paths.open(8, libc::O_RDWR), Path::Cached);
        paths.close(7);
        assert_eq!(paths.open(7, libc::O_RDONLY), Path::Direct);
        paths.close(7);
        paths.close(7);
        assert_eq!(paths.open(7, libc::O_RDONLY), Path::Cached);
        assert_eq!(paths.open(7, libc::O_RDWR | libc::O_APPEND), Path::Cached);
    }

    #[test]
    fn nothing_is_direct_that_could_then_not_be_mapped() {
        assert_eq!(Paths::default().open(7, libc::O_WRONLY | libc::O_APPEND), Path::Cached);
    }
}
