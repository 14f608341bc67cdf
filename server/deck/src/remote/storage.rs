//! Setting up object_store for a bucket or a web server.

use std::ops::Range;
use std::sync::Arc;

use arc_swap::ArcSwap;
use async_trait::async_trait;
use futures_util::StreamExt;
use motiondeck_cache::fork::PerProcess;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{
    ClientOptions, GetOptions, ObjectMeta, ObjectStore, RetryConfig, StaticCredentialProvider,
};
use reqwest::{StatusCode, Url, header};
use tokio::sync::Mutex;

use super::aws_profile::{Profile, Section, is_word};
use super::network;
use super::network::{Fault, RetryPolicy};

/// Set to 1, it allows asking the cloud's metadata service for keys.
const ROLE_VARIABLE: &str = "MOTIONDECK_AWS_ROLE";

type Fetched = (ObjectMeta, Vec<u8>);
type Store = Box<dyn ObjectStore>;
type Check = fn(&str) -> bool;

/// One object of a store.
pub struct Location {
    store: ArcSwap<Store>,
    path: Path,
    /// The profile whose keys the store signs with, and how to build the store with newer ones.
    signer: Option<(Profile, AmazonS3Builder)>,
    /// Held while renewing, so that requests that were refused together share one renewal.
    renewal: PerProcess<Mutex<()>>,
}

impl Location {
    fn new(store: Store, path: Path) -> Self {
        let store = ArcSwap::from_pointee(store);
        Self { store, path, signer: None, renewal: PerProcess::new() }
    }

    pub fn on_the_web(url: &Url) -> Result<Self, Fault> {
        let if_denied = "if the URL is signed, it may have expired".into();
        let builder = HttpBuilder::new().with_url(url.as_str()).with_retry(no_retries());
        let store = builder.with_http_connector(Connector { if_denied }).build();
        let store = store.map_err(|_| Fault::Refused("it is not a URL of a file".into()))?;
        Ok(Self::new(Box::new(store), Path::default()))
    }

    /// Signs with the variables' keys, or else the machine's role if that is allowed, or else the
    /// profile's keys.
    pub fn in_bucket(bucket: &str, key: &str) -> Result<Self, Fault> {
        let mut builder = from_environment().with_bucket_name(bucket).with_retry(no_retries());
        let mut signer = None;
        let if_denied = if let Some(advice) = advice_for_variables(&builder) {
            advice.into()
        } else {
            let profile = Profile::from_environment();
            let name = profile.name.clone();
            if let (settings, Some(keys)) = profile.read()? {
                builder = signing(with_defaults(builder, &profile, &settings)?, keys);
                signer = Some(profile);
                format!(
                    "renew the keys of the AWS profile `{name}`, which the next read takes up, and \
                     check what they may read; AWS_SKIP_SIGNATURE=true reads a public bucket \
                     without them"
                )
            } else {
                // Unsigned requests need no keys, so nothing goes looking for any.
                builder = builder.with_skip_signature(true);
                format!(
                    "it was read anonymously, since the AWS profile `{name}` has neither keys nor \
                     a credential_process; give it one, set AWS_ACCESS_KEY_ID and \
                     AWS_SECRET_ACCESS_KEY, or set {ROLE_VARIABLE}=1 for this machine's role"
                )
            }
        };
        check_settings(&builder, bucket)?;
        let builder = builder.with_http_connector(Connector { if_denied: if_denied.into() });
        let store = build(builder.clone())?;
        let path = Path::parse(key).map_err(|why| Fault::Refused(why.to_string()))?;
        Ok(Self { signer: signer.map(|profile| (profile, builder)), ..Self::new(store, path) })
    }

    /// Reads a range, as far as the object reaches. If a profile's keys are refused, it reads them
    /// again and asks once more. That costs one request, and needs neither an expiry time, which
    /// the credentials file does not have, nor a clock that agrees with the bucket's.
    pub async fn get(&self, range: Range<u64>, policy: RetryPolicy) -> Result<Fetched, Fault> {
        let get = async |store: &Store| {
            let options = GetOptions { range: Some(range.clone().into()), ..GetOptions::default() };
            let answer = policy.in_time(store.get_opts(&self.path, options)).await?;
            let answer = answer.map_err(|error| Fault::of(&error))?;
            let found = answer.meta.clone();
            let length = (answer.range.end - answer.range.start) as usize;
            match policy.collect(answer.into_stream(), length).await? {
                bytes if bytes.len() == length => Ok((found, bytes)),
                _ => Err(Fault::Damaged("the answer is shorter than its range".into())),
            }
        };
        let used = self.store.load_full();
        let (profile, builder) = match (get(&used).await, &self.signer) {
            (Err(Fault::Denied(_)), Some(signer)) => signer,
            (settled, _) => return settled,
        };
        let turn = self.renewal.get().lock().await;
        if Arc::ptr_eq(&used, &self.store.load()) {
            let reader = profile.clone();
            let read = tokio::task::spawn_blocking(move || reader.read()).await;
            let (_, keys) = read.map_err(|why| Fault::Refused(why.to_string()))??;
            let keys = keys.ok_or_else(|| profile.unusable("its keys are gone; renew them"))?;
            self.store.store(Arc::new(build(signing(builder.clone(), keys))?));
        }
        drop(turn);
        get(&self.store.load_full()).await
    }
}

/// What to say if the bucket refuses a request, where the variables decide how that is signed.
fn advice_for_variables(builder: &AmazonS3Builder) -> Option<&'static str> {
    use AmazonS3ConfigKey::{AccessKeyId, SecretAccessKey, SkipSignature, Token};
    let has = |key| builder.get_config_value(&key).is_some();
    let is_true = |it: String| ["1", "true", "on", "yes", "y"].contains(&&*it.to_ascii_lowercase());
    Some(if builder.get_config_value(&SkipSignature).is_some_and(is_true) {
        "it was read anonymously, so unset AWS_SKIP_SIGNATURE"
    } else if has(AccessKeyId) && has(Token) {
        "check the AWS_* keys, which are temporary: variables cannot be renewed during a run, so \
         unset them and keep the keys in a profile in ~/.aws"
    } else if has(AccessKeyId) || has(SecretAccessKey) {
        "check the AWS_* keys and what they may read"
    } else if std::env::var_os(ROLE_VARIABLE)? == "1" {
        "check what this machine's role may read"
    } else {
        return None;
    })
}

/// Takes the region and the endpoint from a profile's settings, where no variable gives them.
fn with_defaults(
    mut builder: AmazonS3Builder,
    profile: &Profile,
    settings: &Section,
) -> Result<AmazonS3Builder, Fault> {
    use AmazonS3ConfigKey::{Endpoint, Region};
    let defaults = [(Region, "region", is_name as Check), (Endpoint, "endpoint_url", is_url)];
    for (key, setting, is_sound) in defaults {
        if let (None, Some(value)) = (builder.get_config_value(&key), settings.get(setting)) {
            if !is_sound(value) {
                return Err(profile.unusable(&format!("its {setting} is malformed")));
            }
            builder = builder.with_config(key, value);
        }
    }
    Ok(builder)
}

fn signing(builder: AmazonS3Builder, keys: AwsCredential) -> AmazonS3Builder {
    builder.with_credentials(Arc::new(StaticCredentialProvider::new(keys)))
}

fn build(builder: AmazonS3Builder) -> Result<Store, Fault> {
    let unusable = |why| Fault::Refused(format!("the AWS_* variables are unusable: {why}"));
    Ok(Box::new(builder.build().map_err(unusable)?))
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
    let checks: [(_, Check, _); _] = [
        (Endpoint, is_url, "AWS_ENDPOINT_URL is no URL; write it as in https://HOST:PORT"),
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

pub const REPLACED: &str =
    "the file was replaced after it was opened; call refresh(), or open it again";
/// S3's code comes at the start of its error.
const MOST_ERROR_BYTES: usize = 4 << 10;
/// The codes for a session token that S3 no longer takes. They come with a 400, and not a 403.
const TOKEN_CODES: [&str; 3] = ["ExpiredToken", "InvalidToken", "TokenRefreshRequired"];

/// Carries object_store's requests on this process's connections, and explains refusals while their
/// status, headers and body are at hand.
#[derive(Clone, Debug)]
struct Connector {
    /// What to do if the keys, or the URL's signature, are not accepted.
    if_denied: Arc<str>,
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let fail = |fault| HttpError::new(HttpErrorKind::Unknown, fault);
        let wants_range = request.headers().contains_key(header::RANGE);
        let response = network::client(request.uri().host()).map_err(fail)?.call(request).await?;
        match response.status() {
            StatusCode::OK if wants_range => Err(fail(Fault::Refused(
                "the host ignores `Range` and sends whole files, as `python -m http.server` does; \
                 download the file, or serve it with one that takes ranges, such as nginx"
                    .into(),
            ))),
            status if status.is_success() => Ok(response),
            _ => Err(fail(self.explain(response).await)),
        }
    }
}

impl Connector {
    async fn explain(&self, response: HttpResponse) -> Fault {
        let status = response.status();
        let region = response.headers().get("x-amz-bucket-region");
        let region = region.and_then(|region| region.to_str().ok()).map(str::to_owned);
        let code = error_code(response).await;
        let said = code.as_ref().map_or(status.to_string(), |code| format!("{status} ({code})"));
        let answer = format!("it answers {said}");
        let code = code.as_deref().unwrap_or_default();
        let is_denied = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
            || TOKEN_CODES.contains(&code);
        Fault::Refused(match (status, region) {
            _ if code == "RequestTimeTooSkewed" => format!("{answer}; set this machine's clock"),
            _ if is_denied => return Fault::Denied(format!("{answer}; {}", self.if_denied)),
            (StatusCode::MOVED_PERMANENTLY | StatusCode::BAD_REQUEST, Some(region)) => {
                format!("{answer}; set AWS_REGION={region}, where the bucket is")
            }
            (StatusCode::NOT_FOUND, _) => {
                format!("{answer}, so the name is wrong or the file was deleted")
            }
            (StatusCode::RANGE_NOT_SATISFIABLE, _) => format!("it is empty, or {REPLACED}"),
            _ if let Some(fault) = Fault::transient(status, &said) => return fault,
            _ => format!("{answer}; check the URL"),
        })
    }
}

/// The `<Code>` of an S3 error. The rest of the body may quote the key id and the session token.
async fn error_code(response: HttpResponse) -> Option<String> {
    let mut pieces = response.into_body().bytes_stream();
    let mut body = Vec::new();
    while body.len() < MOST_ERROR_BYTES
        && let Some(Ok(piece)) = pieces.next().await
    {
        body.extend_from_slice(&piece);
    }
    let body = String::from_utf8_lossy(&body);
    let (code, _) = body.split_once("<Code>")?.1.split_once("</Code>")?;
    let is_name = (1..=64).contains(&code.len()) && code.chars().all(|c| c.is_ascii_alphanumeric());
    is_name.then(|| code.into())
}
