//! Rejects URLs where a local path is expected.

use std::io;
use std::path::Path;

/// Schemes that mark a URL even before a single slash. Path libraries normalise `s3://bucket` to
/// `s3:/bucket`, and Hadoop writes URLs in that form itself.
const SCHEMES: [&str; 17] = [
    "abfs", "abfss", "adl", "az", "dbfs", "file", "ftp", "gcs", "gs", "hdfs", "hf", "http",
    "https", "s3", "s3a", "wasb", "wasbs",
];

/// Fails if `path` is a URL, with a message that names the scheme. `./s3:/x` is a local path.
pub fn refuse_url(path: &Path) -> io::Result<()> {
    let text = path.to_string_lossy();
    let Some((scheme, rest)) = text.split_once(":/") else { return Ok(()) };
    let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
        && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    if is_scheme && (rest.starts_with('/') || SCHEMES.contains(&&*scheme.to_ascii_lowercase())) {
        let message = format!("the URL scheme {scheme} is not supported: pass a local path");
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_refused_and_paths_with_colons_are_not() {
        for url in ["s3://b/x", "S3:/b", "git+ssh://h/r", "file:///tmp", "dbfs:/mnt"] {
            assert!(refuse_url(url.as_ref()).is_err(), "{url}");
        }
        for path in ["./s3://b", "/s3://b", "v2:/x", "at=10:/x", "a/b://c", "s3:b", "s3"] {
            assert!(refuse_url(path.as_ref()).is_ok(), "{path}");
        }
    }
}
