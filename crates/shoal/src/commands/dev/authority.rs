//! The certificate with which `dev` serves HTTPS, and the authority that clients are told to trust.
//!
//! The authority's key signs once and is never stored, so to trust it is to trust these names only.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use shoal_io::Volume;

pub const AUTHORITY: &str = "ca.pem";
/// The certificate and its key.
pub const SERVER: &str = "https.pem";
/// OpenSSL takes a wildcard only before two labels or more, so `localhost` alone would not do.
pub const S3_DOMAINS: [&str; 2] = ["s3.localhost", "localhost"];
const NAMES: [&str; 6] =
    ["127.0.0.1", "localhost", "*.localhost", "s3.localhost", "*.s3.localhost", "*.web.localhost"];

/// Makes both files, unless both are there.
pub async fn establish(folder: &Volume) -> Result<()> {
    if folder.read(AUTHORITY).await?.is_some() {
        if folder.read(SERVER).await?.is_some() {
            return Ok(());
        }
        // A crash must not leave it beside a certificate that it has not signed.
        folder.remove(AUTHORITY).await?;
    }
    let (authority_key, key) = (KeyPair::generate()?, KeyPair::generate()?);
    let mark = hex::encode(&authority_key.public_key_raw()[1..5]);
    let mut authority = named(CertificateParams::default(), &format!("shoal dev {mark}"));
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, authority_key)?;

    let mut server = named(CertificateParams::new(NAMES.map(String::from))?, "localhost");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    server.use_authority_key_identifier_extension = true;
    let server = server.signed_by(&key, &authority)?;
    folder.replace(SERVER, server.pem() + &key.serialize_pem()).await?;
    Ok(folder.replace(AUTHORITY, authority.pem()).await?)
}

fn named(mut params: CertificateParams, name: &str) -> CertificateParams {
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}
