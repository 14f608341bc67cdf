//! Routes that describe the dataset.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use motiondeck_cache::{ClipRecord, Dataset};
use motiondeck_import::{Skipped, hash_text};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::report::ClipInfo;
use motiondeck_shared::skeleton::{Joint, Skeleton};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::choices::check_hash;
use super::failure::{Code, Failure};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

#[derive(Serialize, ToSchema)]
pub struct Health {
    status: &'static str,
    version: &'static str,
}

/// Whether the server is up.
#[utoipa::path(get, path = "/v1/health",
    responses((status = 200, description = "It is up", body = Health)))]
pub async fn health() -> Json<Health> {
    Json(Health { status: "ok", version: env!("CARGO_PKG_VERSION") })
}

#[derive(Serialize, ToSchema)]
pub struct DatasetSummary {
    /// Covers ids, names and content.
    pub hash: String,
    pub layout: Layout,
    pub clips: usize,
    pub frames: u64,
    pub skipped: Vec<Skipped>,
}

impl DatasetSummary {
    pub fn new(dataset: &Dataset, skipped: &[Skipped]) -> Self {
        Self {
            hash: hash_text(dataset),
            layout: dataset.layout(),
            clips: dataset.live_count(),
            frames: dataset.live_ids().map(|id| u64::from(dataset[id].frames)).sum(),
            skipped: skipped.to_vec(),
        }
    }
}

/// The dataset's hash and size, and the files that were skipped.
#[utoipa::path(get, path = "/v1/dataset",
    responses((status = 200, description = "The summary", body = DatasetSummary)))]
pub async fn dataset(State(app): State<App>) -> Json<DatasetSummary> {
    Json(DatasetSummary::new(&app.deck.dataset(), &app.deck.skipped()))
}

/// A skeleton's bodies and dofs, in the order of a sample.
#[derive(Serialize, ToSchema)]
pub struct SkeletonSummary {
    /// What a clip's `skeleton` refers to.
    pub id: usize,
    /// The model's.
    pub name: String,
    /// Depth-first, root first.
    pub body_names: Vec<String>,
    /// By body: its parent's index, or -1 for the root.
    pub parents: Vec<i32>,
    /// A ball joint has three.
    pub dof_names: Vec<String>,
    /// By dof: `hinge`, `slide` or `ball`, or `unknown` for a file that came with no robot.
    pub dof_kinds: Vec<&'static str>,
    /// By dof: the index of the body that it moves.
    pub dof_bodies: Vec<usize>,
    /// By dof: its lowest and highest value, or null if the model sets none.
    pub dof_limits: Vec<Option<[f32; 2]>>,
}

impl SkeletonSummary {
    /// Of the skeleton with this id.
    pub fn new((id, skeleton): (usize, &Skeleton)) -> Self {
        let bodies = skeleton.bodies().iter();
        Self {
            id,
            name: skeleton.name().into(),
            body_names: skeleton.body_names().map(Into::into).collect(),
            parents: bodies.clone().map(|body| body.parent.map_or(-1, |at| at as i32)).collect(),
            dof_names: skeleton.dof_names().map(Into::into).collect(),
            dof_kinds: skeleton
                .joints()
                .flat_map(|joint| vec![kind(joint); joint.dofs().len()])
                .collect(),
            dof_bodies: bodies
                .enumerate()
                .flat_map(|(at, body)| body.joints.iter().flat_map(Joint::dofs).map(move |_| at))
                .collect(),
            dof_limits: skeleton.dofs().map(|dof| dof.range).collect(),
        }
    }
}

fn kind(joint: &Joint) -> &'static str {
    match joint {
        Joint::Hinge { .. } => "hinge",
        Joint::Slide { .. } => "slide",
        Joint::Ball { .. } => "ball",
        Joint::Unplaced { .. } => "unknown",
    }
}

/// A skeleton's bodies and dofs, in the order of a sample.
#[utoipa::path(get, path = "/v1/skeletons/{id}", params(("id" = u32, Path)),
    responses(
        (status = 200, description = "The skeleton", body = SkeletonSummary)))]
pub async fn skeleton(
    State(app): State<App>,
    id: Result<Path<usize>, PathRejection>,
) -> Result<Json<SkeletonSummary>, Failure> {
    let Path(id) = id?;
    let dataset = app.deck.dataset();
    let skeletons = dataset.skeletons();
    let skeleton = skeletons.get(id).ok_or_else(|| {
        Code::NotFound
            .because(format!("there is no skeleton {id}; ids are below {}", skeletons.len()))
    })?;
    Ok(Json(SkeletonSummary::new((id, skeleton))))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Listing {
    /// A substring of the name.
    q: Option<String>,
    /// `id` (the default), `name`, `frames`, `duration` or `bytes`; a `-` in front reverses it.
    sort: Option<String>,
    /// How many matches to skip.
    offset: Option<usize>,
    /// 100 by default.
    #[param(maximum = 1000)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub struct ClipPage {
    /// How many clips match.
    total: usize,
    clips: Vec<ClipInfo>,
}

/// A page of the clips.
#[utoipa::path(get, path = "/v1/clips", params(Listing),
    responses(
        (status = 200, description = "The page", body = ClipPage)))]
pub async fn clips(
    State(app): State<App>,
    listing: Result<Query<Listing>, QueryRejection>,
) -> Result<Json<ClipPage>, Failure> {
    let Query(Listing { q, sort, offset, limit }) = listing?;
    let limit = limit.unwrap_or(DEFAULT_LIMIT);
    if limit > MAX_LIMIT {
        let why =
            format!("`limit` is {limit}; ask for at most {MAX_LIMIT}, and page with `offset`");
        return Err(Code::BadRequest.because(why));
    }
    let page = app.read(move |app| {
        let mut ids = app.deck.search(|name| name.contains(q.as_deref().unwrap_or_default()));
        sort_ids(&mut ids, &app.deck.dataset(), &sort.unwrap_or_default())?;
        let page = ids.iter().skip(offset.unwrap_or(0)).take(limit);
        let clips = page.map(|&id| app.deck.clip(id)).collect::<Result<_, _>>()?;
        Ok(ClipPage { total: ids.len(), clips })
    });
    page.await.map(Json)
}

/// Ties stay in id order.
fn sort_ids(ids: &mut [u32], dataset: &Dataset, sort: &str) -> Result<(), Failure> {
    type Entry<'a> = (u32, &'a ClipRecord);
    let (key, reversed) = sort.strip_prefix('-').map_or((sort, false), |key| (key, true));
    let compare: fn(Entry, Entry) -> std::cmp::Ordering = match key {
        "" | "id" => |a, b| a.0.cmp(&b.0),
        "name" => |a, b| a.1.name.cmp(&b.1.name),
        "frames" => |a, b| a.1.frames.cmp(&b.1.frames),
        "duration" => |a, b| a.1.duration().total_cmp(&b.1.duration()),
        "bytes" => |a, b| a.1.resident_bytes().cmp(&b.1.resident_bytes()),
        _ => {
            let why = format!("cannot sort by `{key}`; use id, name, frames, duration or bytes");
            return Err(Code::BadRequest.because(why));
        }
    };
    ids.sort_by(|&a, &b| {
        let (a, b) = if reversed { (b, a) } else { (a, b) };
        compare((a, &dataset[a]), (b, &dataset[b]))
    });
    Ok(())
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Expecting {
    /// The dataset's hash. The request is refused if that has changed.
    pub hash: Option<String>,
}

/// One clip.
#[utoipa::path(get, path = "/v1/clips/{id}", params(("id" = u32, Path), Expecting),
    responses(
        (status = 200, description = "The clip", body = ClipInfo)))]
pub async fn clip(
    State(app): State<App>,
    id: Result<Path<u32>, PathRejection>,
    expecting: Result<Query<Expecting>, QueryRejection>,
) -> Result<Json<ClipInfo>, Failure> {
    check_hash(&app.deck, expecting?.hash.as_deref())?;
    Ok(Json(app.deck.clip(id?.0)?))
}
