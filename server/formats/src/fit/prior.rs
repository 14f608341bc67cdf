//! What a format says of its quaternion and joint orders, before the evidence of a file.

use std::fmt::Debug;

use motiondeck_shared::error::Message;
use motiondeck_shared::query::QuatOrder;

use crate::context::Context;
use crate::document::Item;
use crate::error::{Flag, Result, bail, message, quote};
use crate::{JointOrder, ReadOptions};

/// What the programs that write a format are known to do.
#[derive(Clone, Copy)]
pub struct Conventions {
    pub quat: Prior<QuatOrder>,
    pub joint_order: Prior<JointOrder>,
    /// Whether three hinges on one body usually hold a rotation vector.
    pub balls: bool,
    /// Whether joints may be left out, and objects follow the robot among the joints and bodies.
    pub is_scene: bool,
}

impl Conventions {
    pub const fn new(quat: Prior<QuatOrder>, joint_order: Prior<JointOrder>) -> Self {
        Self { quat, joint_order, balls: false, is_scene: false }
    }
}

impl Default for Conventions {
    /// Those of a [`Motion`](motiondeck_shared::motion::Motion), which leave nothing open.
    fn default() -> Self {
        Self::new(Prior::Fixed(QuatOrder::Xyzw), Prior::Fixed(JointOrder::Mjcf))
    }
}

/// How firmly a format fixes an order, before the evidence of a file.
#[derive(Clone, Copy)]
pub enum Prior<T> {
    /// Every file of the format has this order.
    Fixed(T),
    /// The file states this order, which holds, with a note if its motion disagrees.
    Stated(T),
    /// The format defines this order, but the file's bodies or motion, or an option, may say
    /// otherwise.
    Strong(T),
    /// Both orders are common, so to fall back on this one is an assumption.
    Weak(T),
}

/// An order that has exactly two values: that of quaternions, or that of joints.
pub trait Order: Copy + PartialEq + Debug {
    const OPTION: Flag;
    const BOTH: [Self; 2];

    /// The order that the user gave.
    fn given(options: &ReadOptions) -> Option<Self>;

    fn other(self) -> Self {
        if self == Self::BOTH[0] { Self::BOTH[1] } else { Self::BOTH[0] }
    }

    /// The order as its option spells it.
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The option set to this order.
    fn hint(self) -> Message {
        Self::OPTION.text(self.name())
    }
}

impl Order for QuatOrder {
    const OPTION: Flag = Flag::SourceQuat;
    const BOTH: [Self; 2] = [Self::Xyzw, Self::Wxyz];

    fn given(options: &ReadOptions) -> Option<Self> {
        options.quat
    }
}

impl Order for JointOrder {
    const OPTION: Flag = Flag::SourceJointOrder;
    const BOTH: [Self; 2] = [Self::Mjcf, Self::Isaac];

    fn given(options: &ReadOptions) -> Option<Self> {
        options.joint_order
    }
}

impl<T: Order> Prior<T> {
    /// The orders that a file may be in, with the one to fall back on first.
    pub(super) fn candidates(self, options: &ReadOptions) -> Vec<T> {
        match (self, T::given(options)) {
            (Self::Fixed(order) | Self::Stated(order), _) => vec![order],
            (_, Some(order)) if options.as_is => vec![order],
            (_, Some(order)) | (Self::Strong(order) | Self::Weak(order), None) => {
                vec![order, order.other()]
            }
        }
    }

    /// Records whether the user's option agrees with a file that settles its own order.
    pub(super) fn report(self, settled: Option<T>, context: &mut Context) {
        let Some(given) = T::given(context.options) else { return };
        context.took_if(T::OPTION, settled == Some(given));
        if settled != Some(given) {
            let source = match self {
                Self::Fixed(_) => "its format always has",
                Self::Stated(_) => "it states",
                _ => "its own names or bodies show",
            };
            context.notes.add(message!(
                "kept the order that {source}; {} is for files that cannot tell",
                T::OPTION
            ));
        }
    }
}

/// The quaternion order that a record states, under one of its own keys or one of its `meta`.
pub fn stated_quat(record: Item) -> Result<Option<QuatOrder>> {
    const KEYS: [&str; 4] =
        ["root_rot_convention", "quat_convention", "quat_order", "quaternion_order"];
    let records = [Some(record), record.field("meta"), record.field("metadata")];
    for (record, key) in records.into_iter().flatten().flat_map(|it| KEYS.map(|key| (it, key))) {
        let Some(text) = record.field(key).and_then(Item::text) else { continue };
        return match text.trim().to_lowercase().as_str() {
            "xyzw" => Ok(Some(QuatOrder::Xyzw)),
            "wxyz" => Ok(Some(QuatOrder::Wxyz)),
            _ => bail!("`{key}` is {}; make it `xyzw` or `wxyz`", quote(text)),
        };
    }
    Ok(None)
}
