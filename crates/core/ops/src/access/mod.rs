//! Which requests a credential's grants allow.
//!
//! The layers above keep their objects in namespaces of their own, which a grant on the pool does
//! not open. A new layer adds its namespace here, or begins it with `shoal.`.

pub mod images;
#[cfg(test)]
mod tests;

pub use shoal_placement::{DATA_POOL, META_POOL};
use shoal_placement::{PoolId, Right, Rights, Scope};

use crate::request::Action;
use crate::{ObjectName, Refusal};

/// Refuses what `rights` do not allow. It may add checks to a transaction, after the client's own.
/// `meta` is the id of [`META_POOL`].
pub fn confine(
    rights: &Rights,
    pool: PoolId,
    meta: Option<PoolId>,
    object: &ObjectName,
    action: &mut Action,
) -> Result<(), Refusal> {
    let (needed, verb) = match action {
        Action::Write(..) => (Right::Write, "write"),
        _ => (Right::Read, "read"),
    };
    let (namespace, is_meta) = (&object.namespace[..], meta == Some(pool));
    let held = match namespace {
        _ if rights.is_admin() => return Ok(()),
        b"images" if is_meta => {
            images::check_formats(action)?;
            return images::confine(rights, &object.name, action).ok_or_else(|| {
                Refusal::Denied(format!(
                    "this credential may not {verb} this entry of the catalog of images"
                ))
            });
        }
        b"files" if is_meta => {
            rights.over_any(|it| matches!(it, Scope::FileSystem(..))).min(Some(Right::Read))
        }
        b"buckets" | b"files" | b"images" | b"iscsi" | b"nfs" => None,
        _ if let Some(id) = namespace.strip_prefix(b"image.") => {
            parse_id(id).and_then(|id| rights.over(Scope::Image(pool, id)))
        }
        _ if let Some(id) = namespace.strip_prefix(b"fs.") => {
            parse_id(id).and_then(|id| rights.over(Scope::FileSystem(pool, id)))
        }
        _ if namespace.starts_with(b"shoal.") => None,
        _ => rights.over(Scope::Pool(pool)),
    };
    if held >= Some(needed) {
        return Ok(());
    }
    Err(Refusal::Denied(format!(
        "this credential may not {verb} the namespace \"{}\" of pool {pool}",
        namespace.escape_ascii()
    )))
}

/// Exactly 16 hexadecimal digits, in lower case.
fn parse_id(digits: &[u8]) -> Option<u64> {
    <&[u8; 16]>::try_from(digits).ok()?.iter().try_fold(0, |id: u64, &digit| {
        let value = char::from(digit).to_digit(16).filter(|_| !digit.is_ascii_uppercase())?;
        Some(id << 4 | u64::from(value))
    })
}
