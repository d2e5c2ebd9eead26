//! Storing a request's body, as an object or as a part.

use http::header::{CONTENT_LENGTH, ETAG, TRANSFER_ENCODING};
use shoal_buckets::Secrecy;
use shoal_buckets::limits::INLINE_BYTES_MAX;

use super::describe::{STORAGE_CLASS, put_fate};
use crate::call::Visit;
use crate::error::{Code, Result};
use crate::limits::PIECE_BYTES_MAX;
use crate::payload::{Bound, Expected, Payload};
use crate::response::{self, Response, printable};
use crate::{checksum, conditions, encryption};

const PIECE: Bound = Bound(PIECE_BYTES_MAX, Code::EntityTooLarge);

impl Visit<'_> {
    pub(super) async fn put_object(&self, payload: &mut Payload<'_>) -> Result<Response> {
        let length = self.declared_length(payload)?;
        self.store(payload, length).await
    }

    pub async fn store(&self, payload: &mut Payload<'_>, length: Option<u64>) -> Result<Response> {
        let (metadata, storage) = self.permit_creation(self.content()?).await?;
        let (expected, condition) =
            (Expected::new(self.headers)?, conditions::of_write(self.headers)?);
        if metadata.lock != Default::default() && self.profile.configuration().lock.is_none() {
            return Err(shoal_buckets::Error::NoObjectLock.into());
        }
        let memory = &self.gateway.memory;
        let _room = memory.room(1, length).await?;
        let mut writer = self.bucket.writer(self.key(), &storage, length).await?;
        // So small an object confirms the bucket only as it commits, and may have to start over.
        let digests = if length.is_some_and(|length| length <= INLINE_BYTES_MAX as u64) {
            let (data, digests) = payload.whole(memory, PIECE, &expected).await?;
            writer.write(data).await?;
            digests
        } else {
            let write = async |data| Ok(writer.write(data).await?);
            payload.pour(PIECE, &expected, expected.algorithm_or_default(), write).await?
        };
        let key = if let Secrecy::Customer(key) = &storage.secrecy { Some(key) } else { None };
        let (encrypted, tags) = (writer.encryption(), metadata.tags.clone());
        let info = writer
            .commit(encryption::veil(digests, key, expected.algorithm), metadata, &condition)
            .await?;

        let mut response = response::ok();
        let headers = response.headers_mut();
        headers.insert(ETAG, response::etag(&info.digests.etag));
        if let Some(checksum) = &info.digests.checksum {
            checksum::put_header(headers, checksum, 0);
            checksum::put_kind_header(headers, checksum.kind);
        }
        if !info.class.is_empty() {
            headers.insert(STORAGE_CLASS, printable(&info.class));
        }
        self.put_encryption(headers, encrypted);
        put_fate(headers, self.bucket, self.key(), &info, &tags);
        Ok(response)
    }

    pub(super) async fn upload_part(&self, payload: &mut Payload<'_>) -> Result<Response> {
        let (length, expected) = (self.declared_length(payload)?, Expected::new(self.headers)?);
        let (number, open) = (self.required_part_number()?, self.open_upload().await?);
        let chosen = match (open.upload.checksum, expected.algorithm) {
            (Some((ours, _)), Some(theirs)) if ours != theirs => {
                let (ours, theirs) = (checksum::name(ours), checksum::name(theirs));
                let why = format!("the upload's checksum is {ours}, but this part's is {theirs}");
                return Err(Code::InvalidRequest.because(why));
            }
            (ours, theirs) => ours.map(|(algorithm, _)| algorithm).or(theirs),
        };
        let key = self.customer_key(encryption::OWN)?;
        let _room = self.gateway.memory.room(1, length).await?;
        let mut writer = open.part_writer(number, key.as_ref(), length).await?;
        let write = async |data| Ok(writer.write(data).await?);
        let digests =
            payload.pour(PIECE, &expected, chosen.unwrap_or(checksum::DEFAULT), write).await?;
        let digests = writer.commit(encryption::veil(digests, key.as_ref(), chosen)).await?.digests;

        let mut response = response::ok();
        response.headers_mut().insert(ETAG, response::etag(&digests.etag));
        if let Some(checksum) = chosen.and(digests.checksum) {
            checksum::put_header(response.headers_mut(), &checksum, 0);
        }
        self.put_encryption(response.headers_mut(), open.upload.encryption);
        Ok(response)
    }

    /// With neither header HTTP sees an empty body, and a client's slip would empty the object.
    fn declared_length(&self, payload: &Payload<'_>) -> Result<Option<u64>> {
        if ![CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|it| self.headers.contains_key(it)) {
            return Err(Code::MissingContentLength.because("a PUT needs a Content-Length"));
        }
        payload.length(PIECE)
    }
}
