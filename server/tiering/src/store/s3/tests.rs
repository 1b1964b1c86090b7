//! Variables, and issuers of keys. The network is a table, so nothing leaves the process.

use std::sync::Mutex;

use async_trait::async_trait;
use object_store::client::{HttpError, HttpRequest, HttpResponse, HttpService};
use tailrace_config::Hidden;

use super::*;

const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", "me"), ("AWS_SECRET_ACCESS_KEY", "hunter2")];
const ISSUED: &str = r#"{"AccessKeyId": "issued", "SecretAccessKey": "s", "Token": "t\n",
    "Expiration": "2999-01-01T00:00:00Z"}"#;
const OPENED: &str = "<Result><UploadId>1</UploadId></Result>";

/// Gives these bodies in turn, and keeps the requests.
#[derive(Clone, Debug)]
struct Script(Vec<&'static str>, Arc<Mutex<Vec<HttpRequest>>>);

#[async_trait]
impl HttpService for Script {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut requests = self.1.lock().unwrap();
        let body = self.0[requests.len()].to_owned();
        requests.push(request);
        Ok(HttpResponse::new(body.into()))
    }
}

fn config(bucket: &str) -> S3Config {
    S3Config {
        bucket: bucket.into(),
        prefix: String::new(),
        endpoint: None,
        region: None,
        is_path_style: None,
        keys: None,
        asks_instance: false,
    }
}

fn variables(pairs: &[(&str, &str)]) -> Result<Variables, StoreError> {
    Variables::read(pairs.iter().map(|(name, value)| (name.into(), value.into())))
}

/// Opens an upload, and returns the requests that it took.
async fn open(
    config: &S3Config,
    pairs: &[(&str, &str)],
    bodies: &[&'static str],
) -> Result<Vec<HttpRequest>, StoreError> {
    let script = Script(bodies.to_vec(), Arc::default());
    S3::over(HttpClient::new(script.clone()), config, &variables(pairs)?)?
        .open("key", false)
        .await?;
    Ok(std::mem::take(&mut script.1.lock().unwrap()))
}

#[track_caller]
fn assert_blames(outcome: Result<Vec<HttpRequest>, StoreError>, cause: &str) {
    let reason = outcome.unwrap_err().reason;
    assert!(reason.contains(cause) && !reason.contains("hunter2"), "{cause}: {reason}");
}

#[test]
fn bucket_is_in_the_host_at_amazon_and_in_the_path_elsewhere() {
    let url = |bucket: &str, endpoint: Option<&str>, is_path_style| {
        let endpoint = endpoint.map(str::to_owned);
        let config = S3Config { endpoint, is_path_style, ..config(bucket) };
        let variables = variables(&[("AWS_DEFAULT_REGION", "r")]).unwrap();
        Bucket::locate(&config, &variables).unwrap().url.to_string()
    };
    assert_eq!(url("b", None, None), "https://b.s3.r.amazonaws.com/");
    assert_eq!(url("b.c", None, None), "https://s3.r.amazonaws.com/b.c");
    assert_eq!(url("b", Some("http://store:9000/"), None), "http://store:9000/b");
    assert_eq!(url("b", Some("http://store:9000"), Some(false)), "http://b.store:9000/");
}

#[tokio::test]
async fn bad_variable_is_named() {
    let long = format!("http://store/{}", "hunter2".repeat(10_000));
    for (name, value) in [
        ("AWS_REGION", "eu west"),
        ("AWS_SECRET_ACCESS_KEY", " "),
        ("AWS_ENDPOINT_URL", "store:9000"),
        ("AWS_ENDPOINT_URL", "http://me:hunter2@store"),
        ("AWS_ENDPOINT_URL", "http://sto{re"),
        ("AWS_ENDPOINT_URL", "http://store?hunter2"),
        ("AWS_ENDPOINT_URL_S3", &long),
        ("AWS_UNSIGNED_PAYLOAD", "perhaps"),
        ("AWS_SERVER_SIDE_ENCRYPTION", "rot13"),
        ("AWS_SSE_CUSTOMER_KEY_BASE64", "hunter2!"),
    ] {
        let mut pairs = Vec::from_iter(KEYS.into_iter().filter(|pair| pair.0 != name));
        pairs.push((name, value));
        assert_blames(open(&config("b"), &pairs, &[]).await, name);
    }
    let config = S3Config { asks_instance: true, ..config("b") };
    let (role, token) = (("AWS_ROLE_ARN", "r"), ("AWS_WEB_IDENTITY_TOKEN_FILE", "/t"));
    for pairs in [
        &[("AWS_ENDPOINT_URL_STS", "https://a b"), role, token][..],
        &[("AWS_ENDPOINT_URL_STS", "http://sts"), role, token],
        &[("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "@elsewhere/")],
        &[
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "/"),
            ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", "/t"),
        ],
        &[("AWS_METADATA_ENDPOINT", "no url")],
    ] {
        assert_blames(open(&config, pairs, &[]).await, pairs[0].0);
    }
}

#[tokio::test]
async fn settings_that_fit_no_request_are_errors() {
    let keyed = |id: &str| Some((id.to_owned(), Hidden("hunter2".into())));
    let sound = S3Config { keys: keyed("me\n"), ..config("b") };
    open(&sound, &[], &[OPENED]).await.unwrap();
    for (config, cause) in [
        (S3Config { keys: keyed("m\ne"), ..sound.clone() }, "the access key's id"),
        (S3Config { prefix: "p".repeat(70_000), ..sound.clone() }, "prefix"),
        (S3Config { bucket: "b".repeat(70_000), ..sound.clone() }, "the bucket's name"),
    ] {
        assert_blames(open(&config, &[], &[]).await, cause);
    }
}

#[tokio::test]
async fn web_identity_token_is_trimmed_and_bounded() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let pairs = [("AWS_ROLE_ARN", "role\n"), ("AWS_WEB_IDENTITY_TOKEN_FILE", path)];
    let assumed = "<R><AssumeRoleWithWebIdentityResult><Credentials><AccessKeyId>issued\
        </AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>\
        2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></R>";
    std::fs::write(path, "hunter2\r\n").unwrap();
    let requests = open(&config("b"), &pairs, &[assumed, OPENED]).await.unwrap();
    let query = requests[0].uri().query().unwrap();
    assert!(query.contains("&RoleArn=role&"), "{query}");
    assert!(query.ends_with("2011-06-15&WebIdentityToken=hunter2"), "{query}");
    assert!(requests[1].headers()["authorization"].to_str().unwrap().contains("=issued/"));
    for token in [b"hunter2".repeat(10_000), b"hunter2\nx".to_vec(), b"hunter2\xff".to_vec()] {
        std::fs::write(path, token).unwrap();
        assert_blames(open(&config("b"), &pairs, &[]).await, path);
    }
}

#[tokio::test]
async fn answers_of_the_instance_are_trimmed_or_refused() {
    let config = S3Config { asks_instance: true, ..config("b") };
    let pairs = [("AWS_METADATA_ENDPOINT", "http://issuer.invalid/\n")];
    let requests = open(&config, &pairs, &["token\n", "role\n", ISSUED, OPENED]).await.unwrap();
    let role = "http://issuer.invalid/latest/meta-data/iam/security-credentials/role";
    assert_eq!(requests[2].uri(), role);
    assert_eq!(requests[3].headers()["x-amz-security-token"], "t");
    for bodies in [&["hunter2\nx"][..], &["token", "two roles"]] {
        assert_blames(open(&config, &pairs, bodies).await, "no usable token or role");
    }
}
