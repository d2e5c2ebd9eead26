//! A good document of each kind.

use crate::request::{Request, base64, post};

pub const POLICY: &str = r#"{"Version": "2012-10-17", "Statement": {"Effect": "Allow", "Principal": {"AWS": "bob"},
    "Action": "s3:GetObject", "Resource": "arn:aws:s3:::box/shared/*",
    "Condition": {"StringLike": {"s3:ExistingObjectTag/for": "${aws:username}"}}}}"#;

pub const ACL: &str = "<AccessControlPolicy><Owner><ID>alice</ID></Owner><AccessControlList><Grant>\
    <Grantee><ID>bob</ID></Grantee><Permission>READ_ACP</Permission></Grant></AccessControlList></AccessControlPolicy>";

pub const CORS: &str = "<CORSConfiguration><CORSRule><AllowedOrigin>https://*.test</AllowedOrigin>\
    <AllowedMethod>GET</AllowedMethod><AllowedHeader>X-Amz-*</AllowedHeader><ExposeHeader>ETag</ExposeHeader>\
    <MaxAgeSeconds>60</MaxAgeSeconds></CORSRule></CORSConfiguration>";

pub const LIFECYCLE: &str = "<LifecycleConfiguration><Rule><ID>old logs</ID><Status>Enabled</Status>\
    <Filter><And><Prefix>logs/</Prefix><ObjectSizeGreaterThan>2</ObjectSizeGreaterThan></And></Filter>\
    <Expiration><Days>3</Days></Expiration><NoncurrentVersionExpiration><NoncurrentDays>1</NoncurrentDays>\
    </NoncurrentVersionExpiration></Rule></LifecycleConfiguration>";

pub const WEBSITE: &str = "<WebsiteConfiguration><IndexDocument><Suffix>index.html</Suffix></IndexDocument>\
    <ErrorDocument><Key>lost.html</Key></ErrorDocument><RoutingRules><RoutingRule><Condition>\
    <KeyPrefixEquals>old/</KeyPrefixEquals></Condition><Redirect><ReplaceKeyPrefixWith>#!/new/</ReplaceKeyPrefixWith>\
    </Redirect></RoutingRule></RoutingRules></WebsiteConfiguration>";

pub const TAGGING: &str =
    "<Tagging><TagSet><Tag><Key>a &amp; b</Key><Value>&lt;c&gt;</Value></Tag></TagSet></Tagging>";

pub const VERSIONING: &str =
    "<VersioningConfiguration><Status>Enabled</Status></VersioningConfiguration>";

pub const OBJECT_LOCK: &str = "<ObjectLockConfiguration><ObjectLockEnabled>Enabled</ObjectLockEnabled><Rule>\
    <DefaultRetention><Mode>GOVERNANCE</Mode><Years>1</Years></DefaultRetention></Rule></ObjectLockConfiguration>";

pub const ENCRYPTION: &str = "<ServerSideEncryptionConfiguration><Rule><ApplyServerSideEncryptionByDefault>\
    <SSEAlgorithm>AES256</SSEAlgorithm></ApplyServerSideEncryptionByDefault><BucketKeyEnabled>false</BucketKeyEnabled>\
    </Rule></ServerSideEncryptionConfiguration>";

pub const BLOCK: &str = "<PublicAccessBlockConfiguration><BlockPublicAcls>true</BlockPublicAcls>\
    <IgnorePublicAcls>false</IgnorePublicAcls><BlockPublicPolicy>true</BlockPublicPolicy>\
    <RestrictPublicBuckets>false</RestrictPublicBuckets></PublicAccessBlockConfiguration>";

pub const OWNERSHIP: &str = "<OwnershipControls><Rule><ObjectOwnership>BucketOwnerPreferred</ObjectOwnership></Rule></OwnershipControls>";

/// Each with its parameter, in an order in which they can be set. They read back as they are.
pub const SETTINGS: [(&str, &str); 9] = [
    ("cors", CORS),
    ("encryption", ENCRYPTION),
    ("lifecycle", LIFECYCLE),
    ("ownershipControls", OWNERSHIP),
    ("publicAccessBlock", BLOCK),
    ("tagging", TAGGING),
    ("website", WEBSITE),
    ("versioning", VERSIONING),
    ("object-lock", OBJECT_LOCK),
];

pub fn policy(effect: &str, actions: &str, condition: &str) -> String {
    format!(
        r#"{{"Statement": {{"Effect": "{effect}", "Principal": "*", "Action": [{actions}],
            "Resource": ["arn:aws:s3:::box", "arn:aws:s3:::box/*"], "Condition": {{{condition}}}}}}}"#
    )
}

/// The fields that sign a form for Alice, by version 2, under these conditions.
pub fn signing_fields(conditions: &str) -> Vec<(&'static str, String)> {
    let policy = format!(
        r#"{{"expiration": "2013-05-25T00:00:00Z", "conditions": [{{"bucket": "box"}}, {conditions}]}}"#
    );
    let (policy, (key, secret)) = (base64(policy.as_bytes()), crate::request::ALICE);
    vec![
        ("AWSAccessKeyId", key.into()),
        ("Signature", sign_v2(secret, &policy)),
        ("Policy", policy),
    ]
}

pub fn sign_v2(secret: &str, text: &str) -> String {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, secret.as_bytes());
    base64(ring::hmac::sign(&key, text.as_bytes()).as_ref())
}

pub fn form(fields: &[(&str, String)], file: &[u8]) -> Request {
    let part = |name: &str| format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"");
    let fields: String =
        fields.iter().map(|(name, value)| format!("{}\r\n\r\n{value}\r\n", part(name))).collect();
    let head = format!("{fields}{}; filename=\"C:\\pics\\a; b.txt\"\r\n\r\n", part("file"));
    let tail = format!("\r\n{}\r\n\r\nGo\r\n--edge--\r\n", part("submit"));
    post("/box")
        .header("content-type", "multipart/form-data; boundary=edge")
        .body([head.as_bytes(), file, tail.as_bytes()].concat())
}
