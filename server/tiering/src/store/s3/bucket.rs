//! Where the bucket is, from the settings and the variables.

use object_store::aws::AmazonS3ConfigKey as Key;
use reqwest::Url;
use tailrace_config::S3Config;

use super::http::usable_url;
use super::variables::Variables;
use crate::store::error::StoreError;

pub struct Bucket {
    pub url: Url,
    pub region: String,
}

impl Bucket {
    /// The bucket goes in the path at a custom endpoint, and in the host's name at Amazon's.
    pub fn locate(config: &S3Config, variables: &Variables) -> Result<Bucket, StoreError> {
        let (bucket, region) = (&config.bucket, region(config, variables)?);
        let variable = variables.get(Key::S3Endpoint).or(variables.get(Key::Endpoint));
        let custom = match &config.endpoint {
            Some(endpoint) => Some((endpoint, "the store's endpoint")),
            None => variable.map(|it| (&it.value, it.name.as_str())),
        };
        // A name with a dot would not match the certificate.
        let is_path_style =
            config.is_path_style.unwrap_or(custom.is_some() || bucket.contains('.'));
        let amazon = format!("https://s3.{region}.amazonaws.com");
        let (endpoint, origin) = custom.unwrap_or((&amazon, "the region"));
        if usable_url(endpoint, origin)?.query().is_some() {
            return Err(StoreError::other(format!("{origin} must have no `?`")));
        }
        // object_store makes this one's URL by itself.
        if variables.is_on(Key::S3Express) {
            usable_url(&format!("https://{bucket}.{region}.amazonaws.com"), "AWS_S3_EXPRESS")?;
        }
        let url = match is_path_style {
            true => format!("{}/{bucket}", endpoint.trim_end_matches('/')),
            false => endpoint.replacen("://", &format!("://{bucket}."), 1),
        };
        Ok(Bucket { url: usable_url(&url, "the bucket's name")?, region })
    }
}

fn region(config: &S3Config, variables: &Variables) -> Result<String, StoreError> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
    match (&config.region, variables.get(Key::Region).or(variables.get(Key::DefaultRegion))) {
        (Some(region), _) => Ok(region.clone()),
        (None, None) => Ok("us-east-1".to_owned()),
        (None, Some(variable)) if variable.value.bytes().all(is_plain) => {
            Ok(variable.value.clone())
        }
        (None, Some(variable)) => Err(StoreError::other(format!(
            "{} must be a region's name, such as eu-west-1",
            variable.name
        ))),
    }
}
