//! The operations on buckets and objects, as methods of a request that has been authenticated and routed.

mod attributes;
mod bucket;
mod complete;
mod copy;
mod delete;
mod describe;
mod facets;
mod get;
mod list;
mod patience;
mod put;
mod upload;

use futures_util::FutureExt;

use crate::call::{Call, Visit};
use crate::error::Result;
use crate::payload::Payload;
use crate::request::Operation::{self, *};
use crate::response::Response;

impl Call<'_> {
    pub async fn perform(
        &self,
        operation: Operation,
        payload: &mut Payload<'_>,
    ) -> Result<Response> {
        let takes_body = matches!(
            operation,
            CreateBucket
                | PutSetting(_)
                | DeleteObjects
                | PutFacet(_)
                | PutObject
                | UploadPart
                | CompleteMultipartUpload
        );
        if !takes_body {
            payload.expect_nothing().await?;
        }
        match operation {
            ListBuckets => Box::pin(self.list_buckets()).await,
            CreateBucket => Box::pin(self.create_bucket(payload)).await,
            _ => self.visit(async |visit| visit.perform(operation, payload).await).await,
        }
    }
}

impl Visit<'_> {
    async fn perform(&self, operation: Operation, payload: &mut Payload<'_>) -> Result<Response> {
        // Boxed, so that a small request does not carry the state of the largest.
        match operation {
            ListBuckets | CreateBucket => unreachable!("they visit no bucket"),
            HeadBucket => return self.head_bucket(),
            GetBucketLocation => return self.get_bucket_location(),
            GetBucketPolicyStatus => return self.get_policy_status(),
            DeleteBucket => self.delete_bucket().boxed_local(),
            GetSetting(setting) => self.get_setting(setting).boxed_local(),
            PutSetting(setting) => self.put_setting(setting, payload).boxed_local(),
            DeleteSetting(setting) => self.delete_setting(setting).boxed_local(),
            ListObjects => self.list_objects().boxed_local(),
            ListObjectsV2 => self.list_objects_v2().boxed_local(),
            ListObjectVersions => self.list_versions().boxed_local(),
            DeleteObjects => self.delete_objects(payload).boxed_local(),
            GetFacet(facet) => self.get_facet(facet).boxed_local(),
            PutFacet(facet) => self.put_facet(facet, payload).boxed_local(),
            DeleteObjectTagging => self.delete_tagging().boxed_local(),
            GetObject => self.get_object().boxed_local(),
            HeadObject => self.head_object().boxed_local(),
            GetObjectAttributes => self.get_attributes().boxed_local(),
            PutObject => self.put_object(payload).boxed_local(),
            CopyObject => self.copy_object().boxed_local(),
            DeleteObject => self.delete_object().boxed_local(),
            CreateMultipartUpload => self.create_upload().boxed_local(),
            UploadPart => self.upload_part(payload).boxed_local(),
            UploadPartCopy => self.upload_part_copy().boxed_local(),
            CompleteMultipartUpload => self.complete_upload(payload).boxed_local(),
            AbortMultipartUpload => self.abort_upload().boxed_local(),
            ListParts => self.list_parts().boxed_local(),
            ListMultipartUploads => self.list_uploads().boxed_local(),
        }
        .await
    }
}
