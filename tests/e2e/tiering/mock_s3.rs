//! As much of S3 as the broker uses, on loopback, with a rule that can spoil any answer.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use tailrace_kit::{Backend, serve};
use tempfile::TempDir;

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
    Answer(Vec<u8>),
    Silence,
    /// Half of the right answer, and then silence.
    Stall,
    /// Half of the right answer, and then the connection is closed.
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
    is_stopped: bool,
}

pub struct MockS3 {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
    pub directory: TempDir,
}

impl MockS3 {
    pub fn start() -> MockS3 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().take_while(|_| !shared.lock().unwrap().is_stopped) {
                let state = shared.clone();
                thread::spawn(move || converse(stream?, &state));
            }
        });
        MockS3 { address, state, directory: TempDir::new().unwrap() }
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

impl Drop for MockS3 {
    fn drop(&mut self) {
        if let Ok(mut state) = self.state.lock() {
            state.is_stopped = true;
        }
        let _ = TcpStream::connect(self.address);
    }
}

/// Each of `headers` ends with its line break.
pub fn answer(status: u16, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    let head = format!("HTTP/1.1 {status} -\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

pub fn error(status: u16, code: &str) -> Fault {
    Fault::Answer(answer(status, "", format!("<Error><Code>{code}</Code></Error>")))
}

fn converse(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    while let Some(request) = read_head(&mut reader) {
        let size_bytes = request.headers.get("content-length").map_or(0, |it| it.parse().unwrap());
        let mut body = vec![0; size_bytes];
        reader.read_exact(&mut body)?;
        let mut state = state.lock().unwrap();
        let fault = state.rule.as_mut().and_then(|rule| rule(&request));
        let mut bytes = match &fault {
            Some(Fault::Answer(bytes)) => bytes.clone(),
            Some(Fault::Silence) => Vec::new(),
            _ => state.serve(&request, body),
        };
        state.requests.push(request);
        drop(state);
        if let Some(Fault::Stall | Fault::Cut) = fault {
            bytes.truncate(bytes.len() / 2);
        }
        stream.write_all(&bytes)?;
        if let Some(Fault::Cut) = fault {
            break;
        }
    }
    Ok(())
}

fn read_head(reader: &mut impl BufRead) -> Option<Request> {
    let mut lines = reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let (method, target) = first.rsplit_once(' ')?.0.split_once(' ')?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let pairs = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let query: HashMap<_, _> =
        pairs.map(|(key, value)| (decode(key), decode(&value.replace('+', " ")))).collect();
    let call = match method {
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
    let header = |line: String| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    Some(Request { call, path: decode(path), query, headers: lines.filter_map(header).collect() })
}

fn decode(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = Vec::from(pieces.next().unwrap());
    for piece in pieces {
        bytes.push(u8::from_str_radix(&piece[..2], 16).unwrap());
        bytes.extend(piece[2..].bytes());
    }
    String::from_utf8(bytes).unwrap()
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl State {
    fn serve(&mut self, request: &Request, body: Vec<u8>) -> Vec<u8> {
        let Request { path, query, .. } = request;
        let (bucket, key) = path[1..].split_once('/').unwrap_or((&path[1..], ""));
        let echo = format!("<Bucket>{bucket}</Bucket><Key>{}</Key>", escape(key));
        let xml =
            |root: &str, rest: &str| answer(200, "", format!("<{root}>{echo}{rest}</{root}>"));
        let missing = |code| answer(404, "", format!("<Error><Code>{code}</Code>{echo}</Error>"));
        let id = self.requests.len();
        let latest = self.versions.iter().rfind(|(version, _)| version.0 == *path);
        let current = latest.and_then(|(_, content)| content.as_ref());
        match request.call {
            Call::Open => {
                self.uploads.insert(id.to_string(), BTreeMap::new());
                xml("InitiateMultipartUploadResult", &format!("<UploadId>{id}</UploadId>"))
            }
            Call::Part => {
                let Some(parts) = self.uploads.get_mut(&query["uploadId"]) else {
                    return missing("NoSuchUpload");
                };
                parts.insert(query["partNumber"].parse().unwrap(), body);
                answer(200, "ETag: \"part\"\r\n", "")
            }
            Call::Complete => {
                let Some(parts) = self.uploads.remove(&query["uploadId"]) else {
                    return missing("NoSuchUpload");
                };
                let content = Vec::from_iter(parts.into_values()).concat();
                self.versions.insert((path.clone(), id), Some(content));
                xml("CompleteMultipartUploadResult", "<ETag>\"whole\"</ETag>")
            }
            Call::Abort => match self.uploads.remove(&query["uploadId"]) {
                Some(_) => answer(204, "", ""),
                None => missing("NoSuchUpload"),
            },
            Call::ListUploads => xml("ListMultipartUploadsResult", ""),
            Call::Head => answer(if current.is_some() { 200 } else { 404 }, "", ""),
            Call::Read => {
                let Some(content) = current else { return missing("NoSuchKey") };
                let range = request.headers["range"].strip_prefix("bytes=").unwrap();
                let (first, last) = range.split_once('-').unwrap();
                let headers = format!("Content-Range: bytes {range}/{}\r\n", content.len());
                answer(206, &headers, &content[first.parse().unwrap()..=last.parse().unwrap()])
            }
            Call::Delete if self.is_versioned => {
                self.versions.insert((path.clone(), id), None);
                answer(204, &format!("x-amz-delete-marker: true\r\nx-amz-version-id: {id}\r\n"), "")
            }
            Call::Delete => {
                self.versions.retain(|version, _| version.0 != *path);
                answer(204, "", "")
            }
            Call::ListVersions => xml("ListVersionsResult", &self.list(bucket, &query["prefix"])),
            Call::DeleteVersion => {
                self.versions.remove(&(path.clone(), query["versionId"].parse().unwrap()));
                answer(204, "", "")
            }
        }
    }

    fn list(&self, bucket: &str, prefix: &str) -> String {
        let mut listing = "<IsTruncated>false</IsTruncated>".to_owned();
        for ((path, id), content) in self.versions.iter().rev() {
            let key = &path[bucket.len() + 2..];
            let tag = if content.is_some() { "Version" } else { "DeleteMarker" };
            if key.starts_with(prefix) {
                let key = escape(key);
                listing += &format!("<{tag}><Key>{key}</Key><VersionId>{id}</VersionId></{tag}>");
            }
        }
        listing
    }
}
