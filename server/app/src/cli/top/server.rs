//! Asking a server for its stats.

use std::fmt;
use std::time::Duration;

use motiondeck_deck::remote::{Address, Fault, network};
use motiondeck_deck::token::Token;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::Stats;
use reqwest::{StatusCode, Url};

const PATIENCE: Duration = Duration::from_secs(10);
/// Far above the stats of a server with every lease taken.
const MAX_ANSWER_BYTES: usize = 32 << 20;

pub struct Server {
    address: Address,
    stats_url: Url,
    token: Option<Token>,
}

impl Server {
    /// `HOST:PORT` will do for a URL.
    pub fn new(given: &str, token: Option<&str>) -> Result<Self> {
        let text = if given.contains("://") { given.into() } else { format!("http://{given}") };
        let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let Some(mut stats_url) = url.filter(|_| !given.starts_with(['/', '.'])) else {
            let why = "give the URL that the server printed, as in http://127.0.0.1:8642";
            return Err(Error::query(why));
        };
        stats_url.set_path(&format!("{}/v1/stats", stats_url.path().trim_end_matches('/')));
        Ok(Self { address: Address::parse(&text)?, stats_url, token: Token::find(token)? })
    }

    pub fn stats(&self) -> Result<Stats> {
        let answer = network::wait(async || self.ask().await);
        let (status, body) = answer.flatten().map_err(|fault| fault.at(&self.address))?;
        let why = match (status, serde_json::from_slice(&body)) {
            (StatusCode::OK, Ok(stats)) => return Ok(stats),
            (StatusCode::UNAUTHORIZED, _) if self.token.is_some() => {
                "refuses the token; use the one that it was started with".into()
            }
            (StatusCode::UNAUTHORIZED, _) => {
                "needs its token; set --token or MOTIONDECK_TOKEN".into()
            }
            _ => refusal(&body).map_or_else(
                || format!("answers {status} with no stats; is it a motiondeck of this version?"),
                |message| format!("answers {status}: {message}"),
            ),
        };
        Err(Error::io(format!("{self} {why}")))
    }

    async fn ask(&self) -> Result<(StatusCode, Vec<u8>), Fault> {
        let client = network::client(self.stats_url.host_str())?;
        let mut request = client.get(self.stats_url.clone()).timeout(PATIENCE);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.reveal());
        }
        let silent = |error: reqwest::Error| {
            if error.is_timeout() {
                Fault::Away(format!("it has not answered in {PATIENCE:?}"))
            } else {
                Fault::of(&error)
            }
        };
        let mut response = request.send().await.map_err(silent)?;
        let mut body = Vec::new();
        while body.len() < MAX_ANSWER_BYTES
            && let Some(chunk) = response.chunk().await.map_err(silent)?
        {
            body.extend(chunk);
        }
        Ok((response.status(), body))
    }
}

impl fmt::Display for Server {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(out)
    }
}

fn refusal(body: &[u8]) -> Option<String> {
    let body: serde_json::Value = serde_json::from_slice(body).ok()?;
    Some(body["error"]["message"].as_str()?.replace(char::is_control, " "))
}
