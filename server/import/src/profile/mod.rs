//! Importing clips as another motion library would hold them, for its drop-in class.
//!
//! A [`Profile`] makes that library's velocities and adds its other outputs as channels. It runs
//! after a clip is read and edited, and before it is encoded.

mod extra_body;
mod floor;
mod mimickit;
mod pairs;
mod phc;

use motiondeck_cache::Dataset;
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};

pub use self::extra_body::{ExtraBody, move_shapes};
pub use self::floor::Skin;
pub use self::pairs::{Human, Pairs};
use crate::diagnostic::Diagnostic;

/// Part of each store's key. Raise this when a profile's numbers change, so stores are rebuilt.
pub const PROFILE_VERSION: u32 = 2;

/// The motion library whose velocities and tables an import makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Profile {
    /// `phc-robot`: PHC's and ASAP's library for a robot.
    PhcRobot {
        /// Whether each clip's first frame is stood on the floor.
        grounded: bool,
    },
    /// `phc-smpl`: PHC's library for an SMPL figure.
    PhcSmpl,
    /// `sonic`: SONIC's library, which is PHC's for a robot at one frame rate.
    Sonic {
        /// The rate that every clip is resampled to.
        fps: u32,
        /// Whether each clip's first frame is stood on the floor.
        grounded: bool,
    },
    /// `mimickit`: MimicKit's library.
    MimicKit,
    /// `as-stored`: the file's own tables, which ProtoMotions, BeyondMimic and AMP use.
    AsStored,
    /// `mimickit-velocities`: only the velocities of MimicKit's library.
    MimicKitVelocities,
}

/// What a profile may know of a clip besides its motion.
struct Context<'a> {
    /// The clip's skeleton, extra bodies included.
    skeleton: &'a Skeleton,
    /// The store's layout. Only one that keeps bodies keeps [`Motion::recorded`].
    layout: Layout,
    extra_bodies: &'a [ExtraBody],
    /// The robot's meshes, if [`Profile::needs_meshes`].
    skin: Option<&'a Skin>,
}

impl Profile {
    /// The profile with this name. An option that it does not have is refused.
    pub fn new(name: &str, fps: Option<u32>, grounded: bool) -> Result<Self> {
        match (name, fps, grounded) {
            ("phc-robot", None, _) => Ok(Self::PhcRobot { grounded }),
            ("sonic", Some(fps @ 1..), _) => Ok(Self::Sonic { fps, grounded }),
            ("phc-smpl", None, false) => Ok(Self::PhcSmpl),
            ("mimickit", None, false) => Ok(Self::MimicKit),
            ("mimickit-velocities", None, false) => Ok(Self::MimicKitVelocities),
            ("as-stored", None, false) => Ok(Self::AsStored),
            _ => Err(Error::query(format!(
                "there is no profile `{name}` with these options; choose phc-robot (which may be \
                 grounded), sonic (which needs `fps`, and may be grounded), phc-smpl, mimickit, \
                 mimickit-velocities or as-stored"
            ))),
        }
    }

    /// Gives a motion that has passed [`Motion::check`] this library's tables.
    fn apply(self, motion: &mut Motion, context: &Context) -> Result<(), Diagnostic> {
        match self {
            Self::PhcRobot { .. } => phc::robot(motion, context, None),
            Self::PhcSmpl => phc::smpl(motion, context),
            Self::MimicKit => mimickit::add_tables(motion, context.skeleton),
            Self::MimicKitVelocities => mimickit::add_velocities(motion, context.skeleton),
            Self::AsStored => Ok(()),
            Self::Sonic { fps, .. } => phc::robot(motion, context, Some(fps.into())),
        }
    }

    /// Whether the library is PHC or derived from PHC. Such libraries read `pose_aa`, and name the
    /// clips of a lone file by their keys.
    pub(super) fn is_phc_family(self) -> bool {
        matches!(self, Self::PhcRobot { .. } | Self::PhcSmpl | Self::Sonic { .. })
    }

    pub(super) fn needs_meshes(self) -> bool {
        matches!(self, Self::PhcRobot { grounded: true } | Self::Sonic { grounded: true, .. })
    }
}

/// One way to import a deck's sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    /// How clips are stored and blended.
    pub layout: Layout,
    /// The library whose tables to make, if any.
    pub profile: Option<Profile>,
    /// Bodies to add to every skeleton.
    pub extra_bodies: Vec<ExtraBody>,
    /// Human motion to add to the clips as channels. It is never sent to a server, which reads no
    /// path that a client names.
    #[serde(skip)]
    pub pairs: Vec<Pairs>,
}

impl Variant {
    /// Whether the variant leaves clips as their files have them.
    pub(super) fn is_plain(&self) -> bool {
        self.profile.is_none() && self.extra_bodies.is_empty() && self.pairs.is_empty()
    }

    /// A clip of a dataset as this variant would have imported it, and its new skeleton.
    pub fn convert(&self, dataset: &Dataset, id: u32) -> Result<(Motion, Skeleton)> {
        let mut motion = dataset.read(id, &mut vec![0; dataset.clip(id)?.bytes as usize])?.decode();
        let skeleton = self.apply_in(dataset, dataset[id].skeleton, &mut motion)?;
        Ok((motion, skeleton))
    }

    /// [`Self::apply`] for a motion of one of a dataset's skeletons, which has no pair.
    pub fn apply_in(&self, dataset: &Dataset, id: u32, motion: &mut Motion) -> Result<Skeleton> {
        let refusal = |why: Diagnostic| Error::query(why.text);
        let skeleton = &dataset.skeletons()[id as usize];
        let mut skin = None;
        if self.profile.is_some_and(Profile::needs_meshes) {
            let visuals = dataset.visuals(id)?;
            skin = Some(Skin::new(&visuals, skeleton).map_err(refusal)?);
        }
        let skeleton = self.apply(motion, skeleton, skin.as_ref()).map_err(refusal)?;
        self.pairs.iter().for_each(|pairs| pairs.human.fill(motion));
        Ok(skeleton)
    }

    /// Changes a motion that has passed [`Motion::check`], and gives its new skeleton.
    pub fn apply(
        &self,
        motion: &mut Motion,
        skeleton: &Skeleton,
        skin: Option<&Skin>,
    ) -> Result<Skeleton, Diagnostic> {
        let Self { layout, profile, ref extra_bodies, .. } = *self;
        let skeleton = extra_body::add_all(extra_bodies, skeleton, motion)?;
        if let Some(profile) = profile {
            profile.apply(motion, &Context { skeleton: &skeleton, layout, extra_bodies, skin })?;
        }
        Ok(skeleton)
    }
}
