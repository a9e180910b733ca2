//! The URLs of objects, and the settings that make a client for a bucket.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::multipart::MultipartStore;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

use crate::{Error, Result};

/// A request fails if the store is silent for this long. A part of an upload gets longer, because the
/// store says nothing while it receives.
const SILENCE: Duration = Duration::from_secs(10);
const SILENCE_IN_UPLOAD: Duration = Duration::from_secs(120);

/// Settings for object stores, which come before the environment's. Their names are the environment's
/// too, in either case, such as `aws_endpoint_url`. `Debug` shows no values.
///
/// ```
/// let options = gpushuffle_files::StorageOptions::from_iter([("aws_secret_access_key", "hunter2")]);
/// assert!(!format!("{options:?}").contains("hunter2"));
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct StorageOptions(BTreeMap<String, String>);

impl<K: AsRef<str>, V: Into<String>> FromIterator<(K, V)> for StorageOptions {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        StorageOptions(
            pairs
                .into_iter()
                .map(|(key, value)| (key.as_ref().to_ascii_lowercase(), value.into()))
                .collect(),
        )
    }
}

impl fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Cloud {
    Amazon,
    Google,
    Azure,
}

/// A bucket, or an Azure container.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BucketName(Cloud, pub(super) String);

pub(super) trait Store: ObjectStore + MultipartStore {}

impl<T: ObjectStore + MultipartStore> Store for T {}

/// Splits a URL into its bucket and its key, which has no slash at either end. One slash after the scheme
/// is enough, since Python's `pathlib` leaves only one.
pub(super) fn split_url(path: &Path) -> Option<(BucketName, &str)> {
    let (scheme, rest) = path.to_str()?.split_once(":/")?;
    let cloud = match &*scheme.to_ascii_lowercase() {
        "s3" | "s3a" => Cloud::Amazon,
        "gs" => Cloud::Google,
        "az" => Cloud::Azure,
        _ => return None,
    };
    let rest = rest.strip_prefix('/').unwrap_or(rest);
    let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
    Some((BucketName(cloud, bucket.to_owned()), key.trim_end_matches('/')))
}

/// Whether a path names objects in a store, as `s3://`, `gs://` and `az://` do.
pub fn is_object_url(path: impl AsRef<Path>) -> bool {
    split_url(path.as_ref()).is_some()
}

/// Refuses other URLs, which would be taken for local paths, and any that has credentials. The error
/// shows only the scheme of those.
pub(in crate::storage) fn check_url(path: &Path) -> Result<()> {
    if gpushuffle::memory::internal::refuse_url(path).is_ok() && !is_object_url(path) {
        return Ok(());
    }
    let text = path.to_string_lossy();
    let (scheme, rest) = text.split_once(':').unwrap_or_default();
    let query = rest.split_once('?').unwrap_or_default().1.to_ascii_lowercase();
    let host = rest.trim_start_matches('/').split('/').next().unwrap_or_default();
    let has_credentials =
        host.contains(['@', ':']) || query.contains("sig=") || query.contains("signature=");
    let is_name = |text: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
    };
    let reason = match split_url(path) {
        None => format!(
            "the URL scheme {scheme} is not supported: pass a local path, or s3://, gs:// or az://"
        ),
        Some(_) if has_credentials => {
            "a URL cannot have credentials or a port: set them in the environment".to_owned()
        }
        Some((BucketName(_, name), _)) if !is_name(&name) => {
            "it does not begin with a bucket's name".to_owned()
        }
        Some(_) => return Ok(()),
    };
    let path = if has_credentials { format!("{scheme}://...").into() } else { path.to_owned() };
    Err(Error::UnsupportedUrl { path, reason })
}

/// The variables that have one of these prefixes, with their names in lower case.
fn environment(prefixes: &[&str]) -> impl Iterator<Item = (String, String)> {
    let text = |(name, value): (OsString, OsString)| {
        Some((name.to_str()?.to_ascii_lowercase(), value.into_string().ok()?))
    };
    std::env::vars_os()
        .filter_map(text)
        .filter(|(name, _)| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

fn is_secret(name: &str) -> bool {
    let has = |word: &&str| name.contains(word);
    ["key", "secret", "token", "sas"].iter().any(has) && !["kms", "bucket_key"].iter().any(has)
}

impl StorageOptions {
    /// The values that no message may have, from these options and the environment.
    pub(super) fn secrets(&self) -> Vec<String> {
        let of_clouds = environment(&["aws_", "azure_", "google_"]);
        // Hiding a very short value would garble the message, and show what the value is.
        of_clouds
            .chain(self.0.clone())
            .filter(|(name, value)| is_secret(name) && value.len() >= 6)
            .map(|(_, value)| value)
            .collect()
    }

    /// The variables that have these prefixes, and then these options. An endpoint or a credential among the
    /// options replaces all those of the environment, which could otherwise outrank it or mix with it.
    fn over_environment(&self, prefixes: &[&str]) -> Vec<(String, String)> {
        let is_endpoint: fn(&str) -> bool = |name| name.contains("endpoint");
        let replaced = Vec::from_iter(
            [is_endpoint, is_secret]
                .into_iter()
                .filter(|is_kind| self.0.keys().any(|name| is_kind(name))),
        );
        let kept =
            environment(prefixes).filter(|(name, _)| !replaced.iter().any(|is_kind| is_kind(name)));
        kept.chain(self.0.clone()).collect()
    }

    pub(super) fn connect(
        &self,
        BucketName(cloud, name): &BucketName,
        is_for_parts: bool,
    ) -> object_store::Result<Arc<dyn Store>> {
        let is_known = |key: &str| {
            key.parse::<AmazonS3ConfigKey>().is_ok()
                || key.parse::<GoogleConfigKey>().is_ok()
                || key.parse::<AzureConfigKey>().is_ok()
        };
        if let Some(key) = self.0.keys().find(|key| !is_known(key)) {
            return Err(object_store::Error::UnknownConfigurationKey {
                store: "storage_options",
                key: key.clone(),
            });
        }
        // This fails only if the program has chosen a provider already, which is then used.
        #[allow(deprecated, reason = "it only lacks post-quantum key exchange")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let silence = if is_for_parts { SILENCE_IN_UPLOAD } else { SILENCE };
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(50),
            max_backoff: Duration::from_secs(3),
            base: 2.0,
        };
        let retry = RetryConfig { backoff, max_retries: 12, retry_timeout: 2 * silence };
        let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(silence);
        // The builders have the same methods, and no common trait.
        macro_rules! build {
            ($builder:ty, $prefixes:expr, $with_name:ident) => {{
                let mut builder = <$builder>::new().with_client_options(client).with_retry(retry);
                for (key, value) in self.over_environment(&$prefixes) {
                    if let Ok(key) = key.parse() {
                        builder = builder.with_config(key, value);
                    }
                }
                Arc::new(builder.$with_name(name).build()?)
            }};
        }
        Ok(match cloud {
            Cloud::Amazon => build!(AmazonS3Builder, ["aws_"], with_bucket_name),
            Cloud::Google => {
                build!(GoogleCloudStorageBuilder, ["google_", "service_account"], with_bucket_name)
            }
            Cloud::Azure => {
                build!(MicrosoftAzureBuilder, ["azure_", "identity_endpoint"], with_container_name)
            }
        })
    }
}
