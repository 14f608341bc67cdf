//! Clients of the HTTP API.

use std::thread::sleep;
use std::time::Duration;

use motiondeck_deck::remote::network;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::report::Stats;
use reqwest::{Method, StatusCode};
use safetensors::SafeTensors;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Venue;
use crate::cli::stress::event::Event;
use crate::cli::stress::examiner::Examiner;

/// How long a dead client's lease lasts.
const LEASE_SECONDS: f64 = 1.0;

pub fn lease(venue: &Venue, mut examiner: Examiner) -> Result<()> {
    loop {
        let clips = examiner.pick_any();
        read(venue, &mut examiner, &clips, &Value::Null)?;
        let clips = examiner.pick_any();
        let request = json!({"clips": clips, "ttl_s": LEASE_SECONDS});
        let Some(granted) = call(venue, Method::POST, "leases", Some(request))? else { continue };
        let lease = parse::<Value>(&granted)?["lease"].take();
        for _ in 0..examiner.random.u32(1..4) {
            read(venue, &mut examiner, &clips, &lease)?;
            Event::Ready.send();
        }
        call(venue, Method::DELETE, &format!("leases/{}", lease.as_str().unwrap_or("")), None)?;
    }
}

fn read(venue: &Venue, examiner: &mut Examiner, among: &[u32], lease: &Value) -> Result<()> {
    let draws = examiner.draw(among);
    let request = json!({"clips": draws.clips, "times": draws.times, "lease": lease});
    let Some(body) = call(venue, Method::POST, "sample", Some(request))? else { return Ok(()) };
    let arrays = SafeTensors::deserialize(&body).map_err(failure)?;
    examiner.check_fields(&draws.query(), motiondeck_shared::field::DEFAULT_FIELDS, |field| {
        let array = arrays.tensor(field.name());
        array.map(|array| bytemuck::pod_collect_to_vec(array.data())).unwrap_or_default()
    })
}

/// It lets the cache fill between trims, or there would be no evictions.
pub fn trim(venue: &Venue, mut examiner: Examiner) -> Result<()> {
    let evictions = || -> Result<Option<u64>> {
        let stats = call(venue, Method::GET, "stats", None)?;
        stats.map(|stats| Ok(parse::<Stats>(&stats)?.caches[0].evictions)).transpose()
    };
    loop {
        let before = evictions()?;
        while evictions()? <= before {
            sleep(Duration::from_millis(examiner.random.u64(..500)));
        }
        call(venue, Method::POST, "trim", None)?;
        Event::Ready.send();
    }
}

/// `None` if there was no room, the lease had expired or the server was busy.
fn call(venue: &Venue, verb: Method, route: &str, body: Option<Value>) -> Result<Option<Vec<u8>>> {
    let client = network::client(Some("127.0.0.1")).map_err(|_| failure("there is no client"))?;
    let request = (client.request(verb, format!("{}/v1/{route}", venue.url)))
        .bearer_auth(&venue.token)
        .body(body.map(|body| body.to_string()).unwrap_or_default());
    let exchange = async {
        let response = request.send().await?;
        reqwest::Result::Ok((response.status(), response.bytes().await?))
    };
    let runtime = motiondeck_deck::runtime::handle().map_err(failure)?;
    match runtime.block_on(exchange).map_err(failure)? {
        (status, body) if status.is_success() => Ok(Some(body.into())),
        (
            StatusCode::INSUFFICIENT_STORAGE | StatusCode::GONE | StatusCode::TOO_MANY_REQUESTS,
            _,
        ) => {
            Event::Refused.send();
            Ok(None)
        }
        (status, body) => {
            Err(Error::io(format!("/v1/{route} gave {status}: {}", String::from_utf8_lossy(&body))))
        }
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(failure)
}

pub fn failure(why: impl std::fmt::Display) -> Error {
    Error::io(format!("cannot talk to the server: {why}"))
}
