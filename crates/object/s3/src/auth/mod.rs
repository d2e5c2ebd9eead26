//! Signature Version 4: who signed a request, and how far the signature covers its body.

mod canonical;
mod claim;
mod signing;

use std::rc::Rc;

use http::HeaderMap;
use http::request::Parts;
use shoal_buckets::User;

use crate::error::{Code, Error, Result};
use crate::gateway::Gateway;
use crate::request::{Headers, Target};
use claim::Claim;
pub use claim::PARAMETERS;
pub use signing::{Chain, SigningKeys};

const CONTENT_SHA256: &str = "x-amz-content-sha256";
const UNSIGNED_PAYLOAD: &str = "UNSIGNED-PAYLOAD";

pub struct Signer {
    pub user: Rc<User>,
    pub region: String,
    pub protection: Protection,
}

/// How the body is framed, and what vouches for it.
pub enum Protection {
    Unsigned,
    Sha256([u8; 32]),
    SignedChunks(Box<Chain>),
    SignedChunksAndTrailer(Box<Chain>),
    UnsignedChunksAndTrailer,
}

/// `None` for a request that claims no identity.
pub async fn authenticate(
    gateway: &Gateway,
    head: &Parts,
    target: &Target<'_>,
) -> Result<Option<Signer>> {
    let Some(claim) = Claim::parse(&head.headers, &target.query)? else { return Ok(None) };
    claim.check_time(gateway.host.wall())?;
    let unknown = || Code::InvalidAccessKeyId.because("no user has this access key");
    let user = gateway.buckets.user_by_access_key(claim.access_key).await?.ok_or_else(unknown)?;
    let secret = user.secret(claim.access_key).ok_or_else(unknown)?;
    let key = gateway.signing_keys.get(&claim, secret);

    let request = |path| canonical::request(head, path, &target.query, &claim);
    let is_signed = |request: &[u8]| key.signed(&claim.string_to_sign(request), &claim.signature);
    let path = canonical::path(&target.path);
    // Some clients sign the path as they send it. Both spellings name the same key.
    let sent = head.uri.path();
    if !(is_signed(&request(&path)) || sent != path && is_signed(&request(sent))) {
        let request = request(&path);
        return Err(Code::SignatureDoesNotMatch
            .because("the signature is not that of this request; check the secret key")
            .detail("StringToSign", claim.string_to_sign(&request))
            .detail("CanonicalRequest", String::from_utf8_lossy(&request)));
    }
    check_coverage(&head.headers, &claim)?;
    gateway.signing_keys.keep(&claim, &key);

    let chain = || Box::new(Chain::new(key.clone(), &claim));
    let protection = match claim.payload_hash {
        UNSIGNED_PAYLOAD => Protection::Unsigned,
        "STREAMING-UNSIGNED-PAYLOAD-TRAILER" => Protection::UnsignedChunksAndTrailer,
        "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" => Protection::SignedChunks(chain()),
        "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER" => Protection::SignedChunksAndTrailer(chain()),
        other if other.starts_with("STREAMING-") => return Err(Error::not_built(other)),
        hash => Protection::Sha256(parse_hash(hash.as_bytes()).ok_or_else(|| {
            let why =
                "x-amz-content-sha256 must be a SHA-256, UNSIGNED-PAYLOAD or a STREAMING- form";
            Code::InvalidArgument.because(why)
        })?),
    };
    Ok(Some(Signer { region: claim.region.into(), user, protection }))
}

/// Otherwise whoever holds a presigned PUT could add `x-amz-copy-source`, and read any object.
fn check_coverage(headers: &HeaderMap, claim: &Claim<'_>) -> Result<()> {
    let is_signed = |name: &str| claim.signed_headers().any(|it| it.eq_ignore_ascii_case(name));
    let is_covered_as_payload_hash = headers.text(CONTENT_SHA256)? == Some(claim.payload_hash);
    let amazon = headers.keys().map(|name| name.as_str()).filter(|name| {
        name.starts_with("x-amz-") && !(*name == CONTENT_SHA256 && is_covered_as_payload_hash)
    });
    match amazon.chain(["host"]).find(|name| !is_signed(name)) {
        Some(name) => Err(Code::AccessDenied
            .because(format!("the header {name} must be signed"))
            .detail("HeadersNotSigned", name)),
        None => Ok(()),
    }
}

/// A SHA-256 or a signature, in hexadecimal.
pub fn parse_hash(text: &[u8]) -> Option<[u8; 32]> {
    let mut hash = [0; 32];
    hex::decode_to_slice(text, &mut hash).ok().map(|()| hash)
}
