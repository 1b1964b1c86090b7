//! The store: a MinIO that this program starts, or a bucket that the user names. Dropping it
//! deletes what was put there.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Pid;
use tailrace_kit::launch::free_address;
use tailrace_kit::process::{Process, hide_variables, output_of};
use tempfile::TempDir;
use uuid::Uuid;

use super::bucket::{Bucket, Credentials};
use super::options::StoreArgs;
use crate::broker::{Launch, temporary_dir};
use crate::cpus::Cpus;
use crate::measure::ensure_space;

const FETCH_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/minio/fetch");
const DEFAULT_REGION: &str = "us-east-1";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const START_PAUSE: Duration = Duration::from_millis(100);

pub struct Store {
    pub bucket: Bucket,
    pub description: String,
    /// The process must be gone before its directory goes.
    minio: Option<(Process, TempDir)>,
}

impl Store {
    /// `cpus` are MinIO's, unless `args` names others.
    pub async fn open(args: &StoreArgs, cpus: &Cpus, history_bytes: u64) -> Result<Self> {
        let Some((url, endpoint)) = args.store_url.as_ref().zip(args.store_endpoint.as_ref())
        else {
            return Self::minio(args, args.minio_cpus.as_ref().unwrap_or(cpus), history_bytes)
                .await;
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._/".contains(c);
        let path = url.strip_prefix("s3://").filter(|path| path.chars().all(is_plain));
        let path =
            path.context("--store-url is s3://BUCKET/PREFIX, in letters, digits and -._/")?;
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        ensure!(!name.is_empty(), "--store-url names no bucket");
        let needed = |name| variable(name).with_context(|| format!("--store-url needs {name}"));
        let credentials = Credentials {
            key_id: needed("AWS_ACCESS_KEY_ID")?,
            secret: needed("AWS_SECRET_ACCESS_KEY")?,
            session_token: variable("AWS_SESSION_TOKEN"),
            region: variable("AWS_REGION").unwrap_or_else(|| DEFAULT_REGION.to_owned()),
        };
        let bucket = corner(endpoint, name, prefix, credentials);
        bucket.keys()?;
        Ok(Self { bucket, description: format!("{url} at {endpoint}"), minio: None })
    }

    async fn minio(args: &StoreArgs, cpus: &Cpus, history_bytes: u64) -> Result<Self> {
        ensure_space(&args.minio_dir, history_bytes * 5 / 4, "--minio-dir")?;
        let fetch = || output_of(&mut Command::new(FETCH_SCRIPT)).map(PathBuf::from);
        let binary = args.minio_bin.clone().map_or_else(fetch, Ok)?;
        let version = output_of(Command::new(&binary).arg("--version"))?;
        let version = version.split_whitespace().nth(2).unwrap_or_default();
        let (dir, address) = (temporary_dir(&args.minio_dir)?, free_address()?);
        let credentials = Credentials {
            key_id: "tailrace-bench".to_owned(),
            secret: Uuid::new_v4().simple().to_string(),
            session_token: None,
            region: DEFAULT_REGION.to_owned(),
        };
        let mut server = Command::new("chrt");
        server.args(["--idle", "0", "ionice", "--class", "idle"]).arg(binary);
        server.args(["server", "--quiet", "--address", &address.to_string()]);
        server.arg(dir.path().join("data")).env_clear().env("HOME", dir.path());
        server.envs(env::var_os("PATH").map(|path| ("PATH", path))).envs([
            ("MINIO_ROOT_USER", &credentials.key_id[..]),
            ("MINIO_ROOT_PASSWORD", &credentials.secret),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let mut process = cpus.spawn(&mut server, dir.path())?;
        let bucket = corner(&format!("http://{address}"), "tailrace-bench", "", credentials);
        create_when_ready(&bucket, &mut process).await.map_err(|error| {
            anyhow!("MinIO failed to start: {error:#}\nIts last output:\n{}", process.last_output())
        })?;
        let description =
            format!("MinIO {version} in {}, on what CPUs {cpus} leave", args.minio_dir.display());
        Ok(Self { bucket, description, minio: Some((process, dir)) })
    }

    /// That Tailrace, with tiering to this store.
    pub fn serve(&self, tailrace: &Launch) -> Launch {
        let Bucket { endpoint, name, prefix, credentials } = self.bucket.clone();
        let tiered = tailrace.with(&[
            "remote.log.storage.system.enable=true",
            &format!("tailrace.remote.url=s3://{name}/{prefix}"),
            &format!("tailrace.remote.endpoint={endpoint}"),
        ]);
        // It is to reach the store just as the plain download does.
        tiered.adjusted(move |serve| {
            hide_variables(serve, "AWS_")
                .env("AWS_ACCESS_KEY_ID", &credentials.key_id)
                .env("AWS_SECRET_ACCESS_KEY", &credentials.secret)
                .env("AWS_REGION", &credentials.region)
                .env("NO_PROXY", "127.0.0.1")
                .envs(credentials.session_token.iter().map(|token| ("AWS_SESSION_TOKEN", token)));
        })
    }

    /// MinIO's, if this program started it.
    pub fn pid(&self) -> Option<Pid> {
        self.minio.as_ref().map(|(process, _)| process.pid())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.minio.is_none()
            && let Err(error) = self.bucket.clear()
        {
            eprintln!("warning: objects may remain under {}: {error:#}", self.bucket.prefix);
        }
    }
}

/// A new prefix under `parent`.
fn corner(endpoint: &str, name: &str, parent: &str, credentials: Credentials) -> Bucket {
    let own = format!("tailrace-bench-{:016x}", fastrand::u64(..));
    let parts: Vec<_> = parent.split('/').filter(|part| !part.is_empty()).chain([&*own]).collect();
    let endpoint = endpoint.trim_end_matches('/').to_owned();
    Bucket { endpoint, name: name.to_owned(), prefix: parts.join("/"), credentials }
}

async fn create_when_ready(bucket: &Bucket, minio: &mut Process) -> Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        minio.ensure_running()?;
        match bucket.create() {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(START_PAUSE).await,
            outcome => return outcome,
        }
    }
}

/// As the broker reads it: trimmed, and unset if blank.
fn variable(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}
