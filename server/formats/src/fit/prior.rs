//! What a format says of its quaternion and joint orders, before the evidence of a file.

use motiondeck_shared::error::Hint;
use motiondeck_shared::query::QuatOrder;

use crate::context::Context;
use crate::document::Item;
use crate::error::{Flag, Message, Result, bail, message, quote};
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
pub trait Order: Copy + PartialEq {
    const OPTION: Flag;

    /// The order that the user gave.
    fn given(options: &ReadOptions) -> Option<Self>;

    /// The order as its option spells it.
    fn name(self) -> &'static str;

    fn other(self) -> Self;

    /// The note that this order was assumed.
    fn assumed(self) -> Message;

    /// The option set to this order.
    fn hint(self) -> Hint {
        Self::OPTION.text(self.name())
    }
}

impl Order for QuatOrder {
    const OPTION: Flag = Flag::SourceQuat;

    fn given(options: &ReadOptions) -> Option<Self> {
        options.quat
    }

    fn name(self) -> &'static str {
        if self == Self::Xyzw { "xyzw" } else { "wxyz" }
    }

    fn other(self) -> Self {
        if self == Self::Xyzw { Self::Wxyz } else { Self::Xyzw }
    }

    fn assumed(self) -> Message {
        let other = self.other();
        message!(
            "assumed that root quaternions are {}; if they are {}, pass {}",
            self.name(),
            other.name(),
            other.hint()
        )
    }
}

impl Order for JointOrder {
    const OPTION: Flag = Flag::SourceJointOrder;

    fn given(options: &ReadOptions) -> Option<Self> {
        options.joint_order
    }

    fn name(self) -> &'static str {
        if self == Self::Mjcf { "mjcf" } else { "isaac" }
    }

    fn other(self) -> Self {
        if self == Self::Mjcf { Self::Isaac } else { Self::Mjcf }
    }

    fn assumed(self) -> Message {
        let owner = |order| if order == Self::Mjcf { "the MJCF's" } else { "Isaac Sim's" };
        let other = self.other();
        message!(
            "assumed that joints are in {} order; if they are in {}, pass {}",
            owner(self),
            owner(other),
            other.hint()
        )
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
