//! Whether a file's reads and writes go through the kernel's pages, or past them.
//!
//! A write past the pages raises the size while a reader may hold the old last page, whose padding of
//! zeros it then takes for data. So the first to open a file chooses for all, until the last has closed it.
//!
//! An answer about attributes does the same after another host's append: the kernel takes the size first
//! and drops the pages afterwards, under no lock that a reader takes. No notice can go ahead of the answer
//! without making the kernel ignore that, and none takes a page from a reader that has found it. Only a
//! reader that goes past the pages is safe. It harms no other handle, but must be chosen when it opens.

use std::collections::BTreeMap;

use shoal_fs::Ino;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Cached,
    Direct,
}

#[derive(Default)]
pub struct Paths {
    chosen: BTreeMap<Ino, Choice>,
    may_be_direct: bool,
}

struct Choice {
    path: Path,
    handles: usize,
    has_had_reader: bool,
    /// The kernel may have read its last page, and then copies each append into that.
    was_read: bool,
}

impl Paths {
    /// For a kernel that can map a file whose handle is direct.
    pub fn allow_direct(&mut self) {
        self.may_be_direct = true;
    }

    /// Pages only cost a program that does not read. And the kernel does not know where an append will
    /// land, and may cut one in two at the end of a page.
    pub fn open(&mut self, ino: Ino, flags: i32) -> Path {
        let reads = flags & libc::O_ACCMODE != libc::O_WRONLY;
        let gains = !reads || flags & libc::O_APPEND != 0;
        let path = if gains && self.may_be_direct { Path::Direct } else { Path::Cached };
        let first = Choice { path, handles: 0, has_had_reader: false, was_read: true };
        let choice = self.chosen.entry(ino).or_insert(first);
        choice.handles += 1;
        choice.has_had_reader |= reads;
        choice.path
    }

    /// Whether a handle may go past the pages, whichever way the file's others go. Not with `O_DIRECT`,
    /// whose asynchronous reads would then end at an old size.
    pub fn may_read_past(&self, flags: i32) -> bool {
        self.may_be_direct && flags & (libc::O_ACCMODE | libc::O_DIRECT) == libc::O_RDONLY
    }

    pub fn note_read(&mut self, ino: Ino) {
        if let Some(choice) = self.chosen.get_mut(&ino) {
            choice.was_read = true;
        }
    }

    /// For an append of so many bytes that did not land where the kernel has put it. True if a reader
    /// could find it there, and the caller must then drop the file's pages.
    pub fn note_misplaced(&mut self, ino: Ino, bytes: usize) -> bool {
        self.chosen.get_mut(&ino).is_some_and(|choice| {
            choice.path == Path::Cached
                && choice.has_had_reader
                && (std::mem::take(&mut choice.was_read) || bytes >= page_size::get())
        })
    }

    pub fn close(&mut self, ino: Ino) {
        let choice = self.chosen.get_mut(&ino).expect("it is open");
        choice.handles -= 1;
        if choice.handles == 0 {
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
    fn a_misplaced_append_costs_the_pages_only_if_a_reader_could_find_it() {
        let (mut paths, page) = (Paths::default(), page_size::get());
        paths.open(7, libc::O_WRONLY | libc::O_APPEND);
        assert!(!paths.note_misplaced(7, page));
        paths.open(7, libc::O_RDONLY);
        assert!(paths.note_misplaced(7, 1));
        assert!(!paths.note_misplaced(7, page - 1));
        assert!(paths.note_misplaced(7, page));
        paths.note_read(7);
        assert!(paths.note_misplaced(7, 1));
    }

    #[test]
    fn only_a_plain_reader_may_leave_the_way_of_the_others() {
        let mut paths = Paths::default();
        assert!(!paths.may_read_past(libc::O_RDONLY));
        paths.allow_direct();
        assert!(paths.may_read_past(libc::O_RDONLY | libc::O_NONBLOCK));
        for flags in [libc::O_WRONLY, libc::O_RDWR, libc::O_RDONLY | libc::O_DIRECT] {
            assert!(!paths.may_read_past(flags));
        }
    }

    #[test]
    fn nothing_is_direct_that_could_then_not_be_mapped() {
        assert_eq!(Paths::default().open(7, libc::O_WRONLY | libc::O_APPEND), Path::Cached);
    }
}
