//! Setting up object_store for a bucket or a web server.

use std::sync::Arc;

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::http::HttpBuilder;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use reqwest::{StatusCode, Url, header};

use super::fault::Fault;
use super::network;

/// Set to 1, it allows asking the cloud's metadata service for keys.
const ROLE_VARIABLE: &str = "MOTIONDECK_AWS_ROLE";
pub const REPLACED: &str =
    "the file was replaced after it was opened; call refresh(), or open it again";

/// One object of a store.
pub struct Location {
    pub store: Arc<dyn ObjectStore>,
    pub path: Path,
}

impl Location {
    pub fn on_the_web(url: &Url) -> Result<Self, Fault> {
        let transport = Transport { if_denied: "if the URL is signed, it may have expired" };
        let builder = HttpBuilder::new().with_url(url.as_str()).with_http_connector(transport);
        let store = builder.with_retry(no_retries()).build();
        let store = store.map_err(|_| Fault::Refused("it is not a URL of a file".into()))?;
        Ok(Self { store: Arc::new(store), path: Path::default() })
    }

    pub fn in_bucket(bucket: &str, key: &str) -> Result<Self, Fault> {
        let builder = from_environment().with_bucket_name(bucket).with_retry(no_retries());
        check_settings(&builder, bucket)?;
        let has = |key| builder.get_config_value(&key).is_some();
        let has_keys =
            has(AmazonS3ConfigKey::AccessKeyId) || has(AmazonS3ConfigKey::SecretAccessKey);
        let builder = if has_keys || std::env::var_os(ROLE_VARIABLE).is_some_and(|it| it == "1") {
            let if_denied = "check the AWS_* keys and what they may read";
            builder.with_http_connector(Transport { if_denied })
        } else {
            // Unsigned requests need no keys, so nothing goes looking for any.
            let if_denied = "it was read anonymously, so set AWS_ACCESS_KEY_ID and \
                AWS_SECRET_ACCESS_KEY, or MOTIONDECK_AWS_ROLE=1 for this machine's role";
            builder.with_skip_signature(true).with_http_connector(Transport { if_denied })
        };
        let unusable = |why| Fault::Refused(format!("the AWS_* variables are unusable: {why}"));
        let store = Arc::new(builder.build().map_err(unusable)?);
        let path = Path::parse(key).map_err(|why| Fault::Refused(why.to_string()))?;
        Ok(Self { store, path })
    }
}

/// As `AmazonS3Builder::from_env`, but a variable that is empty counts as unset.
fn from_environment() -> AmazonS3Builder {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase();
        let value = value.to_str().map(str::trim).filter(|value| !value.is_empty())?;
        Some((name.parse().ok()?, value.to_owned()))
    });
    settings.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}

/// object_store panics on what does not fit in a URL or a header.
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

fn is_word(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn is_url(text: &str) -> bool {
    let has_scheme = text.starts_with("http://") || text.starts_with("https://");
    has_scheme && Url::parse(text).is_ok() && text.parse::<axum::http::Uri>().is_ok()
}

/// Ours cover wrong checksums too, and are the same for servers.
fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// Carries object_store's requests on this process's connections, and explains refusals while
/// their status and headers are at hand.
#[derive(Clone, Copy, Debug)]
struct Transport {
    if_denied: &'static str,
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(*self))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let fail = |fault| HttpError::new(HttpErrorKind::Unknown, fault);
        let wants_range = request.headers().contains_key(header::RANGE);
        let response = network::client(request.uri().host()).map_err(fail)?.call(request).await?;
        self.fault_in(&response, wants_range).map_or(Ok(response), |fault| Err(fail(fault)))
    }
}

impl Transport {
    fn fault_in(self, response: &HttpResponse, wants_range: bool) -> Option<Fault> {
        let status = response.status();
        let region = response.headers().get("x-amz-bucket-region").and_then(|it| it.to_str().ok());
        let why = match (status, region) {
            (StatusCode::OK, _) if wants_range => {
                "the host ignores `Range` and sends whole files, \
                as `python -m http.server` does; download the file, or serve it with one that \
                takes ranges, such as nginx"
                    .into()
            }
            _ if status.is_success() => return None,
            (StatusCode::MOVED_PERMANENTLY | StatusCode::BAD_REQUEST, Some(region)) => {
                format!("it answers {status}; set AWS_REGION={region}, where the bucket is")
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, _) => {
                format!("it answers {status}; {}", self.if_denied)
            }
            (StatusCode::NOT_FOUND, _) => {
                format!("it answers {status}, so the name is wrong or the file was deleted")
            }
            (StatusCode::RANGE_NOT_SATISFIABLE, _) => format!("it is empty, or {REPLACED}"),
            _ => match Fault::if_passing(status) {
                None => format!("it answers {status}; check the URL"),
                passing => return passing,
            },
        };
        Some(Fault::Refused(why))
    }
}
