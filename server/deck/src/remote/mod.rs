//! Clips on another machine: on a motiondeck `server`, or in an `object` that is read by range.
//!
//! Both fill the misses of an ordinary local cache. They share the `network`'s connections and its
//! retry policy, and let no clip through that fails the checksum in the index that they opened.

mod aws_profile;
pub mod network;
mod object;
mod server;
mod storage;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_import::is_url;
use motiondeck_shared::error::{Error, Result};
use reqwest::Url;

pub use self::network::Fault;
use self::network::RetryPolicy;
use self::object::Object;
use self::server::HttpTransport;
use self::storage::Location;
use crate::client::{DatasetClient, Transport};

/// A URL that a user gave. It is shown without its query, which may hold a signature.
#[derive(Clone)]
pub struct Address {
    kind: Kind,
    shown: String,
}

#[derive(Clone)]
enum Kind {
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

/// The transport to the motiondeck server at a URL.
pub(crate) fn transport(url: &str, token: Option<&str>) -> Result<Arc<dyn Transport>> {
    let address = Address::parse(url)?;
    let Kind::Server(url) = &address.kind else {
        return Err(Error::query(format!(
            "{address} names a file; read a .deck with `open`, or end a server's URL with a slash"
        )));
    };
    Ok(Arc::new(HttpTransport::new(&address, url, token)?))
}

/// Opens a source that is a URL, and gives that URL without its secrets. `None` for a local path.
pub fn open_url(source: &Path) -> Result<Option<(String, Dataset)>> {
    let Some(url) = source.to_str().filter(|_| is_url(source)) else { return Ok(None) };
    let address = Address::parse(url)?;
    let shown = address.to_string();
    let location = match &address.kind {
        Kind::Server(url) => {
            let transport = Arc::new(HttpTransport::new(&address, url, None)?);
            let (dataset, _) = DatasetClient::new(transport, None).fetch(false)?;
            return Ok(Some((shown, dataset.renumbered()?)));
        }
        Kind::File(url) => Location::on_the_web(url),
        Kind::Object { bucket, key } => Location::in_bucket(bucket, key),
    };
    let policy = RetryPolicy::from_environment()?;
    let object = location.and_then(|location| Object::open(&address, location, policy));
    let object = object.map_err(|fault| fault.at(&address))?;
    let (dataset, _) = deck_file::open_with(object, &shown, format!("its source is {shown}"))?;
    Ok(Some((shown, dataset)))
}
