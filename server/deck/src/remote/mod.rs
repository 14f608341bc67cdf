//! Clips on another machine: on a motiondeck `server`, or in an `object` that is read by range.
//!
//! Both fill the misses of an ordinary local cache. They share the `network`'s connections and its
//! retry policy, and let no clip through that fails the checksum in the index that they opened.

mod address;
mod aws_profile;
mod connector;
mod fault;
pub mod network;
mod object;
mod server;
mod storage;

use std::path::Path;
use std::sync::Arc;

use motiondeck_cache::{Dataset, deck_file};
use motiondeck_import::is_url;
use motiondeck_shared::error::{Error, Result};

pub use self::address::Address;
use self::address::Kind;
pub use self::fault::Fault;
use self::network::RetryPolicy;
use self::object::Object;
use self::server::HttpTransport;
use self::storage::Location;
use crate::client::{DatasetClient, Transport};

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
    Ok(Some((address.to_string(), open(&address)?)))
}

fn open(address: &Address) -> Result<Dataset> {
    let location = match &address.kind {
        Kind::Server(url) => {
            let transport = Arc::new(HttpTransport::new(address, url, None)?);
            let (dataset, _) = DatasetClient::new(transport, None).fetch(false)?;
            return dataset.renumbered();
        }
        Kind::File(url) => Location::on_the_web(url),
        Kind::Object { bucket, key } => Location::in_bucket(bucket, key),
    };
    let policy = RetryPolicy::from_environment()?;
    let object = location.and_then(|location| Object::open(address, location, policy));
    let object = object.map_err(|fault| fault.at(address))?;
    let advice = format!("its source is {address}");
    Ok(deck_file::open_with(object, &address.to_string(), advice)?.0)
}
