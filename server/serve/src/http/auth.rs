//! Who may use a server: its own user, or those who have its token.
//!
//! Programs send the token as a bearer token. A browser cannot on a WebSocket, so it trades the
//! token for a cookie. Cookies go to every port of a host and links end up in logs, so both carry a
//! *pass* instead: a secret made from the token, which opens the viewer's routes alone.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use motiondeck_deck::token::Token;
use motiondeck_shared::error::{Error, Result};

use super::failure::Code;
use super::page;
use super::peer::{self, Peer};

/// The page asks here whether it is let in, and gets its cookie.
pub const LOGIN_PATH: &str = "/ui/login";
/// Supervisors poll this route, so it is open to all.
const HEALTH_PATH: &str = "/v1/health";
/// The viewer's own files need no token, so that the page can ask for one.
const OPEN_PATHS: [&str; 4] = ["/", "/ui/viewer.js", "/ui/viewer_bg.wasm", HEALTH_PATH];

/// Who may use a server.
#[derive(Clone, Debug)]
pub enum Access {
    /// The user who runs it, and root. It must then be on loopback.
    Owner,
    /// Anyone who can reach it.
    Anyone,
    /// Those who have the token.
    Bearers(Arc<Secrets>),
}

#[derive(Debug)]
pub struct Secrets {
    token: Token,
    pass: Token,
    /// Differs by token, so that two servers on one host keep a cookie each.
    cookie_name: String,
    /// Why the server made the token itself, if it did.
    made_because: Option<String>,
}

impl Access {
    /// From `--token` or else the environment, and `--no-auth`.
    pub fn new(token: Option<&str>, no_auth: bool) -> Result<Self> {
        match (token, no_auth) {
            (Some(_), true) => Err(Error::query("give --token or --no-auth, and not both")),
            (None, true) => Ok(Self::Anyone),
            (_, false) => Ok(Token::find(token)?
                .map_or(Self::Owner, |token| Self::Bearers(Secrets::new(token, None)))),
        }
    }

    /// Whether a server may listen on the addresses that `host` stands for.
    pub fn check(&self, host: &str, addresses: &[SocketAddr]) -> Result<()> {
        let is_loopback = |address: &SocketAddr| address.ip().to_canonical().is_loopback();
        if matches!(self, Self::Owner) && !addresses.iter().all(is_loopback) {
            return Err(Error::io(format!(
                "--host {host} would let anyone who can reach it read clips and take memory; set \
                 --token or MOTIONDECK_TOKEN, add --no-auth to allow that, or keep to 127.0.0.1 \
                 and use an SSH tunnel"
            )));
        }
        Ok(())
    }

    /// Makes a token, if the kernel cannot say who connects to `listener`.
    pub fn or_new_token(self, listener: &TcpListener) -> Result<Self> {
        match self {
            Self::Owner if let Err(why) = peer::check_kernel(listener) => {
                Ok(Self::Bearers(Secrets::new(Token::random()?, Some(why.to_string()))))
            }
            _ => Ok(self),
        }
    }

    /// Tells the server's user of a token that they did not choose.
    pub fn new_token_note(&self) -> Option<String> {
        let Self::Bearers(secrets) = self else { return None };
        let why = secrets.made_because.as_ref()?;
        Some(format!(
            "the server cannot tell its own user from others here ({why}), so it has made a token, \
             which ends the viewer's link; set MOTIONDECK_TOKEN to choose one"
        ))
    }

    /// A link that opens the viewer of the server at `url`, if `url` alone does not. Browsers send
    /// a fragment to no one, and the page removes it.
    pub fn viewer_link(&self, url: &str) -> Option<String> {
        let Self::Bearers(secrets) = self else { return None };
        // The link is the only way for the user to learn a token that the server made.
        let secret = if secrets.made_because.is_some() { &secrets.token } else { &secrets.pass };
        Some(format!("{url}/#token={}", secret.reveal()))
    }
}

pub async fn refuse_strangers(
    State(access): State<Access>,
    request: Request,
    next: Next,
) -> Response {
    match access {
        Access::Owner => require_owner(request, next).await,
        Access::Anyone => next.run(request).await,
        Access::Bearers(secrets) => require_token(&secrets, request, next).await,
    }
}

async fn require_owner(request: Request, next: Next) -> Response {
    let peer = request.extensions().get().copied().unwrap_or(Peer::Unknown);
    if peer.is_this_user_or_root() || request.uri().path() == HEALTH_PATH {
        return next.run(request).await;
    }
    let forbidden = |who: &str| {
        Code::Forbidden.because(format!(
            "this server answers only the user who started it, and {who}; to be let in, have it \
             restarted with `--token` and send that token, or with `--no-auth` (in Python, \
             `token=` or `no_auth=True`)"
        ))
    };
    let refusal = match peer {
        Peer::User(uid) => forbidden(&format!("you are user {uid}")),
        Peer::Unknown => forbidden("the kernel cannot say whose this connection is"),
        Peer::LookupFailed(why) => {
            Code::Busy.because(format!("the server could not ask who you are ({why}); try again"))
        }
    };
    // The peer is looked up once a connection, so another try needs a new one.
    ([(header::CONNECTION, "close")], page::refuse(&request, refusal)).into_response()
}

async fn require_token(secrets: &Secrets, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let headers = request.headers();
    if !secrets.admit(path, headers) {
        let why = match (bearer(headers), &secrets.made_because) {
            (_, Some(_)) => {
                "this server needs the token that it made, which ends the link that it printed; \
                 send `Authorization: Bearer TOKEN`"
            }
            (Some(_), None) => "the token is wrong; use the one that the server was started with",
            (None, None) => "this server needs its token; send `Authorization: Bearer TOKEN`",
        };
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (challenge, Code::Unauthorized.because(why)).into_response();
    }
    let cookie = (path == LOGIN_PATH).then(|| [(header::SET_COOKIE, secrets.cookie())]);
    (cookie, next.run(request).await).into_response()
}

pub async fn login() -> impl IntoResponse {
    (StatusCode::NO_CONTENT, [(header::CACHE_CONTROL, "no-store")])
}

impl Secrets {
    fn new(token: Token, made_because: Option<String>) -> Arc<Self> {
        let cookie_name = format!("motiondeck-{}", &token.derive("cookie").reveal()[..8]);
        Arc::new(Self { pass: token.derive("viewer"), token, cookie_name, made_because })
    }

    fn admit(&self, path: &str, headers: &HeaderMap) -> bool {
        let mut passes = bearer(headers).into_iter().chain(cookies(headers, &self.cookie_name));
        OPEN_PATHS.contains(&path)
            || bearer(headers).is_some_and(|offered| self.token.is(offered))
            || (path.starts_with("/ui/") && passes.any(|offered| self.pass.is(offered)))
    }

    fn cookie(&self) -> String {
        let name = &self.cookie_name;
        let pass = self.pass.reveal();
        format!("{name}={pass}; Path=/ui; HttpOnly; SameSite=Strict")
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// As bytes, since another program on this host may have set a cookie that is not ASCII.
fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let lines = headers.get_all(header::COOKIE).into_iter().map(HeaderValue::as_bytes);
    let pairs = lines.flat_map(|line| line.split(|&byte| byte == b';'));
    pairs.filter_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_other_than_loopback_needs_a_token_or_no_auth() {
        let everywhere = ([0; 4], 1).into();
        let loopback = ([127, 0, 0, 1], 1).into();
        assert!(Access::Owner.check("host", &[loopback]).is_ok());
        assert!(Access::Owner.check("host", &[loopback, everywhere]).is_err());
        for access in [Access::new(Some("secret"), false), Access::new(None, true)] {
            assert!(access.unwrap().check("host", &[everywhere]).is_ok());
        }
    }
}
