//! What lies between object_store and the network.
//!
//! object_store trusts an answer's length, panics on some content, and takes any body with
//! `InternalError` or `SlowDown` in it for an error, though S3 echoes the key. So answers are judged
//! here, and it sees only sound ones.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use async_trait::async_trait;
use futures_util::StreamExt;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody,
    HttpResponse, HttpResponseBody, HttpService,
};
use object_store::{ClientOptions, RetryConfig};
use reqwest::{Method, StatusCode, Url};
use rustls::{ClientConfig, RootCertStore};
use tailrace_engine::format::Flaw;
use tailrace_protocol::tls::server_config::provider;

use super::xml::Outcome;
use crate::store::error::{Failure, StoreError};

/// Of any answer but an object's content.
const MAX_BODY_BYTES: usize = 1 << 20;

/// With a key and a query it stays under the 64 KiB of a request's target.
const MAX_URL_BYTES: usize = 2048;

/// The most of an answer that is not understood which goes in a log line.
const MAX_REASON_CHARS: usize = 300;

const COMPLETED: &str =
    "<CompleteMultipartUploadResult><ETag>-</ETag></CompleteMultipartUploadResult>";

/// It reads the system's authorities, which `SSL_CERT_FILE` replaces.
pub fn network() -> Result<HttpClient, StoreError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    let tls = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(|it| explain(&it))?;
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls.with_root_certificates(roots).with_no_client_auth())
        .redirect(reqwest::redirect::Policy::none())
        .http1_only()
        .user_agent(concat!("tailrace/", env!("CARGO_PKG_VERSION")));
    Ok(HttpClient::new(client.build().map_err(|it| explain(&it))?))
}

/// object_store's own would need a process-wide rustls provider, which is the embedder's to set.
#[derive(Debug)]
pub struct Connector(pub HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

/// The retries are those of `store::retry`.
pub fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..Default::default() }
}

/// A URL that object_store will not panic on. The error names its `origin`, and does not quote it.
pub fn usable_url(text: &str, origin: &str) -> Result<Url, StoreError> {
    let unusable = |why: &str| StoreError::other(format!("{origin} gives no usable URL: {why}"));
    let url = Url::parse(text).map_err(|error| unusable(&error.to_string()))?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    if !matches!(url.scheme(), "http" | "https") || has_user || url.fragment().is_some() {
        return Err(unusable("it must be http or https, with no user and no `#`"));
    }
    if url.as_str().len() > MAX_URL_BYTES {
        return Err(unusable("it is too long"));
    }
    request(Method::GET, &url).map_err(|error| unusable(&error.reason))?;
    Ok(url)
}

pub fn request(method: Method, url: &Url) -> Result<HttpRequest, StoreError> {
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = method;
    *request.uri_mut() = url.as_str().parse().map_err(|it| explain(&it))?;
    Ok(request)
}

/// Carries requests to the bucket.
#[derive(Debug)]
pub struct BucketService {
    pub network: HttpClient,
    /// Set once a deletion has left a marker, which object_store does not tell.
    pub is_versioned: Arc<AtomicBool>,
}

impl BucketService {
    async fn exchange(&self, request: HttpRequest) -> Result<HttpResponse, StoreError> {
        let query = request.uri().query().unwrap_or_default();
        let is_completion = request.method() == Method::POST && query.starts_with("uploadId=");
        let is_session = query == "session";
        let is_download = request.headers().contains_key("range");
        let response = self.network.execute(request).await.map_err(|it| explain(&it))?;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            return Err(refusal("the store", head.status, &text(body).await.unwrap_or_default()));
        }
        if head.headers.get("x-amz-delete-marker").is_some_and(|it| it == "true") {
            self.is_versioned.store(true, Relaxed);
        }
        if is_download {
            let range = head.headers.get("content-range").and_then(|it| it.to_str().ok());
            let mut numbers = range.unwrap_or_default().split(|it: char| !it.is_ascii_digit());
            if numbers.any(|number| !number.is_empty() && number.parse::<i64>().is_err()) {
                return Err(StoreError::other("the store answers with an impossible range"));
            }
            return Ok(HttpResponse::from_parts(head, body));
        }
        let mut body = text(body).await?;
        // S3 sends a completion's status before it knows the outcome.
        let outcome = Outcome::read(&body);
        if outcome.code().is_some() {
            return Err(refusal("the store", head.status, &body));
        }
        if is_completion {
            if outcome.e_tag.is_none() {
                return Err(StoreError::new(Failure::Interrupted, "the store's answer broke off"));
            }
            body = COMPLETED.to_owned();
        }
        // The keys of an S3 Express session go into headers without a check.
        if is_session {
            body = body.replace(char::is_control, "").replace("&#", "&amp;#");
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

#[async_trait]
impl HttpService for BucketService {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        self.exchange(request).await.map_err(carry)
    }
}

/// Takes an error through object_store, for [`explain`] to find.
pub fn carry(error: StoreError) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error)
}

/// All of a short body.
pub async fn text(body: HttpResponseBody) -> Result<String, StoreError> {
    let mut pieces = body.bytes_stream();
    let mut bytes = Vec::new();
    while let Some(piece) = pieces.next().await {
        bytes.extend_from_slice(&piece.map_err(|it| explain(&it))?);
        if bytes.len() > MAX_BODY_BYTES {
            return Err(StoreError::other(format!("an answer is over {MAX_BODY_BYTES} bytes")));
        }
    }
    let text = String::from_utf8_lossy(&bytes).into_owned();
    if text.contains("<!D") || text.contains("<!d") {
        return Err(StoreError::other("the answer is a web page, or has a DOCTYPE as one does"));
    }
    Ok(text)
}

/// Of the body only the code is kept, since the rest can echo keys and tokens.
pub fn refusal(speaker: &str, status: StatusCode, body: &str) -> StoreError {
    let is_code = |code: &&str| {
        code.len() <= 64 && code.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'.')
    };
    let outcome = Outcome::read(body);
    let code = outcome.code().filter(is_code);
    let kind = match (status.as_u16(), code.unwrap_or_default()) {
        (416, _) => return Flaw::Truncated.into(),
        (429 | 503, _) | (_, "SlowDown" | "ServiceUnavailable" | "Throttling") => Failure::Busy,
        (501, _) => Failure::Unsupported,
        (408 | 500.., _) | (_, "InternalError" | "RequestTimeout") => Failure::Interrupted,
        // It says nothing of whether the object is gone.
        (_, "NoSuchBucket") => Failure::Other,
        (_, "XMinioInvalidObjectName" | "KeyTooLongError") => Failure::BadKey,
        (404, _) => Failure::Missing,
        (403, _) => Failure::Denied,
        _ => Failure::Other,
    };
    let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
    StoreError::new(kind, format!("{speaker} answers {status}{code}"))
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> StoreError {
        explain(&error)
    }
}

/// object_store's own message has the URL and the time taken.
pub fn explain(error: &(dyn Error + 'static)) -> StoreError {
    let causes = || std::iter::successors(Some(error), |it| (*it).source());
    if let Some(ours) = causes().find_map(|it| it.downcast_ref::<StoreError>()) {
        return ours.clone();
    }
    let kind = match causes().find_map(|it| it.downcast_ref::<HttpError>()).map(HttpError::kind) {
        Some(HttpErrorKind::Connect) => Failure::Busy,
        Some(_) => Failure::Interrupted,
        None => Failure::Other,
    };
    let root = causes().last().unwrap_or(error).to_string();
    let reason = root.chars().filter(|it| !it.is_control()).take(MAX_REASON_CHARS);
    StoreError::new(kind, String::from_iter(reason))
}
