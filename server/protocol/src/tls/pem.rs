//! Splits PEM text. Unlike the usual parsers it needs no line breaks, which a properties file or an
//! environment variable tends to lose.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

pub const BEGIN: &str = "-----BEGIN ";

/// The label and the bytes of each section. An error quotes none of the text.
pub fn sections(text: &str) -> Result<Vec<(&str, Vec<u8>)>, &'static str> {
    const CUT: &str = "a PEM section has no end";
    let section = |text| {
        let (label, rest) = str::split_once(text, "-----").ok_or(CUT)?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----")).ok_or(CUT)?;
        if body.contains("Proc-Type:") {
            return Err("the key has OpenSSL's old encryption; convert it with \
                        `openssl pkcs8 -topk8 -v2 aes256 -in OLD -out NEW`");
        }
        let body = body.replace("\\n", "").replace("\\r", "").replace(char::is_whitespace, "");
        Ok((label, STANDARD.decode(body).map_err(|_| "a PEM section is not base64")?))
    };
    text.split(BEGIN).skip(1).map(section).collect()
}
