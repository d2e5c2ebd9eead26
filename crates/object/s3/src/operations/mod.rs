//! The operations, as methods of a request that has been authenticated and routed.

mod acl;
mod bucket;
mod complete;
mod copy;
mod delete;
mod get;
mod list;
mod put;
mod upload;

use std::rc::Rc;

use futures_util::FutureExt;
use http::HeaderMap;
use shoal_buckets::{Bucket, User};

use crate::error::{Code, Result};
use crate::gateway::{Gateway, Room};
use crate::limits::XML_BYTES_MAX;
use crate::payload::{Bound, Expected, Payload};
use crate::request::{Operation, Target};
use crate::response::Response;
use crate::xml::Document;

pub struct Call<'a> {
    pub gateway: &'a Rc<Gateway>,
    pub user: &'a User,
    pub signed_region: &'a str,
    pub id: &'a str,
    /// The path as it was sent.
    pub resource: &'a str,
    pub target: &'a Target<'a>,
    pub headers: &'a HeaderMap,
}

impl Call<'_> {
    pub async fn perform(&self, operation: Operation, payload: Payload<'_>) -> Result<Response> {
        use Operation::*;
        // Boxed, so that a small request does not carry the state of the largest.
        match operation {
            ListBuckets => bodiless(payload, self.list_buckets()).boxed_local(),
            CreateBucket => self.create_bucket(payload).boxed_local(),
            DeleteBucket => bodiless(payload, self.delete_bucket()).boxed_local(),
            HeadBucket => bodiless(payload, self.head_bucket()).boxed_local(),
            GetBucketLocation => bodiless(payload, self.get_bucket_location()).boxed_local(),
            ListObjects => bodiless(payload, self.list_objects()).boxed_local(),
            ListObjectsV2 => bodiless(payload, self.list_objects_v2()).boxed_local(),
            DeleteObjects => self.delete_objects(payload).boxed_local(),
            GetAcl => bodiless(payload, self.get_acl()).boxed_local(),
            PutAcl => self.put_acl(payload).boxed_local(),
            GetObject => bodiless(payload, self.get_object()).boxed_local(),
            HeadObject => bodiless(payload, self.head_object()).boxed_local(),
            PutObject => self.put_object(payload).boxed_local(),
            CopyObject => bodiless(payload, self.copy_object()).boxed_local(),
            DeleteObject => bodiless(payload, self.delete_object()).boxed_local(),
            CreateMultipartUpload => bodiless(payload, self.create_upload()).boxed_local(),
            UploadPart => self.upload_part(payload).boxed_local(),
            UploadPartCopy => bodiless(payload, self.upload_part_copy()).boxed_local(),
            CompleteMultipartUpload => self.complete_upload(payload).boxed_local(),
            AbortMultipartUpload => bodiless(payload, self.abort_upload()).boxed_local(),
            ListParts => bodiless(payload, self.list_parts()).boxed_local(),
            ListMultipartUploads => bodiless(payload, self.list_uploads()).boxed_local(),
        }
        .await
    }

    /// Every way into a bucket's objects leads through here.
    async fn open(&self, bucket: &str) -> Result<Bucket> {
        Ok(self.gateway.buckets.bucket(bucket, &self.user.id).await?)
    }

    async fn bucket(&self) -> Result<Bucket> {
        self.open(self.target.bucket()).await
    }

    /// For an operation that does not touch the bucket's table, and so cannot trust a cached handle.
    async fn confirm_bucket(&self) -> Result<()> {
        if self.gateway.buckets.bucket_info(self.target.bucket()).await?.owner != self.user.id {
            return Err(shoal_buckets::Error::NotOwner.into());
        }
        Ok(())
    }

    fn key(&self) -> &[u8] {
        self.target.key().as_bytes()
    }

    /// A whole, checked body that is meant to be XML, and the room that it takes.
    async fn gather(&self, payload: Payload<'_>, expected: &Expected) -> Result<(Vec<u8>, Room)> {
        let bound = Bound(XML_BYTES_MAX, Code::MaxMessageLengthExceeded);
        let room = self.gateway.room(2, payload.length(bound)?).await?;
        let mut body = Vec::new();
        let keep = async |data: bytes::Bytes| {
            body.extend_from_slice(&data);
            Ok(())
        };
        payload.pour(bound, expected, expected.algorithm_or_default(), keep).await?;
        Ok((body, room))
    }

    /// The caller, who owns all that it can see.
    fn identify(&self, document: &mut Document) {
        document.text("ID", &self.user.id).text("DisplayName", &self.user.display_name);
    }
}

async fn bodiless(
    payload: Payload<'_>,
    operation: impl Future<Output = Result<Response>>,
) -> Result<Response> {
    payload.expect_nothing().await?;
    operation.await
}
