//! An order that a file may have either way, and what to tell the user of how it was chosen.

use motiondeck_shared::error::Hint;
use motiondeck_shared::query::QuatOrder;

use super::Habit;
use crate::JointOrder;
use crate::error::{Flag, Message, Result, bail, message, quote};
use crate::motion::Reading;
use crate::record::Item;

/// One of two.
pub trait Order: Copy + PartialEq {
    const OPTION: Flag;

    /// As its option spells it.
    fn name(self) -> &'static str;

    fn other(self) -> Self;

    /// The note that this one was assumed.
    fn assumed(self) -> Message;

    /// The option set to this order.
    fn hint(self) -> Hint {
        Self::OPTION.text(self.name())
    }
}

impl Order for QuatOrder {
    const OPTION: Flag = Flag::SourceQuat;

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

/// The orders that a file may be in.
pub struct Choice<T> {
    habit: Habit<T>,
    given: Option<T>,
    candidates: Vec<T>,
}

impl<T: Order> Choice<T> {
    pub fn new(habit: Habit<T>, given: Option<T>, as_is: bool) -> Self {
        let candidates = match (habit, given) {
            (Habit::Always(order) | Habit::Stated(order), _) => vec![order],
            (_, Some(order)) if as_is => vec![order],
            (_, Some(order)) | (Habit::Usually(order) | Habit::Perhaps(order), None) => {
                vec![order, order.other()]
            }
        };
        Self { habit, given, candidates }
    }

    /// What it may be, the one to fall back on first.
    pub fn candidates(&self) -> &[T] {
        &self.candidates
    }

    /// Records what became of the user's option in a file that settles its own order.
    pub fn report(&self, settled: Option<T>, reading: &mut Reading) {
        let Some(given) = self.given else { return };
        reading.took_if(T::OPTION, settled == Some(given));
        if settled != Some(given) {
            let source = match self.habit {
                Habit::Always(_) => "its format always has",
                Habit::Stated(_) => "it states",
                _ => "its own names or bodies show",
            };
            reading.notes.add(message!(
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
