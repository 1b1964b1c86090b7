//! As much of S3 as the broker uses, on loopback, with a rule that can spoil any answer.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::{Body, to_bytes};
use futures_util::{StreamExt, stream};
use hyper::Response;
use hyper::body::Incoming;
use hyper::header::CONTENT_LENGTH;
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use serde::Serialize;
use tailrace_kit::{Backend, serve};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

pub type Answer = Response<Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Open,
    Part,
    Complete,
    Abort,
    ListUploads,
    Head,
    Read,
    Delete,
    ListVersions,
    DeleteVersion,
}

pub struct Request {
    pub call: Call,
    /// With the bucket.
    pub path: String,
    pub query: HashMap<String, String>,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
}

#[derive(Clone)]
pub enum Fault {
    Answer(Answer),
    /// This answer, and then silence where its `Content-Length` promises more.
    Unfinished(Answer),
    Silence,
    /// Half of the right body, and then silence.
    Stall,
    /// Half of the right body, and then the connection is closed.
    Cut,
}

type Rule = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
pub struct State {
    pub is_versioned: bool,
    pub requests: Vec<Request>,
    /// By path and id. A delete marker has no content.
    pub versions: BTreeMap<(String, usize), Option<Vec<u8>>>,
    uploads: HashMap<String, BTreeMap<usize, Vec<u8>>>,
    rule: Option<Rule>,
}

pub struct MockS3 {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    pub directory: TempDir,
    _server: Runtime,
}

impl MockS3 {
    pub fn start() -> MockS3 {
        let server = Builder::new_multi_thread().worker_threads(1).enable_io().build().unwrap();
        let listener = server.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        server.spawn(accept(listener, state.clone()));
        MockS3 { address, state, directory: TempDir::new().unwrap(), _server: server }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn set_rule(&self, rule: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state().rule = Some(Box::new(rule));
    }

    /// Spoils the next requests of one kind.
    pub fn spoil(&self, call: Call, faults: impl IntoIterator<Item = Fault>) {
        let mut faults = Vec::from_iter(faults).into_iter();
        self.set_rule(move |request| (request.call == call).then(|| faults.next())?);
    }

    pub fn count(&self, call: Call) -> usize {
        self.state().requests.iter().filter(|it| it.call == call).count()
    }

    /// A broker that inherits no variable, and so knows of no other host.
    pub fn broker(&self, settings: &[(&str, &str)]) -> Command {
        let mut command = serve(&self.directory.path().join("data"), Backend::Epoll);
        command.env_clear().env("AWS_ACCESS_KEY_ID", "me").env("AWS_SECRET_ACCESS_KEY", "hunter2");
        command.env("AWS_ENDPOINT_URL", self.url());
        let mut all = BTreeMap::from([
            ("remote.log.storage.system.enable", "true"),
            ("tailrace.remote.url", "s3://bucket/tiered"),
            ("remote.log.manager.task.interval.ms", "50"),
            ("remote.log.manager.task.retry.backoff.ms", "50"),
            ("remote.log.manager.task.retry.backoff.max.ms", "200"),
            ("log.retention.check.interval.ms", "50"),
        ]);
        all.extend(settings.iter().copied());
        command.args(all.iter().map(|(key, value)| format!("--override={key}={value}")));
        command
    }
}

pub fn answer(status: u16, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) -> Answer {
    let head = Response::builder().status(status);
    let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
    head.body(body.into()).unwrap()
}

pub fn error(status: u16, code: &str) -> Fault {
    Fault::Answer(xml(status, "Error", &[Element::Code(code)]))
}

/// What S3's documents hold.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all_fields = "PascalCase")]
enum Element<'a> {
    Bucket(&'a str),
    Key(&'a str),
    Code(&'a str),
    UploadId(usize),
    ETag(&'a str),
    IsTruncated(bool),
    Version { key: &'a str, version_id: usize },
    DeleteMarker { key: &'a str, version_id: usize },
}

fn xml(status: u16, root: &str, elements: &[Element]) -> Answer {
    let document = BTreeMap::from([("$value", elements)]);
    answer(status, &[], quick_xml::se::to_string_with_root(root, &document).unwrap())
}

async fn accept(listener: TcpListener, state: Arc<Mutex<State>>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else { continue };
        let state = state.clone();
        let service = service_fn(move |request| respond(request, state.clone()));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn respond(
    request: hyper::Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> Result<Response<Body>, axum::Error> {
    let (head, body) = request.into_parts();
    let body = to_bytes(Body::new(body), usize::MAX).await?;
    let response = state.lock().unwrap().respond(Request::from(head), body.into());
    match response {
        Some(response) => Ok(response),
        None => std::future::pending().await,
    }
}

fn halved(mut answer: Answer) -> Answer {
    let size_bytes = answer.body().len();
    answer.headers_mut().insert(CONTENT_LENGTH, size_bytes.into());
    answer.body_mut().truncate(size_bytes / 2);
    answer
}

fn then_silence(bytes: Vec<u8>) -> Body {
    Body::from_stream(stream::iter([io::Result::Ok(bytes)]).chain(stream::pending()))
}

fn then_close(bytes: Vec<u8>) -> Body {
    let close = stream::once(async {
        // hyper sends what it has when the body makes it wait, and drops it at an error.
        tokio::task::yield_now().await;
        Err(io::Error::other("cut"))
    });
    Body::from_stream(stream::iter([Ok(bytes)]).chain(close))
}

impl From<Parts> for Request {
    fn from(Parts { method, uri, headers, .. }: Parts) -> Request {
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let query: HashMap<_, _> = query.into_owned().collect();
        let call = match method.as_str() {
            "POST" if query.contains_key("uploads") => Call::Open,
            "POST" => Call::Complete,
            "PUT" => Call::Part,
            "HEAD" => Call::Head,
            "GET" if query.contains_key("uploads") => Call::ListUploads,
            "GET" if query.contains_key("versions") => Call::ListVersions,
            "GET" => Call::Read,
            _ if query.contains_key("uploadId") => Call::Abort,
            _ if query.contains_key("versionId") => Call::DeleteVersion,
            _ => Call::Delete,
        };
        let path = percent_decode_str(uri.path()).decode_utf8().unwrap().into_owned();
        let headers =
            headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
        Request { call, path, query, headers: headers.collect() }
    }
}

impl State {
    /// `None` is silence.
    fn respond(&mut self, request: Request, body: Vec<u8>) -> Option<Response<Body>> {
        let response = match self.rule.as_mut().and_then(|rule| rule(&request)) {
            None => Some(self.serve(&request, body).map(Body::from)),
            Some(Fault::Answer(answer)) => Some(answer.map(Body::from)),
            Some(Fault::Unfinished(answer)) => Some(answer.map(then_silence)),
            Some(Fault::Silence) => None,
            Some(Fault::Stall) => Some(halved(self.serve(&request, body)).map(then_silence)),
            Some(Fault::Cut) => Some(halved(self.serve(&request, body)).map(then_close)),
        };
        self.requests.push(request);
        response
    }

    fn serve(&mut self, request: &Request, body: Vec<u8>) -> Answer {
        let Request { path, query, .. } = request;
        let (bucket, key) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
        let echo = [Element::Bucket(bucket), Element::Key(key)];
        let result = |root, rest: &[Element]| xml(200, root, &[&echo, rest].concat());
        let missing = |code| xml(404, "Error", &[Element::Code(code), echo[0], echo[1]]);
        let id = self.requests.len();
        let latest = self.versions.iter().rfind(|(version, _)| version.0 == *path);
        let current = latest.and_then(|(_, content)| content.as_ref());
        match request.call {
            Call::Open => {
                self.uploads.insert(id.to_string(), BTreeMap::new());
                result("InitiateMultipartUploadResult", &[Element::UploadId(id)])
            }
            Call::Part => {
                let Some(parts) = self.uploads.get_mut(&query["uploadId"]) else {
                    return missing("NoSuchUpload");
                };
                parts.insert(query["partNumber"].parse().unwrap(), body);
                answer(200, &[("etag", "\"part\"")], "")
            }
            Call::Complete => {
                let Some(parts) = self.uploads.remove(&query["uploadId"]) else {
                    return missing("NoSuchUpload");
                };
                let content = Vec::from_iter(parts.into_values()).concat();
                self.versions.insert((path.clone(), id), Some(content));
                result("CompleteMultipartUploadResult", &[Element::ETag("\"whole\"")])
            }
            Call::Abort => match self.uploads.remove(&query["uploadId"]) {
                Some(_) => answer(204, &[], ""),
                None => missing("NoSuchUpload"),
            },
            Call::ListUploads => result("ListMultipartUploadsResult", &[]),
            Call::Head => answer(if current.is_some() { 200 } else { 404 }, &[], ""),
            Call::Read => {
                let Some(content) = current else { return missing("NoSuchKey") };
                let range = request.headers["range"].strip_prefix("bytes=").unwrap();
                let (first, last) = range.split_once('-').unwrap();
                let part = &content[first.parse().unwrap()..=last.parse().unwrap()];
                answer(206, &[("content-range", &format!("bytes {range}/{}", content.len()))], part)
            }
            Call::Delete if self.is_versioned => {
                self.versions.insert((path.clone(), id), None);
                let id = id.to_string();
                answer(204, &[("x-amz-delete-marker", "true"), ("x-amz-version-id", &id)], "")
            }
            Call::Delete => {
                self.versions.retain(|version, _| version.0 != *path);
                answer(204, &[], "")
            }
            Call::ListVersions => {
                result("ListVersionsResult", &self.list(bucket, &query["prefix"]))
            }
            Call::DeleteVersion => {
                self.versions.remove(&(path.clone(), query["versionId"].parse().unwrap()));
                answer(204, &[], "")
            }
        }
    }

    fn list(&self, bucket: &str, prefix: &str) -> Vec<Element<'_>> {
        let mut listing = vec![Element::IsTruncated(false)];
        for (&(ref path, version_id), content) in self.versions.iter().rev() {
            let key = &path[bucket.len() + 2..];
            if key.starts_with(prefix) {
                listing.push(match content {
                    Some(_) => Element::Version { key, version_id },
                    None => Element::DeleteMarker { key, version_id },
                });
            }
        }
        listing
    }
}
