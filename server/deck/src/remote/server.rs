//! The dataset protocol over HTTP, and what a server's refusals mean.
//!
//! Each request is a `POST` of one sealed [`DatasetRequest`]. The server answers 202 for as long as
//! it is importing the variant that was asked for.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use motiondeck_shared::codec;
use motiondeck_shared::error::Result;
use reqwest::{Response, StatusCode, Url};

use super::Address;
use super::network::{self, Fault, LOAD_BYTES, RetryPolicy};
use crate::client::{ClipBatch, DAMAGED, Transport};
use crate::protocol::{
    DatasetRequest, MAX_ANSWER_BYTES, VERSION, VERSION_HEADER, seal, unseal, version_mismatch,
};
use crate::token::Token;

const CONNECTIONS: usize = 4;
const IMPORT_POLL: Duration = Duration::from_millis(100);
const MAX_REFUSAL_BYTES: usize = 1 << 20;

pub struct HttpTransport {
    address: Address,
    url: Url,
    token: Option<Token>,
    policy: RetryPolicy,
}

impl Transport for HttpTransport {
    fn ask(&self, request: DatasetRequest) -> Result<Vec<u8>> {
        let damaged = || format!("its answer {DAMAGED}");
        let accept = |sealed: &[u8]| unseal(sealed).map(Vec::from).ok_or_else(damaged);
        self.wait(async || self.call(request, MAX_ANSWER_BYTES, accept).await)
    }

    fn fill(&self, batches: Vec<ClipBatch>) -> Result<()> {
        let fill = async |mut batch: ClipBatch| {
            let bytes = batch.reads.iter().map(|(_, into)| into.len()).sum();
            self.call(batch.request(), bytes, |answer| batch.fill(answer)).await
        };
        let fills = || stream::iter(batches).map(fill).buffer_unordered(CONNECTIONS);
        self.wait(async || fills().try_collect().await)
    }

    fn post(&self, request: DatasetRequest) {
        let _ = self.wait(async || self.attempt(&request, 0).await);
    }

    fn batch_bytes(&self) -> usize {
        LOAD_BYTES
    }

    fn advice(&self) -> String {
        format!("its source is {}", self.address)
    }
}

impl HttpTransport {
    pub fn new(address: &Address, url: &Url, token: Option<&str>) -> Result<Self> {
        let token = Token::find(token)?;
        let policy = RetryPolicy::from_environment()?;
        Ok(Self { address: address.clone(), url: url.clone(), token, policy })
    }

    fn wait<T: Send>(&self, job: impl AsyncFnOnce() -> Result<T, Fault> + Send) -> Result<T> {
        network::wait(job).flatten().map_err(|fault| fault.at(&self.address))
    }

    /// Asks until the retries are spent, or `accept` finds no damage in an answer of up to `limit`
    /// bytes.
    async fn call<T>(
        &self,
        request: DatasetRequest,
        limit: usize,
        mut accept: impl FnMut(&[u8]) -> Result<T, String>,
    ) -> Result<T, Fault> {
        let attempt =
            async || accept(&self.attempt(&request, limit).await?).map_err(Fault::Damaged);
        self.policy.retry(attempt).await
    }

    async fn attempt(&self, request: &DatasetRequest, limit: usize) -> Result<Vec<u8>, Fault> {
        loop {
            let response = self.send(request).await?;
            let status = response.status();
            let version = response.headers().get(VERSION_HEADER);
            let version = version.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned());
            let answer = Box::pin(response.bytes_stream());
            match version {
                Some(theirs) if theirs != VERSION => {
                    return Err(Fault::Refused(version_mismatch(&theirs, VERSION)));
                }
                Some(_) if status == StatusCode::ACCEPTED => tokio::time::sleep(IMPORT_POLL).await,
                Some(_) if status.is_success() => return self.policy.collect(answer, limit).await,
                _ => {
                    let body = self.policy.collect(answer, MAX_REFUSAL_BYTES).await;
                    // A 403 comes from middleware ahead of the routes, and so has no version.
                    let is_ours = version.is_some() || status == StatusCode::FORBIDDEN;
                    return Err(self.refusal(status, is_ours.then_some(body?)));
                }
            }
        }
    }

    async fn send(&self, request: &DatasetRequest) -> Result<Response, Fault> {
        let mut url = self.url.clone();
        let verb = request.verb.name();
        url.set_path(&format!("{}/internal/{verb}", self.url.path().trim_end_matches('/')));
        let body = seal(codec::encode(request));
        let mut request =
            network::client(url.host_str())?.post(url).header(VERSION_HEADER, VERSION);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal());
        }
        self.policy.in_time(request.body(body).send()).await?.map_err(|error| Fault::of(&error))
    }

    /// Explains a status. `body` is given if it came from motiondeck, whose message is then shown.
    fn refusal(&self, status: StatusCode, body: Option<Vec<u8>>) -> Fault {
        let json = body.and_then(|body| serde_json::from_slice::<serde_json::Value>(&body).ok());
        let message = json.as_ref().and_then(|json| json["error"]["message"].as_str());
        Fault::Refused(match (status, message) {
            (StatusCode::TOO_MANY_REQUESTS | StatusCode::BAD_GATEWAY, Some(message)) => {
                return Fault::Unavailable(message.into());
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
            _ if let Some(fault) = Fault::transient(status, status) => return fault,
            _ => format!(
                "it answers {status}, so it is not a motiondeck server, or is older than \
                 {VERSION}; use the URL that `serve` printed, or the whole URL of a .deck"
            ),
        })
    }
}
