//! Keeping other sites' pages out.
//!
//! Any page in the user's browser can send requests to a local port, WebSockets included. Its
//! `Origin` gives it away, unless it has pointed its own name at loopback; then its `Host` does.

use std::net::IpAddr;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;

use super::failure::{Code, Failure};

pub async fn refuse_foreigners(
    State(on_loopback): State<bool>,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    check(request.headers(), on_loopback).map_err(|why| Code::Forbidden.because(why))?;
    Ok(next.run(request).await)
}

fn check(headers: &HeaderMap, on_loopback: bool) -> Result<(), String> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
    let host = text(header::HOST).unwrap_or_default();
    if on_loopback && !names_loopback(&host) {
        return Err(format!("`{host}` is not this server's Host; use localhost or 127.0.0.1"));
    }
    let is_ours = |origin: &str| {
        origin.split_once("://").is_some_and(|(_, from)| from.eq_ignore_ascii_case(&host))
    };
    match text(header::ORIGIN) {
        Some(origin) if !is_ours(&origin) => {
            Err(format!("the Origin `{origin}` is another site; open the viewer from this server"))
        }
        _ => Ok(()),
    }
}

/// Any port passes, since an SSH tunnel may use another.
fn names_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    })
}
