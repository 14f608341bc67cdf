//! Errors as clients see them: a status, and `{error: {code, message}}`.

use axum::Json;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use motiondeck_shared::error::Error;
use serde::Serialize;
use utoipa::ToSchema;

use super::limits::MAX_JSON_BYTES;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    TooSlow,
    DatasetChanged,
    LeaseGone,
    TooLarge,
    Busy,
    Internal,
    UpstreamGone,
    BudgetExceeded,
}

impl Code {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { error: Cause { code: self, message: message.into() } }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::BadRequest => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::DatasetChanged => StatusCode::CONFLICT,
            Self::LeaseGone => StatusCode::GONE,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            Self::UpstreamGone => StatusCode::BAD_GATEWAY,
            Self::BudgetExceeded => StatusCode::INSUFFICIENT_STORAGE,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Failure {
    pub error: Cause,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Cause {
    pub code: Code,
    /// What is wrong, and how to fix it.
    pub message: String,
}

impl Failure {
    /// A whole response, for a connection that has no request to answer and is about to close.
    pub fn as_last_response(&self) -> String {
        let status = self.error.code.status();
        let body = serde_json::json!(self).to_string();
        format!(
            "HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\
             connection: close\r\n\r\n{body}",
            body.len()
        )
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        if matches!(self.error.code, Code::Internal | Code::UpstreamGone) {
            // The operator can mend a store, a device or a source, and the client cannot.
            log::error!("{}", self.error.message);
        }
        (self.error.code.status(), Json(self)).into_response()
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Budget(_, _) => Code::BudgetExceeded,
            Error::NotFound(_) => Code::NotFound,
            Error::Query(_) => Code::BadRequest,
            Error::ServerGone(why) => {
                return Code::UpstreamGone.because(format!(
                    "this server's own source is away, so it has only the clips in its cache: {why}"
                ));
            }
            _ => Code::Internal,
        };
        code.because(error.to_string())
    }
}

impl From<BytesRejection> for Failure {
    fn from(rejection: BytesRejection) -> Self {
        Code::BadRequest.because(rejection.body_text())
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        let cause = rejection.body_text();
        Code::BadRequest.because(format!("{cause}; use an id that /v1/clips lists"))
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        let cause = rejection.body_text();
        let cause = cause.trim_start_matches("Failed to deserialize query string: ");
        Code::BadRequest.because(format!(
            "in the query: {cause}; give each key once, with commas in lists and no negative numbers"
        ))
    }
}

impl From<WebSocketUpgradeRejection> for Failure {
    fn from(rejection: WebSocketUpgradeRejection) -> Self {
        Code::BadRequest.because(rejection.body_text())
    }
}

/// Parses a JSON body, whatever its `Content-Type`, so that a bare `curl -d` works.
pub fn parse_json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, Failure> {
    if body.len() > MAX_JSON_BYTES {
        let most = bytesize::ByteSize(MAX_JSON_BYTES as u64);
        let why =
            format!("a JSON body is at most {most}; split it, or send a sample as safetensors");
        return Err(Code::TooLarge.because(why));
    }
    let bad = |cause: &dyn std::fmt::Display| {
        let cause = cause.to_string();
        let fix = match &cause {
            cause if cause.starts_with("clips") => {
                "`clips` is a list of ids; /v1/clips?q=NAME finds them"
            }
            cause if cause.contains("expected value") => {
                "send valid JSON, which has no NaN or Infinity"
            }
            _ => "/v1/openapi.json gives each key's shape",
        };
        Code::BadRequest.because(format!("in the JSON body: {cause}; {fix}"))
    };
    let mut json = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| bad(&error))?;
    json.end().map_err(|error| bad(&error))?;
    Ok(value)
}

/// With a JSON body the query means nothing, and an option put there would be lost.
pub fn refuse_query(query: Option<String>) -> Result<(), Failure> {
    match query.filter(|query| !query.is_empty()) {
        Some(query) => {
            Err(Code::BadRequest
                .because(format!("move `{query}` from the query into the JSON body")))
        }
        None => Ok(()),
    }
}

/// For a route that takes no options, where any that were sent would be lost.
pub fn refuse_options(query: Option<String>, body: &[u8]) -> Result<(), Failure> {
    if query.is_some_and(|query| !query.is_empty())
        || !matches!(body.trim_ascii(), b"" | b"{}" | b"null")
    {
        return Err(Code::BadRequest.because("this route takes no options; send no body or query"));
    }
    Ok(())
}

pub async fn no_such_route(uri: Uri) -> Failure {
    Code::NotFound.because(format!("there is no route {}; see /v1/openapi.json", uri.path()))
}

pub async fn no_such_method(method: Method, uri: Uri) -> Failure {
    let path = uri.path();
    Code::MethodNotAllowed.because(format!("{path} does not take {method}; see /v1/openapi.json"))
}
