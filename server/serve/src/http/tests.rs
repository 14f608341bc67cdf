//! The routes as a client sees them, through the router and with no socket.

use std::fs;

use axum::body::{Body, Bytes, to_bytes};
use axum::http::{HeaderMap, Request};
use motiondeck_deck::Deck;
use motiondeck_import::{OpenOptions, demo};
use motiondeck_shared::device::Device;
use motiondeck_shared::query::{Looping, QuatOrder, Query, SampleOptions, Times};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, json};
use tempfile::TempDir;
use tower::ServiceExt;

use super::peer::Peer;
use super::*;

const WALK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../assets/clips/walk.csv");

/// The demo clips in a cache on the CPU, and the folder of their store.
pub fn demo_deck(budget: u64) -> (ServedDeck, TempDir) {
    let store = TempDir::new().unwrap();
    let mut options = OpenOptions::default();
    options.device = Device::Cpu;
    options.budget = Some(budget);
    options.store = Some(store.path().into());
    let deck = Deck::open(&[demo::unpack(&mut options).unwrap()], &options).unwrap();
    (ServedDeck::new(&deck).unwrap(), store)
}

struct Client {
    deck: ServedDeck,
    router: Router,
    _store: TempDir,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: Bytes,
}

impl Client {
    fn new(access: Access) -> Self {
        // About half of the demo fits.
        let (deck, _store) = demo_deck(64 << 10);
        // A body that is not there at once is too slow.
        let app = App::new(deck.clone(), access, true, Timeouts { client: Duration::ZERO }, false);
        Self { deck, router: router(app), _store }
    }

    /// `line` is a method and a path.
    async fn send(&self, line: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Reply {
        let (method, path) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(path);
        for &(name, value) in headers.iter().chain(&[("host", "localhost:8642")]) {
            request = request.header(name, value);
        }
        let response = self.router.clone().oneshot(request.body(body.into()).unwrap()).await;
        let (head, body) = response.unwrap().into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, body }
    }

    async fn get(&self, path: &str) -> Value {
        self.send(&format!("GET {path}"), &[], "").await.json(200)
    }

    async fn post(&self, path: &str, body: Value) -> Reply {
        let accept = [("accept", "application/json")];
        self.send(&format!("POST {path}"), &accept, body.to_string()).await
    }
}

impl Reply {
    #[track_caller]
    fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{:?}", self.body);
        serde_json::from_slice(&self.body).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, status: u16, code: &str, named: &str) {
        let error = &self.json(status)["error"];
        assert_eq!(error["code"], code);
        assert!(error["message"].as_str().unwrap().contains(named), "{error}");
    }
}

#[tokio::test]
async fn the_catalog_describes_the_source_files() {
    let client = Client::new(Access::Anyone);
    let files = fs::read_dir(WALK.trim_end_matches("walk.csv")).unwrap().count();
    assert_eq!(client.get("/v1/dataset").await["clips"], files);

    let text = fs::read_to_string(WALK).unwrap();
    let page = client.get("/v1/clips?q=walk&sort=name&limit=1").await;
    let walk = &page["clips"][0];
    assert_eq!((&walk["name"], &walk["frames"]), (&json!("walk"), &json!(text.lines().count())));
    assert_eq!(client.get(&format!("/v1/clips/{}", walk["id"])).await, *walk);

    // A row has the root's position and rotation, and then the dofs.
    let dofs = text.lines().next().unwrap().split(',').count() - 7;
    let skeleton = client.get("/v1/skeletons/0").await;
    assert_eq!(skeleton["dof_names"].as_array().unwrap().len(), dofs);
    assert_eq!(skeleton["parents"][0], -1);
}

#[tokio::test]
async fn a_sample_is_the_librarys_in_both_encodings() {
    let client = Client::new(Access::Anyone);
    let clips = [3_u32, 1];
    let times = [0.1, 0.25, 9.0, 0.4, 0.55, 0.7];
    let mut query = Query::new(&clips, Times::Seconds(&times));
    query.steps = Some(3);
    let mut options = SampleOptions::default();
    options.quat = QuatOrder::Wxyz;
    options.looping = Looping::Always;
    let expected = client.deck.pin(&clips).unwrap().sample(&query, &options).unwrap();

    let tensors = [
        ("clips", TensorView::new(Dtype::I32, vec![2], bytemuck::cast_slice(&clips)).unwrap()),
        ("times", TensorView::new(Dtype::F64, vec![2, 3], bytemuck::cast_slice(&times)).unwrap()),
    ];
    let body = safetensors::serialize(tensors, None).unwrap();
    let binary = client.send("POST /v1/sample?quat=wxyz&loop=true", &[], body).await;
    let binary = SafeTensors::deserialize(&binary.body).unwrap();
    let body =
        json!({"clips": clips, "times": [times[..3], times[3..]], "quat": "wxyz", "loop": true});
    let text = client.post("/v1/sample", body).await.json(200);

    assert_eq!(binary.len(), expected.arrays().count());
    for (name, shape, values) in expected.arrays() {
        let tensor = binary.tensor(name).unwrap();
        assert_eq!(
            (tensor.shape(), tensor.data()),
            (shape, bytemuck::cast_slice(values)),
            "{name}"
        );
        assert_eq!(flattened(&text[name]), values, "{name}");
    }
}

fn flattened(lists: &Value) -> Vec<f32> {
    match lists {
        Value::Array(items) => items.iter().flat_map(flattened).collect(),
        number => vec![number.as_f64().unwrap() as f32],
    }
}

#[tokio::test]
async fn frames_are_the_files_rows() {
    let client = Client::new(Access::Anyone);
    let walk = client.deck.id("walk").unwrap();
    let line = format!("GET /v1/clips/{walk}/frames?start=45&count=1&fields=root_pos");
    let found = client.send(&line, &[("accept", "application/json")], "").await.json(200);
    let text = fs::read_to_string(WALK).unwrap();
    let cells = text.lines().nth(45).unwrap().split(',').map(|cell| cell.parse::<f32>().unwrap());
    let found = flattened(&found["root_pos"]);
    assert_eq!(found.len(), 3);
    assert!(found.iter().zip(cells).all(|(found, cell)| (found - cell).abs() < 1e-4));
}

#[tokio::test]
async fn a_lease_holds_its_clips_until_it_is_released() {
    let client = Client::new(Access::Anyone);
    let granted = client.post("/v1/leases", json!({"clips": [0], "owner": "me"})).await.json(201);
    let lease = granted["lease"].as_str().unwrap();
    let sample =
        |clip| client.post("/v1/sample", json!({"clips": [clip], "times": [0], "lease": lease}));
    sample(0).await.json(200);
    sample(1).await.assert_refused(400, "bad_request", "clip 1");
    assert_eq!(client.send(&format!("PUT /v1/leases/{lease}"), &[], "").await.json(200), granted);

    let every = Vec::from_iter(0..client.deck.len());
    let refusal = client.post("/v1/leases", json!({"clips": every})).await;
    refusal.assert_refused(507, "budget_exceeded", "`me`");
    assert_eq!(
        client.post("/v1/trim", json!({})).await.json(200)["caches"][0]["resident_clips"],
        1
    );

    assert_eq!(client.send(&format!("DELETE /v1/leases/{lease}"), &[], "").await.status, 204);
    sample(0).await.assert_refused(410, "lease_gone", "POST /v1/leases");
    assert_eq!(client.get("/v1/stats").await["holders"], json!([]));
}

#[tokio::test]
async fn each_refusal_has_its_status_and_names_its_cause() {
    let client = Client::new(Access::Anyone);
    #[rustfmt::skip]
    let cases = [
        ("GET /v1/clips/walk", "", 400, "bad_request", "/v1/clips lists"),
        ("GET /v1/clips?limit=-1", "", 400, "bad_request", "limit"),
        ("POST /v1/trim?hard=1", "", 400, "bad_request", "no options"),
        ("POST /v1/leases?ttl_s=1", r#"{"clips": [0]}"#, 400, "bad_request", "move `ttl_s=1`"),
        ("POST /v1/leases", r#"{"clips": [0], "ttl_s": 0}"#, 400, "bad_request", "ttl_s"),
        ("POST /v1/sample", r#"{"clips": ["walk"]}"#, 400, "bad_request", "list of ids"),
        ("POST /v1/sample", r#"{"clips": [0], "times": [0], "feilds": []}"#, 400, "bad_request", "feilds"),
        ("POST /v1/rescan", "", 403, "forbidden", "deck.refresh()"),
        ("GET /v1/clips/999", "", 404, "not_found", "999"),
        ("GET /v2", "", 404, "not_found", "/v2"),
        ("GET /v1/trim", "", 405, "method_not_allowed", "GET"),
        ("GET /v1/clips/0/frames?hash=stale", "", 409, "dataset_changed", "stale"),
    ];
    for (line, body, status, code, named) in cases {
        client.send(line, &[], body).await.assert_refused(status, code, named);
    }
    let stalled = Body::from_stream(futures_util::stream::pending::<std::io::Result<Bytes>>());
    client.send("POST /v1/sample", &[], stalled).await.assert_refused(408, "too_slow", "0 bytes");
    let large = vec![0; limits::MAX_BODY_BYTES + 1];
    client.send("POST /v1/sample", &[], large).await.assert_refused(413, "too_large", "64.0 MiB");
}

#[tokio::test]
async fn a_token_opens_every_route_and_its_cookie_only_the_viewers() {
    let client = Client::new(Access::new(Some("secret"), false).unwrap());
    client.get("/v1/health").await;
    let stats = async |header| client.send("GET /v1/stats", &[header], "").await;
    stats(("accept", "*/*")).await.assert_refused(401, "unauthorized", "needs its token");
    stats(("authorization", "Bearer secre")).await.assert_refused(401, "unauthorized", "wrong");
    let bearer = ("authorization", "Bearer secret");
    stats(bearer).await.json(200);

    let login = client.send("GET /ui/login", &[bearer], "").await;
    let cookie = login.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    assert!(!cookie.contains("secret"));
    assert_eq!(client.send("GET /ui/login", &[("cookie", cookie)], "").await.status, 204);
    assert_eq!(client.send("GET /v1/stats", &[("cookie", cookie)], "").await.status, 401);
}

#[tokio::test]
async fn with_no_token_only_the_owner_and_root_are_served() {
    let mut client = Client::new(Access::Owner);
    let router = client.router.clone();
    let owner = rustix::process::geteuid().as_raw();
    let peers = [Peer::User(owner), Peer::User(0), Peer::User(owner + 1), Peer::Unknown];
    for (peer, status) in peers.into_iter().zip([200, 200, 403, 403]) {
        client.router = router.clone().layer(axum::Extension(peer));
        assert_eq!(client.send("GET /v1/stats", &[], "").await.status, status, "{peer:?}");
        client.get("/v1/health").await;
    }
}

#[tokio::test]
async fn another_sites_page_is_refused() {
    let client = Client::new(Access::Anyone);
    let trim = async |header| client.send("POST /v1/trim", &[header], "").await;
    trim(("origin", "http://localhost:8642")).await.json(200);
    trim(("origin", "http://localhost:1")).await.assert_refused(403, "forbidden", "Origin");
    trim(("host", "example.test")).await.assert_refused(403, "forbidden", "Host");
}

#[tokio::test]
async fn the_openapi_document_keeps_its_schema_names() {
    let spec = Client::new(Access::Anyone).get("/v1/openapi.json").await;
    let names = "CacheStats Cause Choices ClipInfo ClipPage Code DatasetSummary Failure Granted \
                 Health LeaseRequest Loop Names SampleRequest SkeletonSummary Skipped Stats";
    for name in names.split(' ') {
        assert!(spec["components"]["schemas"][name].is_object(), "{name}");
    }
}
