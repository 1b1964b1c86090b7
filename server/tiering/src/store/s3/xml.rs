//! The little of S3's XML that is read here.

use object_store::path::Path;
use serde::Deserialize;

use crate::store::error::StoreError;

/// What an answer says of how its request went.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Outcome {
    code: Option<String>,
    /// Where STS puts the code.
    error: Option<Cause>,
    pub e_tag: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Cause {
    code: Option<String>,
}

/// The versions or the uploads of the keys that start with a prefix.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Listing {
    pub is_truncated: bool,
    #[serde(rename = "Version")]
    pub versions: Vec<Entry>,
    #[serde(rename = "DeleteMarker")]
    pub markers: Vec<Entry>,
    #[serde(rename = "Upload")]
    pub uploads: Vec<Entry>,
}

#[derive(Deserialize)]
pub struct Entry {
    #[serde(rename = "Key")]
    key: String,
    #[serde(rename = "VersionId", alias = "UploadId")]
    pub id: String,
}

impl Outcome {
    /// A body that is not XML says nothing.
    pub fn read(body: &str) -> Outcome {
        quick_xml::de::from_str(body).unwrap_or_default()
    }

    /// The error's.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref().or_else(|| self.error.as_ref()?.code.as_deref())
    }
}

impl Listing {
    /// Keeps the entries of `path` itself. The error does not quote the body, which echoes keys.
    pub fn read(body: &str, path: &Path) -> Result<Listing, StoreError> {
        let mut listing: Listing = quick_xml::de::from_str(body)
            .map_err(|_| StoreError::other("the store's listing is not understood"))?;
        for entries in [&mut listing.versions, &mut listing.markers, &mut listing.uploads] {
            entries.retain(|entry| entry.key == path.as_ref());
        }
        Ok(listing)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DECLARATION: &str = r#"<?xml version="1.0" encoding="UTF-8"?>"#;

    #[test]
    fn listing_has_the_entries_of_its_own_key_in_any_order() {
        let body = format!(
            r#"{DECLARATION}
            <ListVersionsResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">
              <Version><Key> a&amp;b/k</Key><VersionId>1</VersionId><Owner><ID>x</ID></Owner></Version>
              <DeleteMarker><Key> a&amp;b/k</Key><VersionId>2</VersionId></DeleteMarker>
              <Version><Key> a&amp;b/k/k</Key><VersionId>3</VersionId></Version>
              <Version><Key> a&#38;b/k</Key><VersionId>4&amp;</VersionId></Version>
              <Upload><Key> a&amp;b/k</Key><UploadId>5</UploadId></Upload>
              <IsTruncated>true</IsTruncated>
            </ListVersionsResult>"#
        );
        let listing = Listing::read(&body, &Path::parse(" a&b/k").unwrap()).unwrap();
        assert!(listing.is_truncated);
        let ids = [listing.versions, listing.markers, listing.uploads]
            .map(|entries| Vec::from_iter(entries.into_iter().map(|it| it.id)));
        assert_eq!(ids, [&["1", "4&"][..], &["2"], &["5"]]);
    }

    #[test]
    fn outcome_is_found_after_the_spaces_that_keep_a_connection_alive() {
        for start in [format!("{DECLARATION}\n  "), format!("  {DECLARATION}\n")] {
            let read = |body| Outcome::read(&format!("{start}{body}"));
            assert!(read("<Result><ETag>&quot;a&quot;</ETag></Result>").e_tag.is_some());
            assert_eq!(read("<Error><Code>A</Code></Error>").code(), Some("A"));
            assert_eq!(
                read("<Response><Error><Code>B</Code></Error></Response>").code(),
                Some("B")
            );
            assert_eq!(read("").code(), None);
        }
    }
}
