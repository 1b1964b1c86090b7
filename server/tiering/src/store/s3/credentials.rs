//! Where the keys come from. object_store fetches and renews them, but puts tokens and keys into
//! requests unchecked, and panics if they do not fit. So each passes through here on its way.

use std::fs::File;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::aws::{AmazonS3ConfigKey as Key, AwsCredential, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpError, HttpRequest, HttpResponse, HttpService};
use object_store::{CredentialProvider, StaticCredentialProvider};
use reqwest::{Method, StatusCode, Url};
use tailrace_config::S3Config;
use tokio::time::timeout;

use super::http::{self, Connector, carry, explain, no_retries, refusal, text, usable_url};
use super::variables::{MAX_TOKEN_BYTES, Variables, clean};
use crate::store::error::{Failure, StoreError};

/// All requests to the store wait for the one that fetches keys, so that is given up sooner.
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// What object_store reads in place of a token's file. [`Issuer`] puts the token in.
const NO_TOKEN: &str = "/dev/null";

/// The first source that is set, in the order of Amazon's tools. It sends nothing.
pub fn credentials(
    config: &S3Config,
    variables: &Variables,
    region: &str,
    network: HttpClient,
) -> Result<AwsCredentialProvider, StoreError> {
    let value = |key| variables.get(key).map(|it| it.value.clone());
    let keys = match (&config.keys, value(Key::AccessKeyId), value(Key::SecretAccessKey)) {
        (Some((id, secret)), ..) => Some((id.clone(), secret.0.clone())),
        (None, Some(_), None) => return Err(lone("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")),
        (None, None, Some(_)) => return Err(lone("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID")),
        (None, id, secret) => id.zip(secret),
    };
    if let Some((key_id, secret_key)) = keys {
        let keys = checked(&AwsCredential { key_id, secret_key, token: value(Key::Token) })?;
        return Ok(Arc::new(StaticCredentialProvider::new(keys)));
    }
    let (source, overrides) = source(config, variables, region)?;
    let issuer = HttpClient::new(Issuer { network, source });
    let client = variables.build(|builder| {
        let builder = overrides.iter().fold(builder, |all, (key, it)| all.with_config(*key, it));
        builder
            .with_bucket_name(&config.bucket)
            .with_retry(no_retries())
            .with_http_connector(Connector(issuer.clone()))
    })?;
    Ok(Arc::new(Checked(client.credentials().clone())))
}

fn lone(set: &str, unset: &str) -> StoreError {
    StoreError::other(format!("{set} is set, but {unset} is missing or blank"))
}

/// Who issues keys that expire. The text is the path of the token that buys them.
#[derive(Debug)]
enum Source {
    WebIdentity(String),
    Task,
    Pod(String),
    Instance,
}

/// The source that object_store will choose, and what it is told in place of the variables.
fn source(
    config: &S3Config,
    variables: &Variables,
    region: &str,
) -> Result<(Source, Vec<(Key, String)>), StoreError> {
    let get = |key| variables.get(key);
    if let Some((file, _)) = get(Key::WebIdentityTokenFile).zip(get(Key::RoleArn)) {
        let url = match get(Key::StsEndpoint) {
            Some(endpoint) => usable_url(&endpoint.value, &endpoint.name)?,
            None => usable_url(&format!("https://sts.{region}.amazonaws.com"), "the region")?,
        };
        if url.scheme() != "https" {
            let why = "AWS_ENDPOINT_URL_STS must be https, or the token would go in clear";
            return Err(StoreError::other(why));
        }
        let overrides =
            vec![(Key::WebIdentityTokenFile, NO_TOKEN.into()), (Key::StsEndpoint, url.into())];
        return Ok((Source::WebIdentity(file.value.clone()), overrides));
    }
    if let Some(path) = get(Key::ContainerCredentialsRelativeUri) {
        if !path.value.starts_with('/') {
            return Err(StoreError::other(format!("{} must start with `/`", path.name)));
        }
        let url = usable_url(&format!("http://host{}", path.value), &path.name)?;
        let path = url.as_str()["http://host".len()..].to_owned();
        return Ok((Source::Task, vec![(Key::ContainerCredentialsRelativeUri, path)]));
    }
    if let Some((url, file)) =
        get(Key::ContainerCredentialsFullUri).zip(get(Key::ContainerAuthorizationTokenFile))
    {
        let overrides = vec![
            (Key::ContainerAuthorizationTokenFile, NO_TOKEN.into()),
            (Key::ContainerCredentialsFullUri, usable_url(&url.value, &url.name)?.into()),
        ];
        return Ok((Source::Pod(file.value.clone()), overrides));
    }
    if !config.asks_instance {
        return Err(StoreError::other(
            "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
             tailrace.remote.instance.credentials=true",
        ));
    }
    let url = get(Key::MetadataEndpoint).map(|it| usable_url(&it.value, &it.name)).transpose()?;
    let endpoint =
        url.map(|url| (Key::MetadataEndpoint, url.as_str().trim_end_matches('/').into()));
    Ok((Source::Instance, Vec::from_iter(endpoint)))
}

fn checked(keys: &AwsCredential) -> Result<AwsCredential, StoreError> {
    let clean = |name: &str, text: &str| clean(name, text, MAX_TOKEN_BYTES).map(str::to_owned);
    Ok(AwsCredential {
        key_id: clean("the access key's id", &keys.key_id)?,
        secret_key: clean("the secret key", &keys.secret_key)?,
        token: keys.token.as_deref().map(|it| clean("the session token", it)).transpose()?,
    })
}

/// Hands on only keys that fit in a header.
#[derive(Debug)]
struct Checked(AwsCredentialProvider);

#[async_trait]
impl CredentialProvider for Checked {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.0.get_credential().await.map_err(|it| explain(&it));
        keys.and_then(|keys| checked(&keys)).map(Arc::new).map_err(|error| {
            // The store has not been asked, so this must not pass for its answer.
            let kind = match error.kind {
                Failure::Busy | Failure::Interrupted => Failure::Busy,
                _ => Failure::Other,
            };
            let error = StoreError::new(kind, format!("cannot get credentials: {error}"));
            object_store::Error::Generic { store: "S3", source: Box::new(error) }
        })
    }
}

/// Carries requests for keys.
#[derive(Debug)]
struct Issuer {
    network: HttpClient,
    source: Source,
}

impl Issuer {
    async fn exchange(&self, mut request: HttpRequest) -> Result<HttpResponse, StoreError> {
        match &self.source {
            Source::WebIdentity(path) => {
                let token = read_token(path).await?;
                let mut url = Url::parse(&request.uri().to_string()).map_err(|it| explain(&it))?;
                let pairs = url.query_pairs().into_owned();
                let others = Vec::from_iter(pairs.filter(|pair| pair.0 != "WebIdentityToken"));
                url.query_pairs_mut()
                    .clear()
                    .extend_pairs(others)
                    .append_pair("WebIdentityToken", &token);
                *request.uri_mut() = http::request(Method::POST, &url)?.uri().clone();
            }
            Source::Pod(path) => {
                let token = read_token(path).await?.parse().map_err(|it| explain(&it))?;
                request.headers_mut().insert("authorization", token);
            }
            Source::Task | Source::Instance => {}
        }
        let is_instance = matches!(self.source, Source::Instance);
        let wants_token = is_instance && request.method() == Method::PUT;
        let wants_role = is_instance && request.uri().path().ends_with('/');
        let response = self.network.execute(request).await.map_err(|it| explain(&it))?;
        let (head, body) = response.into_parts();
        let body = text(body).await;
        if wants_token && head.status == StatusCode::FORBIDDEN {
            // object_store may go on without one.
            return Ok(HttpResponse::from_parts(head, String::new().into()));
        }
        if !head.status.is_success() {
            return Err(refusal("their issuer", head.status, &body.unwrap_or_default()));
        }
        let body = body?.trim().to_owned();
        // These go into the next request's header and path.
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"+=,.@_-/".contains(&byte);
        if (wants_token || wants_role) && !(body.len() <= 4096 && body.bytes().all(is_plain)) {
            return Err(StoreError::other("the instance's metadata has no usable token or role"));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}

#[async_trait]
impl HttpService for Issuer {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let late = |_| Err(StoreError::new(Failure::Busy, "their issuer does not answer"));
        timeout(ANSWER_WITHIN, self.exchange(request)).await.unwrap_or_else(late).map_err(carry)
    }
}

/// It is read each time, since it is replaced as it expires.
async fn read_token(path: &str) -> Result<String, StoreError> {
    let path = path.to_owned();
    let read = move || {
        let mut text = String::new();
        File::open(&path)
            .and_then(|file| file.take(2 * MAX_TOKEN_BYTES as u64).read_to_string(&mut text))
            .map_err(|error| {
                StoreError::other(format!("cannot read the token in {path}: {error}"))
            })?;
        clean(&format!("the token in {path}"), &text, MAX_TOKEN_BYTES).map(str::to_owned)
    };
    tokio::task::spawn_blocking(read).await.map_err(|_| StoreError::stopped())?
}
