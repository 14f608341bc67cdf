//! What a deck says about its clips and its memory. Byte counts are of whole pages.

use serde::{Deserialize, Serialize};

use crate::skeleton::{Joint, Skeleton};

/// One clip and its place in the cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ClipInfo {
    /// The dataset id.
    pub id: u32,
    /// The file's path below its source folder, without the extension.
    pub name: String,
    /// The id of its skeleton.
    pub skeleton: u32,
    /// The number of frames.
    pub frames: u32,
    /// Frames a second.
    pub fps: f64,
    /// Seconds from the first frame to the last.
    pub duration: f64,
    /// Whether its source marks it as a cycle.
    #[serde(rename = "loop")]
    pub looping: bool,
    /// The clip's sampling weight from a manifest, or else one.
    pub weight: f64,
    /// The names of its channels.
    pub channels: Vec<String>,
    /// The clip's size in the cache.
    pub bytes: u64,
    /// Whether the clip is in the cache now.
    pub resident: bool,
    /// How many pins, viewers and reads hold it.
    pub pins: u32,
}

/// A skeleton's bodies and dofs, in the order of a sample.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SkeletonSummary {
    /// What a clip's `skeleton` refers to.
    pub id: usize,
    /// The model's name.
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
    /// Summarises the skeleton that has this id in its dataset.
    pub fn new(id: usize, skeleton: &Skeleton) -> Self {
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

/// The accounts of one device's cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct CacheStats {
    /// `cpu` or `cuda:N`.
    pub device: String,
    /// The hard limit.
    pub budget_bytes: u64,
    /// Slabs taken from the device.
    pub allocated_bytes: u64,
    /// The most that was ever allocated.
    pub peak_allocated_bytes: u64,
    /// Clips and pin tables, loads in flight included.
    pub resident_bytes: u64,
    /// The part of `resident_bytes` that is held, and so cannot be evicted.
    pub held_bytes: u64,
    /// Clips in the cache.
    pub resident_clips: u64,
    /// Clips with at least one holder.
    pub held_clips: u64,
    /// Clips that a pin or read found in the cache.
    pub hits: u64,
    /// Clips that had to come from the store.
    pub misses: u64,
    /// Clips dropped to make room. Those that a trim drops are not counted.
    pub evictions: u64,
    /// Resets, draws and drop-in loads, in any process, that had to wait for a clip to load.
    pub stalls: u64,
    /// The total time of those stalls.
    pub stall_seconds: f64,
}

/// A pin, a viewer or a read in progress.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HolderStats {
    /// The name that the holder gave itself.
    pub owner: String,
    /// The device of its cache.
    pub device: String,
    /// The number of clips held.
    pub clips: u64,
    /// The size of its clips and its table. A shared clip counts for each of its holders.
    pub bytes: u64,
    /// Seconds since the hold began.
    pub age_s: f64,
}

/// Host memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HostStats {
    /// This process's resident set.
    pub rss_bytes: u64,
    /// What the machine, or the cgroup if it is tighter, has left.
    pub available_bytes: u64,
    /// The memory of the machine, or the limit of that cgroup.
    pub limit_bytes: u64,
    /// The path of that cgroup, if one is tighter than the machine.
    pub cgroup: Option<String>,
    /// The largest few processes under that limit, by resident set.
    pub processes: Vec<ProcessStats>,
    /// A line that says who has the memory, while less than a tenth is left.
    pub warning: Option<String>,
}

/// A process, and what it takes of the host's memory or of a GPU's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ProcessStats {
    /// The process id.
    pub pid: u32,
    /// The program's name, or nothing if that is hidden from this process.
    pub name: String,
    /// The memory that the process takes.
    pub bytes: u64,
}

impl ProcessStats {
    /// Describes a process that takes `bytes`.
    pub fn new(pid: u32, name: String, bytes: u64) -> Self {
        Self { pid, name, bytes }
    }
}

/// The whole of a GPU that has a cache, as NVML sees it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct GpuStats {
    /// The device of its cache.
    pub device: String,
    /// The GPU's UUID, as `nvidia-smi -L` writes it.
    pub uuid: String,
    /// The product's name.
    pub name: String,
    /// The memory that processes can have.
    pub total_bytes: u64,
    /// What all processes take, the cache included.
    pub used_bytes: u64,
    /// The part of `used_bytes` that is not this process's.
    /// Unknown where a container hides which process this is.
    pub other_process_bytes: Option<u64>,
    /// The share of the last moment in which a kernel ran, from 0 to 1. Unknown under MIG.
    pub utilization: Option<f64>,
    /// The largest few processes on the GPU.
    pub processes: Vec<ProcessStats>,
}

/// A deck's memory at one instant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Stats {
    /// One entry a device.
    pub caches: Vec<CacheStats>,
    /// The holders of all the caches, largest first.
    pub holders: Vec<HolderStats>,
    /// The process and its machine.
    pub host: HostStats,
    /// One entry for each GPU with a cache, if NVML is installed and knows it.
    pub gpus: Vec<GpuStats>,
}
