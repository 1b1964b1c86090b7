//! The benchmark's own corner of an S3 bucket, through `curl`, so that the plain download shares no
//! code with the broker. Every call blocks.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tailrace_kit::process::die_with_parent;

/// A request fails after this long with no progress.
const STALL_S: &str = "30";

#[derive(Clone)]
pub struct Credentials {
    pub key_id: String,
    pub secret: String,
    pub session_token: Option<String>,
    pub region: String,
}

#[derive(Clone)]
pub struct Bucket {
    pub endpoint: String,
    pub name: String,
    /// No other program has keys under it.
    pub prefix: String,
    pub credentials: Credentials,
}

impl Bucket {
    pub fn create(&self) -> Result<()> {
        self.request("PUT", "", &[]).map(drop)
    }

    /// The first thousand keys, in order.
    pub fn keys(&self) -> Result<Vec<String>> {
        let list = self.request("GET", &format!("?list-type=2&{}", self.prefix_query()), &[])?;
        Ok(elements(&list, "Key").map(String::from).collect())
    }

    /// Gets each whole object in turn, discards it, and returns the bytes received.
    pub fn download(&self, keys: &[String]) -> Result<u64> {
        let options = ["--output", "/dev/null", "--write-out", "%{size_download}"];
        let get = |key: &String| {
            let size = self.request("GET", &path_of(key), &options)?;
            size.parse::<u64>().context("curl did not count the bytes")
        };
        keys.iter().map(get).sum()
    }

    /// Deletes the objects and the unfinished uploads.
    pub fn clear(&self) -> Result<()> {
        for key in self.keys()? {
            self.request("DELETE", &path_of(&key), &[])?;
        }
        let uploads = self.request("GET", &format!("?{}&uploads=", self.prefix_query()), &[])?;
        for (key, id) in elements(&uploads, "Key").zip(elements(&uploads, "UploadId")) {
            self.request("DELETE", &format!("{}?uploadId={}", path_of(key), escape(id)), &[])?;
        }
        Ok(())
    }

    fn prefix_query(&self) -> String {
        format!("prefix={}%2F", escape(&self.prefix))
    }

    /// Older versions of curl sign a query as it is written, so it must be sorted and escaped.
    fn request(&self, method: &str, target: &str, options: &[&str]) -> Result<String> {
        let url = format!("{}/{}{target}", self.endpoint, self.name);
        let Credentials { key_id, secret, session_token, region } = &self.credentials;
        let mut curl = Command::new("curl");
        curl.args(["--disable", "--silent", "--show-error", "--fail", "--config", "-"])
            .args(["--connect-timeout", STALL_S, "--speed-time", STALL_S])
            .args(["--aws-sigv4", &format!("aws:amz:{region}:s3")])
            .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .args(["--noproxy", "127.0.0.1", "--request", method, "--url", &url])
            .args(options);
        die_with_parent(curl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let mut child = curl.spawn().context("cannot run curl")?;
        // Other users can read a command line.
        let mut secrets = format!("user = {:?}\n", format!("{key_id}:{secret}"));
        secrets.extend(
            session_token.iter().map(|token| format!("header = \"x-amz-security-token: {token}\"")),
        );
        let written = child.stdin.take().map(|mut stdin| stdin.write_all(secrets.as_bytes()));
        let output = child.wait_with_output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "cannot {method} {url}: {}", complaint.trim());
        written.transpose()?;
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

fn path_of(key: &str) -> String {
    key.split('/').map(|part| format!("/{}", escape(part))).collect()
}

fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The text of each element of that name. Nothing under the prefix needs XML's escapes.
fn elements<'a>(xml: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    xml.split('<').filter_map(move |element| element.strip_prefix(name)?.strip_prefix('>'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listing_yields_its_keys_as_escaped_paths() {
        let list = "<R><KeyCount>2</KeyCount><C><Key>a/b+c</Key></C><C><Key>d.e</Key></C></R>";
        assert_eq!(elements(list, "Key").map(path_of).collect::<Vec<_>>(), ["/a/b%2Bc", "/d.e"]);
    }
}
