//! What a URL names, and how to show it without its secrets.

use std::fmt;

use motiondeck_shared::error::{Error, Result};
use reqwest::Url;

/// A URL that a user gave. It is shown without its query, which may hold a signature.
#[derive(Clone)]
pub struct Address {
    pub(super) kind: Kind,
    shown: String,
}

#[derive(Clone)]
pub enum Kind {
    /// A motiondeck server. The path ends in a slash.
    Server(Url),
    /// A `.deck` on a web server.
    File(Url),
    /// A `.deck` on S3-compatible storage.
    Object { bucket: String, key: String },
}

impl Address {
    /// Parses an `http://`, `https://` or `s3://` URL.
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = text.split_once("://").unwrap_or(("", ""));
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let bad = |why: &str| Err(Error::format(format!("cannot open a {scheme}:// URL: {why}")));
        if authority.contains('@') {
            return bad("it holds a user name or password; use a token, a signed URL or AWS keys");
        }
        match scheme.to_ascii_lowercase().as_str() {
            "s3" if authority.is_empty() || path.is_empty() || path.ends_with('/') => {
                bad("name one .deck file, as in s3://BUCKET/clips.deck; `export` makes one")
            }
            "s3" if path.contains('?') => bad("it has a query; give a signed URL as https://"),
            "s3" => {
                let kind = Kind::Object { bucket: authority.into(), key: path.into() };
                Ok(Self { kind, shown: text.into() })
            }
            "http" | "https" => Url::parse(text).map_or_else(
                |why| bad(&format!("{why}; write it as in http://HOST:8642")),
                |url| Ok(Self::on_the_web(url)),
            ),
            _ => bad("use http://, https:// or s3://"),
        }
    }

    fn on_the_web(mut url: Url) -> Self {
        url.set_fragment(None);
        let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let kind = if url.path().ends_with('/') { Kind::Server(url) } else { Kind::File(url) };
        Self { kind, shown: shown.trim_end_matches('/').into() }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}
