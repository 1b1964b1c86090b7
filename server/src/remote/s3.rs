//! An `s3://` store, through object_store.

use std::error::Error;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsAuthorizer};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use reqwest::Url;
use rustls::{ClientConfig, RootCertStore};
use tailrace_engine::internal::Flaw;

use super::backend::{Answer, Backend, Body, Part};
use super::error::StoreError;
use super::signing::Yielding;

use crate::config::S3Config;
use crate::tls::server_config::provider;

/// Of one request, within its time. After that the caller pauses for longer.
const MAX_RETRIES: usize = 3;

/// The most of an answer that is not understood which goes in a log line.
const MAX_REASON_CHARS: usize = 300;

pub struct S3 {
    store: AmazonS3,
    /// It never retries, since a second try could open an upload whose id nobody learns.
    opener: AmazonS3,
    prefix: String,
    /// For the one request that object_store lacks.
    http: HttpClient,
    bucket_url: Url,
    region: String,
}

/// object_store's own would need a process-wide rustls provider, which is the embedder's to set.
#[derive(Debug)]
struct Connector(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

impl S3 {
    /// It reads the `AWS_*` variables and the system's certificates, and sends nothing.
    pub fn new(config: &S3Config, timeout: Duration) -> Result<S3, StoreError> {
        let mut builder = AmazonS3Builder::from_env().with_bucket_name(&config.bucket);
        if let Some((id, secret)) = &config.keys {
            builder = builder.with_access_key_id(id).with_secret_access_key(&secret.0);
        }
        let get = |key| builder.get_config_value(&key);
        let has = |keys: &[Key]| keys.iter().all(|key| get(*key).is_some());
        if !(config.asks_instance
            || has(&[Key::AccessKeyId])
            || has(&[Key::WebIdentityTokenFile, Key::RoleArn])
            || has(&[Key::ContainerCredentialsRelativeUri])
            || has(&[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile]))
        {
            return Err(StoreError(
                "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
                 tailrace.remote.instance.credentials=true"
                    .into(),
            ));
        }
        if get(Key::StsEndpoint).is_some_and(|it| !it.starts_with("https://")) {
            return Err(StoreError(
                "the STS endpoint must be https, or the token would go in clear".into(),
            ));
        }
        let region = config.region.clone().or(get(Key::Region)).unwrap_or("us-east-1".into());
        let endpoint = config.endpoint.clone().or(get(Key::S3Endpoint)).or(get(Key::Endpoint));
        let bucket_url = bucket_url(config, endpoint, &region)?;
        let client = reqwest::Client::builder()
            .tls_backend_preconfigured(trust()?)
            .redirect(reqwest::redirect::Policy::none())
            .http1_only()
            .user_agent(concat!("tailrace/", env!("CARGO_PKG_VERSION")));
        let http = HttpClient::new(client.build().map_err(|it| explain(&it))?);
        let store = builder
            .with_region(&region)
            // To object_store, this means that the endpoint is the bucket's.
            .with_virtual_hosted_style_request(true)
            .with_config(Key::S3Endpoint, bucket_url.as_str().trim_end_matches('/'))
            .with_disable_bulk_delete(true)
            .with_crypto_provider(Arc::new(Yielding))
            .with_retry(RetryConfig {
                max_retries: MAX_RETRIES,
                retry_timeout: timeout,
                ..Default::default()
            })
            .with_http_connector(Connector(http.clone()));
        let (opener, store) = (store.clone(), store.build().map_err(|it| explain(&it))?);
        let opener = opener
            .with_credentials(store.credentials().clone())
            .with_retry(RetryConfig { max_retries: 0, ..Default::default() });
        let opener = opener.build().map_err(|it| explain(&it))?;
        Ok(S3 { store, opener, prefix: config.prefix.clone(), http, bucket_url, region })
    }

    fn path(&self, key: &str) -> Result<Path, StoreError> {
        Path::parse(format!("{}/{key}", self.prefix)).map_err(|it| explain(&it))
    }

    /// The ids of the uploads to `path`. One that was never committed has no parts, so if the
    /// credentials may not list it, it is left.
    async fn uploads(&self, path: &Path) -> Result<Vec<String>, Box<dyn Error + Send + Sync>> {
        let mut url = self.bucket_url.clone();
        url.query_pairs_mut().append_pair("prefix", path.as_ref()).append_pair("uploads", "");
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.as_str().parse()?;
        let credential = self.store.credentials().get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(&mut request, None)?;
        let response = self.http.execute(request).await?;
        match response.status().as_u16() {
            200 => {}
            403 | 501 => return Ok(Vec::new()),
            _ => return Err(format!("the store answers {}", response.status()).into()),
        }
        let body = response.into_body().bytes().await?;
        Ok(elements(&String::from_utf8_lossy(&body), "UploadId").map(str::to_owned).collect())
    }
}

/// The system's authorities, which `SSL_CERT_FILE` replaces.
fn trust() -> Result<ClientConfig, StoreError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);

    let builder = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions();
    Ok(builder.map_err(|it| explain(&it))?.with_root_certificates(roots).with_no_client_auth())
}

/// The bucket goes in the path at a custom endpoint, and in the host's name at Amazon's.
fn bucket_url(
    config: &S3Config,
    endpoint: Option<String>,
    region: &str,
) -> Result<Url, StoreError> {
    let bucket = &config.bucket;
    // A name with a dot would not match the certificate.
    let is_path_style = config.is_path_style.unwrap_or(endpoint.is_some() || bucket.contains('.'));
    let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
    let url = match is_path_style {
        true => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
        false => endpoint.replacen("://", &format!("://{bucket}."), 1),
    };
    Url::parse(&url).map_err(|error| StoreError(format!("the endpoint is not usable: {error}")))
}

/// The text of each element with this name.
fn elements<'a>(xml: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    xml.split('<').filter_map(move |it| it.strip_prefix(name)?.strip_prefix('>'))
}

/// object_store's own message has the URL, the time taken and the whole body.
fn explain(error: &(dyn Error + 'static)) -> StoreError {
    let root = std::iter::successors(Some(error), |it| (*it).source()).last().unwrap_or(error);
    let text = root.to_string();
    let reason = match text.split_once("status code: ") {
        Some((_, status)) if status.starts_with("416") => return Flaw::Truncated.into(),
        Some((_, rest)) => {
            let status = rest.split(':').next().unwrap_or(rest);
            let code = elements(rest, "Code").next().map(|it| format!(" ({it})"));
            format!("the store answers {status}{}", code.unwrap_or_default())
        }
        None => text,
    };
    StoreError(reason.chars().filter(|it| !it.is_control()).take(MAX_REASON_CHARS).collect())
}

/// A missing bucket is a 404 too, but says nothing of whether the object is gone.
fn gone(result: object_store::Result<()>) -> Result<(), StoreError> {
    match result.map_err(|error| (explain(&error), error)) {
        Err((why, object_store::Error::NotFound { .. })) if !why.0.contains("NoSuchBucket") => {
            Ok(())
        }
        other => other.map_err(|(why, _)| why),
    }
}

impl Backend for S3 {
    fn open<'a>(&'a self, key: &'a str) -> Answer<'a, String> {
        async { self.opener.create_multipart(&self.path(key)?).await.map_err(|it| explain(&it)) }
            .boxed()
    }

    fn put<'a>(&'a self, key: &'a str, upload: &'a str, part: Part) -> Answer<'a, String> {
        Box::pin(async move {
            let (path, upload, payload) =
                (self.path(key)?, upload.to_owned(), part.pieces.into_iter().collect());
            let put = self.store.put_part(&path, &upload, part.number, payload).await;
            put.map(|it| it.content_id).map_err(|it| explain(&it))
        })
    }

    fn complete<'a>(&'a self, key: &'a str, upload: &'a str, tags: Vec<String>) -> Answer<'a, ()> {
        Box::pin(async move {
            let parts = tags.into_iter().map(|content_id| PartId { content_id }).collect();
            let completed =
                self.store.complete_multipart(&self.path(key)?, &upload.to_owned(), parts).await;
            completed.map(drop).map_err(|it| explain(&it))
        })
    }

    fn abort<'a>(&'a self, key: &'a str, upload: Option<&'a str>) -> Answer<'a, ()> {
        Box::pin(async move {
            let path = self.path(key)?;
            let uploads = match upload {
                Some(id) => vec![id.to_owned()],
                None => self.uploads(&path).await.map_err(|it| explain(&*it))?,
            };
            for id in uploads {
                gone(self.store.abort_multipart(&path, &id).await)?;
            }
            Ok(())
        })
    }

    fn delete<'a>(&'a self, key: &'a str) -> Answer<'a, ()> {
        async { gone(self.store.delete(&self.path(key)?).await) }.boxed()
    }

    fn get<'a>(&'a self, key: &'a str, range: Range<u64>) -> Answer<'a, Body> {
        Box::pin(async move {
            let options = GetOptions::new().with_range(Some(range));
            let got =
                self.store.get_opts(&self.path(key)?, options).await.map_err(|it| explain(&it))?;
            Ok(got.into_stream().map_err(|it| explain(&it)).boxed())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_is_in_the_host_at_amazon_and_in_the_path_elsewhere() {
        let url = |bucket: &str, endpoint: Option<&str>, is_path_style| {
            let config = S3Config {
                bucket: bucket.into(),
                prefix: String::new(),
                endpoint: None,
                region: None,
                is_path_style,
                keys: None,
                asks_instance: false,
            };
            bucket_url(&config, endpoint.map(str::to_owned), "r").unwrap().to_string()
        };
        assert_eq!(url("b", None, None), "https://b.s3.r.amazonaws.com/");
        assert_eq!(url("b.c", None, None), "https://s3.r.amazonaws.com/b.c");
        assert_eq!(url("b", Some("http://store:9000/"), None), "http://store:9000/b");
        assert_eq!(url("b", Some("http://store:9000"), Some(false)), "http://b.store:9000/");
    }
}
