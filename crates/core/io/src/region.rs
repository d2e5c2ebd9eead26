//! Aligned, initialised memory from the system.
#![allow(unsafe_code)]

use std::alloc::{Layout, alloc_zeroed, dealloc, handle_alloc_error};
use std::ptr::NonNull;

use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};

use crate::BLOCK_BYTES;

/// Smaller regions come from the allocator: a process may only have so many mappings.
const MAPPED_BYTES_MIN: usize = 128 << 10;
const HUGE_PAGE_BYTES: usize = 2 << 20;
/// From this size, regions share huge pages: up to so many bytes of them.
const SHARING_BYTES_MIN: usize = 512 << 10;
const SHARED_BYTES_MAX: usize = 3 * HUGE_PAGE_BYTES;

/// Owns its bytes, like a `Box<[u8]>`.
pub(crate) struct Region {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a region is the only owner of plain bytes.
unsafe impl Send for Region {}
// SAFETY: a shared region gives only shared access.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) const EMPTY: Self = Self { start: NonNull::dangling(), len: 0 };

    /// `len` is a whole number of blocks, and not zero.
    pub(crate) fn new(len: usize) -> Self {
        assert!(len > 0);
        let start = if len < MAPPED_BYTES_MIN {
            // SAFETY: the layout's size is not zero.
            NonNull::new(unsafe { alloc_zeroed(layout(len)) })
        } else {
            map(len)
        };
        Self { start: start.unwrap_or_else(|| handle_alloc_error(layout(len))), len }
    }

    /// Regions of `len` bytes that together fill whole huge pages, or else just one. A disk takes
    /// each in one piece then, and not page by page.
    pub(crate) fn several(len: usize) -> Vec<Self> {
        let mut totals = (HUGE_PAGE_BYTES..=SHARED_BYTES_MAX).step_by(HUGE_PAGE_BYTES);
        let total = totals.find(|total| total.is_multiple_of(len));
        let Some(total) = total.filter(|_| (SHARING_BYTES_MIN..HUGE_PAGE_BYTES).contains(&len))
        else {
            return vec![Self::new(len)];
        };
        let start = map(total).unwrap_or_else(|| handle_alloc_error(layout(total)));
        // SAFETY: each offset is within the mapping. It is a multiple of every page size, as `len`
        // is, so each region can be unmapped alone.
        let region = |offset| Self { start: unsafe { start.add(offset) }, len };
        (0..total).step_by(len).map(region).collect()
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the region owns `len` bytes, which were zeroed when it was made.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `bytes`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

fn layout(len: usize) -> Layout {
    Layout::from_size_align(len, BLOCK_BYTES).expect("a buffer fits in the address space")
}

/// Maps `len` bytes, on huge pages if they fill one. From that size on, `len` is a multiple of
/// every page size.
fn map(len: usize) -> Option<NonNull<u8>> {
    let slack = if len >= HUGE_PAGE_BYTES { HUGE_PAGE_BYTES } else { 0 };
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new and placed by the kernel. What is unmapped again is whole pages
    // of it, before and after the `len` bytes that are kept. The advice changes no contents.
    unsafe {
        let base = mmap_anonymous(std::ptr::null_mut(), len + slack, protection, MapFlags::PRIVATE)
            .ok()?;
        if slack == 0 {
            return NonNull::new(base.cast());
        }
        let head = base.addr().next_multiple_of(HUGE_PAGE_BYTES) - base.addr();
        let start = base.byte_add(head);
        if head > 0 {
            let _ = munmap(base, head);
        }
        let _ = munmap(start.byte_add(len), slack - head);
        let _ = madvise(start, len, Advice::LinuxHugepage);
        NonNull::new(start.cast())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if self.len >= MAPPED_BYTES_MIN {
            // SAFETY: `map` made this mapping, and nothing borrows it any more.
            let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
        } else if self.len > 0 {
            // SAFETY: it was allocated with this layout, and nothing borrows it any more.
            unsafe { dealloc(self.start.as_ptr(), layout(self.len)) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_that_share_huge_pages_fill_them_and_outlive_each_other() {
        for (kib, count) in
            [(256, 1), (512, 4), (640, 1), (768, 8), (1024, 2), (1536, 4), (2048, 1)]
        {
            let mut regions = Region::several(kib << 10);
            assert_eq!(regions.len(), count, "{kib} KiB");
            assert!(count == 1 || regions[0].start.addr().get().is_multiple_of(HUGE_PAGE_BYTES));
            regions.iter_mut().zip(1..).for_each(|(region, mark)| region.bytes_mut().fill(mark));
            while let Some(region) = regions.pop() {
                assert_eq!(region.bytes(), vec![regions.len() as u8 + 1; kib << 10]);
            }
        }
    }
}
