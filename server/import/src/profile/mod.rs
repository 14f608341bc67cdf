//! Importing clips as another motion library would hold them, for its drop-in class.
//!
//! A [`Profile`] makes that library's velocities and adds its other outputs as channels. It runs
//! after a clip is read and edited, and before it is encoded.

mod extra_body;
mod floor;
mod mimickit;
mod phc;
mod smoothing;

use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::skeleton::Skeleton;
use serde::{Deserialize, Serialize};

pub use self::extra_body::{ExtraBody, move_shapes};
pub use self::floor::Skin;
use crate::diagnostic::Diagnostic;

/// Raise it whenever a profile would give other numbers, so that stores are rebuilt.
pub const PROFILE_VERSION: u32 = 1;

/// Whose tables to make.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Profile {
    /// PHC's and ASAP's, for a robot: `phc-robot`, or `phc-robot-grounded` with the height fix.
    PhcRobot { grounded: bool },
    /// PHC's, for an SMPL figure: `phc-smpl`.
    PhcSmpl,
    /// SONIC's, which are a robot's at one frame rate: `sonic-50`, or `sonic-50-grounded`.
    Sonic { fps: u32, grounded: bool },
    /// MimicKit's: `mimickit`.
    MimicKit,
    /// The file's own, which ProtoMotions, BeyondMimic and Isaac Lab's AMP use: `as-stored`.
    AsStored,
}

/// What a profile may know of a clip besides its motion.
pub struct Setting<'a> {
    /// With the extra bodies in it.
    pub skeleton: &'a Skeleton,
    /// Only `bodies` keeps what is put in [`Motion::recorded`].
    pub layout: Layout,
    pub extra_bodies: &'a [ExtraBody],
    /// The robot's meshes, if [`Profile::needs_meshes`].
    pub skin: Option<&'a Skin>,
}

impl Profile {
    /// The profile with this name. An option that it does not have is refused.
    pub fn new(name: &str, fps: Option<u32>, grounded: bool) -> Result<Self> {
        match (name, fps, grounded) {
            ("phc-robot", None, _) => Ok(Self::PhcRobot { grounded }),
            ("sonic", Some(fps @ 1..), _) => Ok(Self::Sonic { fps, grounded }),
            ("phc-smpl", None, false) => Ok(Self::PhcSmpl),
            ("mimickit", None, false) => Ok(Self::MimicKit),
            ("as-stored", None, false) => Ok(Self::AsStored),
            _ => Err(Error::query(format!(
                "there is no profile `{name}` with these options; choose phc-robot (which may be \
                 grounded), sonic (which needs `fps`, and may be grounded), phc-smpl, mimickit or \
                 as-stored"
            ))),
        }
    }

    /// The motion has passed [`Motion::check`].
    fn apply(self, motion: &mut Motion, setting: &Setting) -> Result<(), Diagnostic> {
        match self {
            Self::PhcRobot { .. } => phc::robot(motion, setting, None),
            Self::PhcSmpl => phc::smpl(motion, setting),
            Self::MimicKit => mimickit::add_tables(motion, setting.skeleton),
            Self::AsStored => Ok(()),
            Self::Sonic { fps, .. } => phc::robot(motion, setting, Some(fps.into())),
        }
    }

    /// Whether its library is PHC or one made from it. These read `pose_aa`, and know the clips of
    /// a lone file by their keys.
    pub(super) fn is_of_phc(self) -> bool {
        matches!(self, Self::PhcRobot { .. } | Self::PhcSmpl | Self::Sonic { .. })
    }

    pub(super) fn needs_meshes(self) -> bool {
        matches!(self, Self::PhcRobot { grounded: true } | Self::Sonic { grounded: true, .. })
    }
}

/// One way to import a deck's sources.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub layout: Layout,
    pub profile: Option<Profile>,
    pub extra_bodies: Vec<ExtraBody>,
}

impl Variant {
    /// Whether it leaves clips as their files have them.
    pub(super) fn is_plain(&self) -> bool {
        self.profile.is_none() && self.extra_bodies.is_empty()
    }

    /// Changes a motion that has passed [`Motion::check`], and gives its new skeleton.
    pub fn apply(
        &self,
        motion: &mut Motion,
        skeleton: &Skeleton,
        skin: Option<&Skin>,
    ) -> Result<Skeleton, Diagnostic> {
        let Self { layout, profile, ref extra_bodies } = *self;
        let skeleton = extra_body::add_all(extra_bodies, skeleton, motion)?;
        if let Some(profile) = profile {
            profile.apply(motion, &Setting { skeleton: &skeleton, layout, extra_bodies, skin })?;
        }
        Ok(skeleton)
    }
}
