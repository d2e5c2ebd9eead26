//! Storing a request's body, as an object or as a part.

use http::StatusCode;
use http::header::{CONTENT_LENGTH, ETAG, TRANSFER_ENCODING};

use super::Call;
use crate::error::{Code, Result};
use crate::limits::PIECE_BYTES_MAX;
use crate::payload::{Bound, Expected, Payload};
use crate::response::{self, Response};
use crate::{checksum, conditions, metadata};

const PIECE: Bound = Bound(PIECE_BYTES_MAX, Code::EntityTooLarge);

impl Call<'_> {
    pub(super) async fn put_object(&self, payload: Payload<'_>) -> Result<Response> {
        let (length, expected) = (self.declared_length(&payload)?, Expected::new(self.headers)?);
        let metadata = metadata::from_headers(self.headers)?;
        let condition = conditions::of_write(self.headers)?;
        let bucket = self.bucket().await?;
        let _room = self.gateway.room(1, length).await?;
        let mut writer = bucket.writer(self.key(), length)?;
        let write = async |data| Ok(writer.write(data).await?);
        let digests =
            payload.pour(PIECE, &expected, expected.algorithm_or_default(), write).await?;
        let digests = writer.commit(digests, metadata, &condition).await?.digests;

        let mut response = response::empty(StatusCode::OK);
        response.headers_mut().insert(ETAG, response::etag(&digests.etag));
        if let Some(checksum) = &digests.checksum {
            checksum::put_header(response.headers_mut(), checksum, 0);
            checksum::put_kind_header(response.headers_mut(), checksum.kind);
        }
        Ok(response)
    }

    pub(super) async fn upload_part(&self, payload: Payload<'_>) -> Result<Response> {
        let (length, expected) = (self.declared_length(&payload)?, Expected::new(self.headers)?);
        let (number, bucket) = (self.required_part_number()?, self.bucket().await?);
        let _room = self.gateway.room(1, length).await?;
        let (upload, mut writer) =
            bucket.part_writer(self.key(), self.upload_id(), number, length).await?;
        let chosen = match (upload.checksum, expected.algorithm) {
            (Some((ours, _)), Some(theirs)) if ours != theirs => {
                let (ours, theirs) = (checksum::name(ours), checksum::name(theirs));
                let why = format!("the upload's checksum is {ours}, but this part's is {theirs}");
                return Err(Code::InvalidRequest.because(why));
            }
            (ours, theirs) => ours.map(|(algorithm, _)| algorithm).or(theirs),
        };
        let write = async |data| Ok(writer.write(data).await?);
        let algorithm = chosen.unwrap_or(checksum::DEFAULT);
        let digests = payload.pour(PIECE, &expected, algorithm, write).await?;
        let digests = writer.commit(digests).await?.digests;

        let mut response = response::empty(StatusCode::OK);
        response.headers_mut().insert(ETAG, response::etag(&digests.etag));
        if let Some(checksum) = chosen.and(digests.checksum) {
            checksum::put_header(response.headers_mut(), &checksum, 0);
        }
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
