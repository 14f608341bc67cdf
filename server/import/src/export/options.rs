//! What the user says about an export.

use std::path::Path;

use motiondeck_formats::write::{Format, WriteOptions};
use motiondeck_shared::clip::Layout;
use motiondeck_shared::error::{Error, Flag, Result};
use motiondeck_shared::message;
use motiondeck_shared::options::JointOrder;
use motiondeck_shared::skeleton::MAX_BODIES;

/// The options of an export. The fields are those of `motiondeck export`.
#[derive(Clone, Debug)]
pub struct ExportOptions {
    /// The format to write.
    pub format: Format,
    /// Whether files that exist may be replaced. Sources never are.
    pub force: bool,
    /// The order of joints, in place of the format's usual one.
    pub joint_order: Option<JointOrder>,
    /// The simulator's own list of joints, which replaces that order.
    pub joint_names: Option<Vec<String>>,
    /// For PHC: how many rows of zeros follow the robot's in `pose_aa`.
    pub extra_bodies: Option<usize>,
    /// For PHC: whether a SMPL clip's root position is a torch tensor.
    pub torch: bool,
}

impl ExportOptions {
    /// A format's defaults.
    pub fn new(format: Format) -> Self {
        Self {
            format,
            force: false,
            joint_order: None,
            joint_names: None,
            extra_bodies: None,
            torch: false,
        }
    }

    /// The one format whose files have this path's extension.
    pub fn format_of(path: &Path) -> Result<Format> {
        let extension = path.extension().unwrap_or_default();
        let has_it =
            |it: &Format| it.extension().is_some_and(|own| extension.eq_ignore_ascii_case(own));
        let unambiguous = [Format::Deck, Format::Protomotions, Format::Csv, Format::Bvh];
        unambiguous.into_iter().find(has_it).ok_or_else(|| {
            let example = Flag::Format.text("beyondmimic");
            Error::query(message!(
                "{} does not tell the format; name one, as in {example}",
                path.display()
            ))
        })
    }

    /// The order that is written, for the formats that have a choice.
    pub fn written_order(&self) -> Option<JointOrder> {
        self.joint_order.or(self.format.joint_order())
    }

    /// Refuses an option that the format would ignore.
    pub fn check(&self) -> Result<()> {
        let is_phc = self.format == Format::Phc;
        let offers_orders = self.format.joint_order().is_some() && self.format != Format::Sonic;
        let (option, formats) = if self.joint_order.is_some() && !offers_orders {
            (Flag::JointOrder, "beyondmimic, amp and csv")
        } else if self.joint_names.is_some() && self.format.joint_order().is_none() {
            (Flag::JointNames, "beyondmimic, amp, sonic and csv")
        } else if self.extra_bodies.is_some() && !is_phc {
            (Flag::ExtraBodies, "phc")
        } else if self.torch && !is_phc {
            (Flag::Torch, "phc")
        } else if let Some(count) = self.extra_bodies.filter(|&count| count > MAX_BODIES) {
            let given = Flag::ExtraBodies.number(count);
            return Err(Error::query(message!("{given} is too many; give up to {MAX_BODIES}")));
        } else {
            return Ok(());
        };
        Err(Error::query(message!("{option} is for {} {formats}; leave it out", Flag::Format)))
    }

    pub(super) fn for_writer(&self, layout: Layout) -> WriteOptions<'_> {
        WriteOptions {
            format: self.format,
            layout,
            joint_order: self.written_order().unwrap_or(JointOrder::Mjcf),
            joint_names: self.joint_names.as_deref(),
            extra_bodies: self.extra_bodies,
            torch: self.torch,
        }
    }
}
