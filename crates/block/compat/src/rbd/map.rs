//! librbd: the allocated or changed ranges of an image.

use std::ffi::{c_char, c_int, c_void};
use std::ops::Range;

use shoal_image::{Difference, Image, Scope};

use super::{Handle, Outcome};
use crate::boundary::{Errno, INVALID, enter, handle, optional_text};
use crate::order::Access;

/// QEMU asks up to the end, and stops at the second range. So the first look is a short one.
const STEP_OBJECTS_MIN: u64 = 2;
const STEP_OBJECTS_MAX: u64 = 256;

type Visit = Option<unsafe extern "C" fn(u64, usize, c_int, *mut c_void) -> c_int>;

async fn look(
    image: &Image,
    since: Option<&str>,
    scope: Scope,
    range: Range<u64>,
) -> Outcome<Vec<Difference>> {
    let (offset, length) = (range.start, range.end - range.start);
    if let Some(since) = since {
        return image.changes(since, offset, length).await;
    }
    let ranges = image.extents_of(scope, offset, length).await?;
    Ok(ranges.into_iter().map(|range| Difference { range, is_allocated: true }).collect())
}

/// The objects that any of them touch, within `bounds`. None counts as a hole: it may be one only in part.
fn widened(found: Vec<Difference>, object_bytes: u64, bounds: &Range<u64>) -> Vec<Difference> {
    let (mut whole, mut covered) = (Vec::new(), bounds.start);
    for Difference { range, .. } in found {
        let start = covered.max(range.start - range.start % object_bytes);
        covered = bounds.end.min(range.end.next_multiple_of(object_bytes));
        whole.extend(
            (start < covered).then_some(Difference { range: start..covered, is_allocated: true }),
        );
    }
    whole
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rbd_diff_iterate2(
    image: *const Handle,
    since: *const c_char,
    offset: u64,
    length: u64,
    with_parent: u8,
    whole_objects: u8,
    visit: Visit,
    argument: *mut c_void,
) -> c_int {
    enter(|| {
        // SAFETY: the interface's contract.
        let (image, since, visit) =
            unsafe { (handle(image)?, optional_text(since)?, visit.ok_or(INVALID)?) };
        let scope = if with_parent == 0 { Scope::Own } else { Scope::WithParent };
        let (size, object_bytes) = image.ask(async |it| Ok((it.size(), it.object_bytes())))?;
        if offset > size {
            return Err(INVALID);
        }
        let (mut at, end, mut objects) =
            (offset, size.min(offset.saturating_add(length)), STEP_OBJECTS_MIN);
        while at < end {
            let bounds = at..end.min((at / object_bytes + objects) * object_bytes);
            let (since, range, claim) =
                (since.clone(), bounds.clone(), (bounds.clone(), Access::Flush));
            let work = async move |it: Image| look(&it, since.as_deref(), scope, range).await;
            let mut found = image.engine.run(image.request(Some(claim), 0, work))?;
            if whole_objects != 0 {
                found = widened(found, object_bytes, &bounds);
            }
            for Difference { range, is_allocated } in found {
                let length = (range.end - range.start) as usize;
                // SAFETY: the program gave both for this purpose.
                let verdict = unsafe { visit(range.start, length, is_allocated.into(), argument) };
                if verdict < 0 {
                    return Err(Errno(verdict.saturating_neg()));
                }
            }
            (at, objects) = (bounds.end, STEP_OBJECTS_MAX.min(2 * objects));
        }
        Ok(())
    })
}
