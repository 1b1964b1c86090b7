//! An `s3://` store, through object_store, which signs and sends requests. The retries are ours, and
//! answers and credentials are checked before it sees them.
//!
//! Nothing is ever listed but the uploads and versions of one key that the metadata has given up.

mod bucket;
mod credentials;
mod http;
mod signing;
#[cfg(test)]
mod tests;
mod variables;
mod xml;

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3ConfigKey as Key, AwsAuthorizer};
use object_store::client::HttpClient;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, Url};
use tailrace_config::S3Config;

use self::bucket::Bucket;
use self::credentials::credentials;
use self::http::{BucketService, Connector, explain, no_retries};
use self::signing::Yielding;
use self::variables::Variables;
use self::xml::Listing;
use super::backend::{Backend, Body, Part, Remains, shorten};
use super::error::{Failure, StoreError};

/// S3's own limit.
const MAX_KEY_BYTES: usize = 1024;

/// It goes in the metadata, and in each part's URL.
const MAX_UPLOAD_ID_BYTES: usize = 4096;

/// What a signature wants escaped in a key, which is more than a URL does.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

pub struct S3 {
    store: AmazonS3,
    bucket: Bucket,
    prefix: String,
    is_versioned: Arc<AtomicBool>,
    takes_long_names: OnceLock<bool>,
    /// These three are for the requests that object_store lacks.
    http: HttpClient,
    is_signed: bool,
    requester_pays: bool,
}

impl S3 {
    /// It reads the `AWS_*` variables and the system's certificates, and sends nothing.
    pub fn new(config: &S3Config) -> Result<S3, StoreError> {
        S3::over(http::network()?, config, &Variables::read(std::env::vars_os())?)
    }

    fn over(
        network: HttpClient,
        config: &S3Config,
        variables: &Variables,
    ) -> Result<S3, StoreError> {
        let bucket = Bucket::locate(config, variables)?;
        let credentials = credentials(config, variables, &bucket.region, network.clone())?;
        let is_versioned = Arc::new(AtomicBool::new(false));
        let http = HttpClient::new(BucketService { network, is_versioned: is_versioned.clone() });
        let store = variables.build(|builder| {
            builder
                .with_bucket_name(&config.bucket)
                .with_region(&bucket.region)
                .with_credentials(credentials.clone())
                // To object_store, this means that the endpoint is the bucket's.
                .with_virtual_hosted_style_request(true)
                .with_config(Key::S3Endpoint, bucket.url.as_str().trim_end_matches('/'))
                .with_disable_bulk_delete(true)
                .with_crypto_provider(Arc::new(Yielding))
                .with_retry(no_retries())
                .with_http_connector(Connector(http.clone()))
        })?;
        Ok(S3 {
            store,
            bucket,
            prefix: config.prefix.clone(),
            is_versioned,
            takes_long_names: OnceLock::new(),
            http,
            is_signed: !variables.is_on(Key::SkipSignature),
            requester_pays: variables.is_on(Key::RequestPayer),
        })
    }

    /// A store that keeps objects as files, as MinIO does, gets a long key shortened.
    async fn path(&self, key: &str) -> Result<Path, StoreError> {
        let (whole, short) = (self.prefixed(key)?, shorten(key));
        let fits = short == key || self.takes_long_name(&whole).await?;
        if fits { Ok(whole) } else { self.prefixed(&short) }
    }

    async fn takes_long_name(&self, path: &Path) -> Result<bool, StoreError> {
        if let Some(&known) = self.takes_long_names.get() {
            return Ok(known);
        }
        let read = self.store.get_opts(path, GetOptions::new().with_range(Some(0..1))).await;
        let takes = match read.map_err(StoreError::from) {
            Ok(_) => true,
            Err(error) => match error.kind {
                Failure::Missing => true,
                Failure::BadKey => false,
                // Amazon's answer for a missing key, but any store's for bad credentials.
                Failure::Denied => return Ok(true),
                _ => return Err(error),
            },
        };
        Ok(*self.takes_long_names.get_or_init(|| takes))
    }

    fn prefixed(&self, key: &str) -> Result<Path, StoreError> {
        let path = Path::parse(format!("{}/{key}", self.prefix)).map_err(|it| explain(&it))?;
        if path.as_ref().len() > MAX_KEY_BYTES {
            let why = format!("with the store's prefix, a key is over {MAX_KEY_BYTES} bytes");
            return Err(StoreError::other(why));
        }
        Ok(path)
    }

    /// Returns the answer's body.
    async fn send(&self, method: Method, url: Url) -> Result<String, StoreError> {
        let mut request = http::request(method, &url)?;
        if self.is_signed {
            let keys = self.store.credentials().get_credential().await?;
            AwsAuthorizer::new(&keys, "s3", &self.bucket.region)
                .with_request_payer(self.requester_pays)
                .try_authorize(&mut request, None)
                .map_err(|it| explain(&it))?;
        }
        http::text(self.http.execute(request).await.map_err(|it| explain(&it))?.into_body()).await
    }

    /// Lists the `uploads` or the `versions` of one key. A store that lacks the request has none.
    async fn list(&self, what: &str, path: &Path) -> Result<Listing, StoreError> {
        let mut url = self.bucket.url.clone();
        let prefix = utf8_percent_encode(path.as_ref(), ESCAPED);
        url.set_query(Some(&format!("prefix={prefix}&{what}=")));
        let body = self.send(Method::GET, url).await;
        unless(Failure::Unsupported, body.and_then(|body| Listing::read(&body, path)))
    }

    /// A denial is no proof: it is Amazon's answer for a missing key, but also for bad credentials.
    async fn is_missing(&self, path: &Path) -> bool {
        self.store.head(path).await.is_err_and(|it| explain(&it).kind == Failure::Missing)
    }

    /// Deletes what a versioned bucket keeps of a deleted object. The markers go last, or the object
    /// would come back.
    async fn delete_versions(&self, path: &Path) -> Result<(), StoreError> {
        let listing = needs("s3:ListBucketVersions", self.list("versions", path).await)?;
        for version in &listing.versions {
            needs("s3:DeleteObjectVersion", self.delete_version(path, &version.id).await)?;
        }
        for marker in &listing.markers {
            // It holds no records, so one that must stay is left.
            unless(Failure::Denied, self.delete_version(path, &marker.id).await)?;
        }
        match listing.is_truncated {
            true => Err(StoreError::new(Failure::Busy, "the object has more versions")),
            false => Ok(()),
        }
    }

    async fn delete_version(&self, path: &Path, id: &str) -> Result<(), StoreError> {
        let mut url = self.bucket.url.clone();
        let key = utf8_percent_encode(path.as_ref(), ESCAPED);
        url.set_path(&format!("{}/{key}", url.path().trim_end_matches('/')));
        url.query_pairs_mut().append_pair("versionId", id);
        unless(Failure::Missing, self.send(Method::DELETE, url).await.map(drop))
    }
}

/// Takes one kind of failure for an empty answer.
fn unless<T: Default>(kind: Failure, result: Result<T, StoreError>) -> Result<T, StoreError> {
    result.or_else(|error| if error.kind == kind { Ok(T::default()) } else { Err(error) })
}

fn needs<T>(permission: &str, result: Result<T, StoreError>) -> Result<T, StoreError> {
    result.map_err(|error| match error.kind {
        Failure::Denied => StoreError::new(
            Failure::Denied,
            format!(
                "{error}; in a versioned bucket that needs {permission}, and no lock on the object"
            ),
        ),
        _ => error,
    })
}

fn upload_id(id: &str) -> Result<String, StoreError> {
    match id.len() <= MAX_UPLOAD_ID_BYTES {
        true => Ok(id.to_owned()),
        false => Err(StoreError::other("the store gives an upload an id that is too long")),
    }
}

#[async_trait]
impl Backend for S3 {
    fn can_hedge(&self) -> bool {
        true
    }

    async fn open(&self, key: &str, _is_first: bool) -> Result<String, StoreError> {
        upload_id(&self.store.create_multipart(&self.path(key).await?).await?)
    }

    async fn put(&self, key: &str, upload: &str, part: Part) -> Result<String, StoreError> {
        let (path, upload) = (self.path(key).await?, upload.to_owned());
        let payload = part.pieces.into_iter().collect();
        Ok(self.store.put_part(&path, &upload, part.number, payload).await?.content_id)
    }

    async fn complete(&self, key: &str, upload: &str, tags: Vec<String>) -> Result<(), StoreError> {
        let parts = tags.into_iter().map(|content_id| PartId { content_id }).collect();
        let path = self.path(key).await?;
        self.store.complete_multipart(&path, &upload.to_owned(), parts).await?;
        Ok(())
    }

    async fn abort(&self, key: &str, upload: Option<&str>) -> Result<(), StoreError> {
        let path = self.path(key).await?;
        let uploads = match upload {
            Some(id) => vec![id.to_owned()],
            None => {
                // One that was never committed has no parts, so it is left if it may not be listed.
                let listing = unless(Failure::Denied, self.list("uploads", &path).await)?;
                listing.uploads.into_iter().map(|upload| upload.id).collect()
            }
        };
        for id in uploads {
            let aborted = self.store.abort_multipart(&path, &upload_id(&id)?).await;
            unless(Failure::Missing, aborted.map_err(StoreError::from))?;
        }
        Ok(())
    }

    async fn delete(&self, key: &str) -> Result<Remains, StoreError> {
        let path = self.path(key).await?;
        // The marker lets a lifecycle rule free a version that we may not. One is enough, however
        // often this is tried.
        if !self.is_versioned.load(Relaxed) || !self.is_missing(&path).await {
            let deleted = self.store.delete(&path).await;
            unless(Failure::Missing, deleted.map_err(StoreError::from))?;
        }
        if !self.is_versioned.load(Relaxed) {
            return Ok(Remains::Nothing);
        }
        match self.delete_versions(&path).await {
            Err(why) if why.kind == Failure::Denied => Ok(Remains::Versions(why)),
            deleted => deleted.map(|()| Remains::Nothing),
        }
    }

    async fn get(&self, key: &str, range: Range<u64>) -> Result<Body, StoreError> {
        let options = GetOptions::new().with_range(Some(range));
        let got = self.store.get_opts(&self.path(key).await?, options).await?;
        Ok(got.into_stream().map_err(StoreError::from).boxed())
    }
}
