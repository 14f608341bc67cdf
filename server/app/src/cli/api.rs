//! A client of a server's `/v1` routes, for `top` and `stress`.

use std::time::Duration;

use motiondeck_deck::remote::{Address, Fault, network};
use motiondeck_deck::token::Token;
use motiondeck_shared::error::{Error, Result};
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use crate::Stats;

/// Far above the stats of a server with every lease taken.
const MAX_RESPONSE_BYTES: usize = 32 << 20;

type Answer = (StatusCode, Vec<u8>);

pub struct Api {
    pub address: Address,
    url: Url,
    token: Option<Token>,
    timeout: Duration,
}

impl Api {
    /// Takes a URL, or just `HOST:PORT`.
    pub fn new(given: &str, token: Option<&str>, timeout: Duration) -> Result<Self> {
        let text = if given.contains("://") { given.into() } else { format!("http://{given}") };
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let why = "give the URL that the server printed, as in http://127.0.0.1:8642";
        let url = url.filter(|_| !given.starts_with(['/', '.'])).ok_or(Error::query(why))?;
        Ok(Self { address: Address::parse(&text)?, url, token: Token::find(token)?, timeout })
    }

    pub fn stats(&self) -> Result<Stats> {
        let why = "answers with no stats; is it a motiondeck of this version?";
        serde_json::from_slice(&self.call(Method::GET, "stats", String::new())?)
            .map_err(|_| Error::io(format!("{} {why}", self.address)))
    }

    /// A route's answer. A refusal that a server under load may give is an [`Error::Budget`].
    pub fn call(&self, method: Method, route: &str, body: String) -> Result<Vec<u8>> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/v1/{route}", url.path().trim_end_matches('/')));
        let response = network::wait(async || self.send(method, url, body).await);
        let (status, body) = response.flatten().map_err(|fault| fault.at(&self.address))?;
        if status.is_success() {
            return Ok(body);
        }
        let failure: Value = serde_json::from_slice(&body).unwrap_or_default();
        let why = match (status.as_u16(), failure["error"]["message"].as_str()) {
            (401, _) if self.token.is_none() => "needs its token; set --token or MOTIONDECK_TOKEN",
            (401, _) => "refuses the token; use the one that it was started with",
            (410 | 429 | 507, Some(message)) => return Err(Error::budget(message)),
            (_, Some(message)) => &format!("answers {status}: {message}"),
            (_, None) => &format!("answers {status}; is it a motiondeck of this version?"),
        };
        Err(Error::io(format!("{} {why}", self.address)))
    }

    async fn send(&self, method: Method, url: Url, body: String) -> Result<Answer, Fault> {
        let mut request = network::client(url.host_str())?.request(method, url).body(body);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal());
        }
        let fault = |error: reqwest::Error| match error.is_timeout() {
            true => Fault::Unavailable(format!("it has not answered in {:?}", self.timeout)),
            false => Fault::of(&error),
        };
        let mut response = request.timeout(self.timeout).send().await.map_err(fault)?;
        let mut body = Vec::new();
        while body.len() < MAX_RESPONSE_BYTES
            && let Some(chunk) = response.chunk().await.map_err(fault)?
        {
            body.extend(chunk);
        }
        Ok((response.status(), body))
    }
}
