//! Asking for the token.
//!
//! Programs send it as a bearer token. A browser cannot on a WebSocket, so it trades the token for
//! a cookie. Cookies go to every port of a host and links end up in logs, so both carry a *pass*
//! instead: a secret made from the token, which opens the viewer's routes alone.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::failure::Code;
use crate::error::{Error, Result};
use crate::token::Token;

/// The page asks here whether it is let in, and gets its cookie.
pub const LOGIN_PATH: &str = "/ui/login";
/// The viewer's own files, which can then explain a refusal, and the route that supervisors poll.
const OPEN_PATHS: [&str; 4] = ["/", "/ui/viewer.js", "/ui/viewer_bg.wasm", "/v1/health"];

/// Who may use a server.
#[derive(Clone, Debug)]
pub enum Access {
    /// Anyone who can reach it, which must then be on loopback.
    Local,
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
}

impl Access {
    /// From `--token` or else the environment, and `--no-auth`.
    pub fn new(token: Option<&str>, no_auth: bool) -> Result<Self> {
        match (token, no_auth) {
            (Some(_), true) => Err(Error::Query("give --token or --no-auth, and not both".into())),
            (None, true) => Ok(Self::Anyone),
            (_, false) => Ok(Token::find(token)?.map_or(Self::Local, |token| {
                let cookie_name = format!("motiondeck-{}", &token.derive("cookie").reveal()[..8]);
                Self::Bearers(Arc::new(Secrets {
                    pass: token.derive("viewer"),
                    token,
                    cookie_name,
                }))
            })),
        }
    }

    /// Whether a server may listen on the addresses that `host` stands for.
    pub fn check(&self, host: &str, addresses: &[SocketAddr]) -> Result<()> {
        if matches!(self, Self::Local) && !addresses.iter().all(|at| at.ip().is_loopback()) {
            return Err(Error::Io(format!(
                "--host {host} would let anyone who can reach it read clips and take memory; set \
                 --token or MOTIONDECK_TOKEN, add --no-auth to allow that, or keep to 127.0.0.1 \
                 and use an SSH tunnel"
            )));
        }
        Ok(())
    }

    /// A link that opens the viewer of the server at `url`, if `url` alone does not. Browsers send
    /// a fragment to no one, and the page removes it.
    pub fn viewer_link(&self, url: &str) -> Option<String> {
        let Self::Bearers(secrets) = self else { return None };
        Some(format!("{url}/#token={}", secrets.pass.reveal()))
    }
}

pub async fn refuse_strangers(
    State(access): State<Access>,
    request: Request,
    next: Next,
) -> Response {
    let Access::Bearers(secrets) = access else { return next.run(request).await };
    let (path, headers) = (request.uri().path(), request.headers());
    if !secrets.admit(path, headers) {
        let why = match bearer(headers) {
            Some(_) => "the token is wrong; use the one that the server was started with",
            None => "this server needs its token; send `Authorization: Bearer TOKEN`",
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
    fn admit(&self, path: &str, headers: &HeaderMap) -> bool {
        let mut passes = bearer(headers).into_iter().chain(cookies(headers, &self.cookie_name));
        OPEN_PATHS.contains(&path)
            || bearer(headers).is_some_and(|offered| self.token.is(offered))
            || (path.starts_with("/ui/") && passes.any(|offered| self.pass.is(offered)))
    }

    fn cookie(&self) -> String {
        let (name, pass) = (&self.cookie_name, self.pass.reveal());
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
        let (everywhere, loopback) = (([0; 4], 1).into(), ([127, 0, 0, 1], 1).into());
        assert!(Access::Local.check("host", &[loopback]).is_ok());
        assert!(Access::Local.check("host", &[loopback, everywhere]).is_err());
        for access in [Access::new(Some("secret"), false), Access::new(None, true)] {
            assert!(access.unwrap().check("host", &[everywhere]).is_ok());
        }
    }
}
