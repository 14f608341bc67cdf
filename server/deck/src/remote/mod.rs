//! Clips that are on another machine: with a `server`, or in an `object` that is read by range.
//!
//! Both are sources of misses for an ordinary local cache. Each waits on the `network` with the
//! same `patience`, and lets no clip through that fails the checksum in the index that it opened.

mod address;
mod aws_profile;
mod fault;
mod keys;
pub mod network;
mod object;
mod origin;
mod outbox;
mod patience;
pub mod protocol;
mod server;
mod storage;
mod supplier;
mod transport;

use std::sync::Arc;

use motiondeck_cache::{Dataset, Listing, deck_file};
use motiondeck_shared::error::{Error, Result};

pub use self::address::Address;
use self::address::Kind;
pub use self::fault::Fault;
use self::object::Object;
use self::origin::Remote;
use self::patience::Patience;
use self::server::Server;
use self::storage::Location;
use self::supplier::Supplier;
use crate::deck::Home;
use crate::{ConnectOptions, Deck, device};

/// A server's dataset, with its ids, and a cache in this process.
pub fn connect(address: &str, options: &ConnectOptions) -> Result<Deck> {
    let address = Address::parse(address)?;
    let Kind::Server(url) = &address.kind else {
        return Err(Error::query(format!(
            "{address} names a file; read a .deck with `open`, or end a server's URL with a slash"
        )));
    };
    let server = Server::new(&address, url, options.token.as_deref())?;
    let (cache, fallback) = device::open_cache(options.device, options.budget)?;
    let (origin, mut opened) = Remote::open(Supplier { server, variant: None })?;
    opened.warnings.extend(fallback);
    Ok(Deck::assemble(Home::own(cache), origin, opened))
}

/// The clips of a source that is a URL, and that URL without its secrets.
pub fn open_url(source: &std::path::Path) -> Result<Option<(String, Dataset)>> {
    let address = Address::of_source(source)?;
    address.map(|address| Ok((address.to_string(), open(&address)?))).transpose()
}

/// The clips at a URL, numbered as any source's are.
fn open(address: &Address) -> Result<Dataset> {
    let location = match &address.kind {
        Kind::Server(url) => {
            let supplier = Supplier { server: Server::new(address, url, None)?, variant: None };
            let Listing { catalog, clips, source_order } = supplier.index()?.listing;
            let live = source_order.iter().map(|&id| clips[id as usize].clone()).collect();
            let source = Arc::new(supplier.source(&catalog));
            return Dataset::new(catalog.into_owned(), live, source);
        }
        Kind::File(url) => Location::on_the_web(url),
        Kind::Object { bucket, key } => Location::in_bucket(bucket, key),
    };
    let patience = Patience::from_environment()?;
    let object = location.and_then(|location| Object::open(address, location, patience));
    let object = object.map_err(|fault| fault.at(address))?;
    let advice = format!("its source is {address}");
    Ok(deck_file::open_with(object, &address.to_string(), advice)?.0)
}
