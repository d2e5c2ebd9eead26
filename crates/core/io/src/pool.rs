//! The memory behind buffers.

pub(crate) struct Region(Vec<u8>, usize);

impl Region {
    pub(crate) fn take(len: usize) -> Self {
        let memory = vec![0; len + crate::BLOCK_BYTES];
        let start = memory.as_ptr().align_offset(crate::BLOCK_BYTES);
        Self(memory, start)
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0[self.1..]
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0[self.1..]
    }
}
