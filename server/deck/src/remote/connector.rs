//! Carries object_store's requests on this process's connections, and explains refusals while their
//! status, headers and body are at hand.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::StreamExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::{StatusCode, header};

use super::fault::Fault;
use super::network;

pub const REPLACED: &str =
    "the file was replaced after it was opened; call refresh(), or open it again";
/// S3's code comes at the start of its error.
const MOST_ERROR_BYTES: usize = 4 << 10;
/// The codes for a session token that S3 no longer takes. They come with a 400, and not a 403.
const TOKEN_CODES: [&str; 3] = ["ExpiredToken", "InvalidToken", "TokenRefreshRequired"];

#[derive(Clone, Debug)]
pub struct Connector {
    /// What to do if the keys, or the URL's signature, are not accepted.
    pub if_denied: Arc<str>,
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
            _ if Fault::is_transient(status) => return Fault::overloaded(said),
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
