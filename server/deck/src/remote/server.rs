//! Requests to a motiondeck server, and what its refusals mean.

use std::time::Duration;

use bytes::Bytes;
use motiondeck_shared::error::Result;
use reqwest::{Response, StatusCode, Url};
use serde::Serialize;

use super::address::Address;
use super::fault::Fault;
use super::network;
use super::patience::Patience;
use super::protocol::{VERSION, VERSION_HEADER, seal, version_clash};
use crate::token::Token;

const IMPORT_POLL: Duration = Duration::from_millis(100);
const MAX_REFUSAL_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Server {
    pub address: Address,
    url: Url,
    token: Option<Token>,
    patience: Patience,
}

impl Server {
    pub fn new(address: &Address, url: &Url, token: Option<&str>) -> Result<Self> {
        let token = Token::find(token)?;
        let patience = Patience::from_environment()?;
        Ok(Self { address: address.clone(), url: url.clone(), token, patience })
    }

    /// Asks until `accept` takes an answer, which has at most `limit` bytes.
    pub async fn ask<T>(
        &self,
        path: &str,
        request: &impl Serialize,
        limit: usize,
        mut accept: impl FnMut(&[u8]) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let body = Bytes::from(seal(request));
        self.patience.persist(async || accept(&self.post(path, body.clone(), limit).await?)).await
    }

    /// One attempt.
    pub async fn post(&self, path: &str, body: Bytes, limit: usize) -> Result<Vec<u8>, Fault> {
        loop {
            let response = self.send(path, body.clone()).await?;
            let status = response.status();
            let version = response.headers().get(VERSION_HEADER);
            let version = version.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
            let answer = Box::pin(response.bytes_stream());
            match version {
                Some(theirs) if theirs != VERSION => {
                    return Err(Fault::Refused(version_clash(&theirs, VERSION)));
                }
                Some(_) if status == StatusCode::ACCEPTED => tokio::time::sleep(IMPORT_POLL).await,
                Some(_) if status.is_success() => {
                    return self.patience.collect(answer, limit).await;
                }
                _ => {
                    let body = self.patience.collect(answer, MAX_REFUSAL_BYTES).await;
                    // A 403 comes from ahead of the routes, and so without their version.
                    let is_ours = version.is_some() || status == StatusCode::FORBIDDEN;
                    return Err(self.refusal(status, is_ours.then_some(body?)));
                }
            }
        }
    }

    async fn send(&self, path: &str, body: Bytes) -> Result<Response, Fault> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        let mut request =
            network::client(url.host_str())?.post(url).header(VERSION_HEADER, VERSION);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal());
        }
        self.patience.hear(request.body(body).send()).await?.map_err(|error| Fault::of(&error))
    }

    /// `body` is there if its message is the one to show.
    fn refusal(&self, status: StatusCode, body: Option<Vec<u8>>) -> Fault {
        let json = body.and_then(|body| serde_json::from_slice::<serde_json::Value>(&body).ok());
        let message = json.as_ref().and_then(|json| json["error"]["message"].as_str());
        Fault::Refused(match (status, message) {
            (StatusCode::TOO_MANY_REQUESTS | StatusCode::BAD_GATEWAY, Some(message)) => {
                return Fault::Away(message.into());
            }
            (_, Some(message)) => message.into(),
            (StatusCode::UNAUTHORIZED, _) if self.token.is_some() => {
                "the token is wrong; use the one that the server was started with".into()
            }
            (StatusCode::UNAUTHORIZED, _) => {
                "it needs a token; set MOTIONDECK_TOKEN, or give `connect` a `token`".into()
            }
            (StatusCode::FORBIDDEN, _) => {
                format!("it answers {status}, as no motiondeck server would; check any proxy")
            }
            _ => match Fault::if_passing(status) {
                Some(passing) => return passing,
                None => format!(
                    "it answers {status}, so it is not a motiondeck server, or is older than \
                     {VERSION}; use the URL that `serve` printed, or the whole URL of a .deck"
                ),
            },
        })
    }
}
