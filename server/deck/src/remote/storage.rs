//! Setting up object_store for a bucket or a web server.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};
use reqwest::Url;

use super::aws_profile::{Profile, ProfileKeys, is_word};
use super::connector::Connector;
use super::fault::Fault;

/// Set to 1, it allows asking the cloud's metadata service for keys.
const ROLE_VARIABLE: &str = "MOTIONDECK_AWS_ROLE";

/// One object of a store.
pub struct Location {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
    /// The keys that the store signs with, if they can be read again.
    pub keys: Option<Arc<ProfileKeys>>,
}

impl Location {
    pub fn on_the_web(url: &Url) -> Result<Self, Fault> {
        let if_denied = "if the URL is signed, it may have expired".into();
        let builder = HttpBuilder::new().with_url(url.as_str()).with_retry(no_retries());
        let store = builder.with_http_connector(Connector { if_denied }).build();
        let store = store.map_err(|_| Fault::Refused("it is not a URL of a file".into()))?;
        Ok(Self { store: Arc::new(store), path: Path::default(), keys: None })
    }

    pub fn in_bucket(bucket: &str, key: &str) -> Result<Self, Fault> {
        let Signing { builder, keys, if_denied } = Signing::choose(from_environment())?;
        check_settings(&builder, bucket)?;
        let builder = builder.with_bucket_name(bucket).with_retry(no_retries());
        let builder = builder.with_http_connector(Connector { if_denied: if_denied.into() });
        let unusable = |why| Fault::Refused(format!("the AWS_* variables are unusable: {why}"));
        let store = Arc::new(builder.build().map_err(unusable)?);
        let path = Path::parse(key).map_err(|why| Fault::Refused(why.to_string()))?;
        Ok(Self { store, path, keys })
    }
}

/// A builder that has its keys, and what to say if the bucket refuses those.
struct Signing {
    builder: AmazonS3Builder,
    keys: Option<Arc<ProfileKeys>>,
    if_denied: String,
}

impl Signing {
    /// The variables' keys, or else the machine's role if that is allowed, or else the profile's.
    fn choose(builder: AmazonS3Builder) -> Result<Self, Fault> {
        use AmazonS3ConfigKey::{AccessKeyId, SecretAccessKey, SkipSignature, Token};
        let has = |key| builder.get_config_value(&key).is_some();
        let skips_signature = builder.get_config_value(&SkipSignature).is_some_and(|value| {
            ["1", "true", "on", "yes", "y"].contains(&value.to_ascii_lowercase().as_str())
        });
        let if_denied = if skips_signature {
            "it was read anonymously, so unset AWS_SKIP_SIGNATURE"
        } else if has(AccessKeyId) && has(Token) {
            "check the AWS_* keys, which are temporary: variables cannot be renewed during a run, \
             so unset them and keep the keys in a profile in ~/.aws"
        } else if has(AccessKeyId) || has(SecretAccessKey) {
            "check the AWS_* keys and what they may read"
        } else if std::env::var_os(ROLE_VARIABLE).is_some_and(|it| it == "1") {
            "check what this machine's role may read"
        } else {
            return Self::with_profile(builder, Profile::from_environment());
        };
        Ok(Self { builder, keys: None, if_denied: if_denied.into() })
    }

    fn with_profile(mut builder: AmazonS3Builder, profile: Profile) -> Result<Self, Fault> {
        use AmazonS3ConfigKey::{Endpoint, Region};
        let settings = profile.settings()?;
        let name = &profile.name;
        let Some(keys) = profile.keys(&settings)? else {
            let if_denied = format!(
                "it was read anonymously, since the AWS profile `{name}` has neither keys nor a \
                 credential_process; give it one, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or set {ROLE_VARIABLE}=1 for this machine's role"
            );
            // Unsigned requests need no keys, so nothing goes looking for any.
            return Ok(Self { builder: builder.with_skip_signature(true), keys: None, if_denied });
        };
        for (key, setting, is_sound) in
            [(Region, "region", is_name as fn(&str) -> bool), (Endpoint, "endpoint_url", is_url)]
        {
            if let (None, Some(value)) = (builder.get_config_value(&key), settings.get(setting)) {
                if !is_sound(value) {
                    return Err(profile.unusable(&format!("its {setting} is malformed")));
                }
                builder = builder.with_config(key, value);
            }
        }
        let if_denied = format!(
            "renew the keys of the AWS profile `{name}`, which the next read takes up, and check \
             what they may read; AWS_SKIP_SIGNATURE=true reads a public bucket without them"
        );
        let keys = Arc::new(ProfileKeys::new(profile, keys));
        Ok(Self { builder: builder.with_credentials(keys.clone()), keys: Some(keys), if_denied })
    }
}

/// Reads the `AWS_*` variables. Unlike `AmazonS3Builder::from_env`, it takes an empty one as unset.
fn from_environment() -> AmazonS3Builder {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase();
        let value = value.to_str().map(str::trim).filter(|value| !value.is_empty())?;
        Some((name.parse().ok()?, value.to_owned()))
    });
    settings.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}

/// Refuses settings that do not fit in a URL or a header, on which object_store would panic.
fn check_settings(builder: &AmazonS3Builder, bucket: &str) -> Result<(), Fault> {
    use AmazonS3ConfigKey::*;
    let checks = [
        (
            Endpoint,
            is_url as fn(&str) -> bool,
            "AWS_ENDPOINT_URL is no URL; write it as in https://HOST:PORT",
        ),
        (S3Endpoint, is_url, "AWS_ENDPOINT_URL_S3 is no URL; write it as in https://HOST:PORT"),
        (Region, is_name, "AWS_REGION is no region; write it as in us-east-1"),
        (AccessKeyId, is_word, "AWS_ACCESS_KEY_ID has a stray character; copy it again"),
        (Token, is_word, "AWS_SESSION_TOKEN has a stray character; copy it again"),
    ];
    for (key, is_sound, why) in checks {
        if builder.get_config_value(&key).is_some_and(|value| !is_sound(&value)) {
            return Err(Fault::Refused(why.into()));
        }
    }
    let why = "a bucket's name has only letters, digits, dots and dashes; give a host in \
               AWS_ENDPOINT_URL";
    if is_name(bucket) { Ok(()) } else { Err(Fault::Refused(why.into())) }
}

fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn is_url(text: &str) -> bool {
    let has_scheme = text.starts_with("http://") || text.starts_with("https://");
    has_scheme && Url::parse(text).is_ok() && text.parse::<http::Uri>().is_ok()
}

/// Turns object_store's retries off. `RetryPolicy` takes their place, and covers checksums too.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}
