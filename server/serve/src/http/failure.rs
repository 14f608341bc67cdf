//! Errors as clients see them: a status, and `{error: {code, message}}`.

use std::fmt::Display;

use axum::Json;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use motiondeck_shared::error::Error;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest = 400,
    Unauthorized = 401,
    Forbidden = 403,
    NotFound = 404,
    MethodNotAllowed = 405,
    TooSlow = 408,
    DatasetChanged = 409,
    LeaseGone = 410,
    TooLarge = 413,
    Busy = 429,
    Internal = 500,
    UpstreamGone = 502,
    BudgetExceeded = 507,
}

impl Code {
    pub fn because(self, message: impl Display) -> Failure {
        Failure { error: Cause { code: self, message: message.to_string() } }
    }

    fn status(self) -> StatusCode {
        StatusCode::from_u16(self as u16).expect("each code is numbered by its status")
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
    pub fn bad_request(message: impl Display) -> Self {
        Code::BadRequest.because(message)
    }

    pub fn internal(message: impl Display) -> Self {
        Code::Internal.because(message)
    }

    /// The failure as raw HTTP, for a connection that closes before hyper has parsed a request.
    pub fn to_final_response(&self) -> String {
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
            // Only the operator can fix a store, a device or a source.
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
        code.because(error)
    }
}

pub async fn no_such_route(uri: Uri) -> Failure {
    Code::NotFound.because(format!("there is no route {}; see /v1/openapi.json", uri.path()))
}

pub async fn no_such_method(method: Method, uri: Uri) -> Failure {
    let path = uri.path();
    Code::MethodNotAllowed.because(format!("{path} does not take {method}; see /v1/openapi.json"))
}
