//! Who may use a server: its own user or whoever has its token, and never another site's page.
//!
//! Programs send the token as a bearer token. A browser cannot do that on a WebSocket, so it trades
//! the token for a cookie. Cookies go to every port of a host, and links end up in logs, so both
//! carry the viewer's key instead: a secret derived from the token, which opens only `/ui/`.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use motiondeck_deck::token::Token;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;

use super::failure::{Code, Failure};
use super::peer::{self, Peer};
use super::{App, page};

/// The viewer's page asks here whether it has access, and gets its cookie.
pub const LOGIN_PATH: &str = "/ui/login";
/// Supervisors poll this route, so it is open to all.
const HEALTH_PATH: &str = "/v1/health";
/// The viewer's own files need no token, so that the page can ask for one.
const OPEN_PATHS: [&str; 4] = ["/", "/ui/viewer.js", "/ui/viewer_bg.wasm", HEALTH_PATH];

/// Who may use a server.
pub enum Access {
    /// The user who runs the server, and root. The server must be on loopback.
    Owner,
    /// Anyone who can reach the server.
    Anyone,
    /// Whoever has the token.
    Token(Secrets),
}

pub struct Secrets {
    token: Token,
    viewer_key: Token,
    /// Differs by token, so that two servers on one host keep a cookie each.
    cookie_name: String,
    /// Why the server made the token itself, if it did.
    pub made_because: Option<String>,
}

impl Access {
    /// With no `token`, it takes the environment's.
    pub fn new(token: Option<&str>, no_auth: bool) -> Result<Self> {
        if no_auth && token.is_some() {
            let why = message!("give {} or {}, and not both", Flag::Token, Flag::NoAuth);
            return Err(Error::query(why));
        }
        if no_auth {
            return Ok(Self::Anyone);
        }
        Ok(Token::find(token)?.map_or(Self::Owner, |token| Self::Token(Secrets::new(token, None))))
    }

    /// Refuses to listen beyond loopback by default. `addresses` are what `host` resolves to.
    pub fn check_host(&self, host: &str, addresses: &[SocketAddr]) -> Result<()> {
        let is_loopback = |address: &SocketAddr| address.ip().to_canonical().is_loopback();
        if matches!(self, Self::Owner) && !addresses.iter().all(is_loopback) {
            return Err(Error::io(message!(
                "{} would let anyone who can reach it read clips and take memory; set {} or \
                 MOTIONDECK_TOKEN, add {} to allow that, or keep to 127.0.0.1 and use an SSH tunnel",
                Flag::Host.text(host),
                Flag::Token,
                Flag::NoAuth
            )));
        }
        Ok(())
    }

    /// Makes a token, if the kernel cannot say who connects to `listener`.
    pub fn or_new_token(self, listener: &TcpListener) -> Result<Self> {
        match self {
            Self::Owner if let Err(why) = peer::check_kernel(listener) => {
                Ok(Self::Token(Secrets::new(Token::random()?, Some(why.to_string()))))
            }
            _ => Ok(self),
        }
    }

    /// The response that turns a request away, unless its client may use the server.
    pub fn refuse(&self, request: &Request) -> Option<Response> {
        match self {
            Self::Owner => refuse_others(request),
            Self::Anyone => None,
            Self::Token(secrets) => secrets.refuse(request),
        }
    }
}

/// Keeps other sites' pages out.
///
/// Any page in the user's browser can send requests to a local port, WebSockets included. Its
/// `Origin` gives it away, or its `Host` does if it has pointed its own name at loopback.
pub fn check_origin(request: &Request, on_loopback: bool) -> Result<(), Failure> {
    let text = |name| request.headers().get(name).map(|it| String::from_utf8_lossy(it.as_bytes()));
    let host = text(header::HOST).unwrap_or_default();
    if on_loopback && !names_loopback(&host) {
        let why = format!("`{host}` is not this server's Host; use localhost or 127.0.0.1");
        return Err(Code::Forbidden.because(why));
    }
    if let Some(origin) = text(header::ORIGIN)
        && !origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(&host))
    {
        let why = format!("the Origin `{origin}` is another site");
        return Err(Code::Forbidden.because(why + "; open the viewer from this server"));
    }
    Ok(())
}

/// Any port passes, since an SSH tunnel may use another.
fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    })
}

fn refuse_others(request: &Request) -> Option<Response> {
    let peer = request.extensions().get().copied().unwrap_or(Peer::Unknown);
    if peer.is_this_user_or_root() || request.uri().path() == HEALTH_PATH {
        return None;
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
    // The peer is looked up once a connection, so a retry needs a new connection.
    Some(([(header::CONNECTION, "close")], page::refuse(request, refusal)).into_response())
}

/// Gives the viewer's cookie to a client that has been let in.
pub async fn login(State(app): State<Arc<App>>) -> impl IntoResponse {
    let cookie = if let Access::Token(Secrets { cookie_name, viewer_key, .. }) = &app.access {
        let pair = format!("{cookie_name}={}", viewer_key.reveal());
        Some([(header::SET_COOKIE, pair + "; Path=/ui; HttpOnly; SameSite=Strict")])
    } else {
        None
    };
    (StatusCode::NO_CONTENT, cookie, [(header::CACHE_CONTROL, "no-store")], ())
}

impl Secrets {
    fn new(token: Token, made_because: Option<String>) -> Self {
        let cookie_name = format!("motiondeck-{}", &token.derive("cookie").reveal()[..8]);
        Self { viewer_key: token.derive("viewer"), token, cookie_name, made_because }
    }

    /// The secret for the viewer's link. A token that the server made goes there whole, since its
    /// user has no other way to learn it.
    pub fn for_link(&self) -> &str {
        if self.made_because.is_some() { self.token.reveal() } else { self.viewer_key.reveal() }
    }

    fn refuse(&self, request: &Request) -> Option<Response> {
        let path = request.uri().path();
        let token = bearer(request.headers());
        let mut keys = token.into_iter().chain(cookies(request.headers(), &self.cookie_name));
        if OPEN_PATHS.contains(&path)
            || token.is_some_and(|offered| self.token.is(offered))
            || (path.starts_with("/ui/") && keys.any(|offered| self.viewer_key.is(offered)))
        {
            return None;
        }
        let why = match (token, &self.made_because) {
            (_, Some(_)) => {
                "this server needs the token that it made, which ends the link that it printed; \
                 send `Authorization: Bearer TOKEN`"
            }
            (Some(_), None) => "the token is wrong; use the one that the server was started with",
            (None, None) => "this server needs its token; send `Authorization: Bearer TOKEN`",
        };
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        Some((challenge, Code::Unauthorized.because(why)).into_response())
    }
}

fn bearer(headers: &HeaderMap) -> Option<&[u8]> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked(7)?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

/// The values of the cookies with this name. Another program on this host may have set a cookie that
/// is not ASCII, so the header is read as bytes.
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
        assert!(Access::Owner.check_host("host", &[loopback]).is_ok());
        assert!(Access::Owner.check_host("host", &[loopback, everywhere]).is_err());
        for access in [Access::new(Some("secret"), false), Access::new(None, true)] {
            assert!(access.unwrap().check_host("host", &[everywhere]).is_ok());
        }
    }
}
