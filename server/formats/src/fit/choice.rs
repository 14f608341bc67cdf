//! An order that a file may have either way, and what to tell the user of how it was chosen.

use motiondeck_shared::query::QuatOrder;

use super::Habit;
use crate::JointOrder;
use crate::notes::Notes;

/// One of two.
pub trait Order: Copy + PartialEq {
    const OPTION: &str;

    fn other(self) -> Self;

    /// The note that this one was assumed.
    fn assumed(self) -> &'static str;

    /// The user's, or else this one with a note.
    fn unless_given(self, given: Option<Self>, notes: &mut Notes) -> Self {
        given.unwrap_or_else(|| {
            notes.add(self.assumed());
            self
        })
    }
}

impl Order for QuatOrder {
    const OPTION: &str = "--source-quat";

    fn other(self) -> Self {
        if self == Self::Xyzw { Self::Wxyz } else { Self::Xyzw }
    }

    fn assumed(self) -> &'static str {
        match self {
            Self::Xyzw => {
                "assumed that root quaternions are xyzw; if they are wxyz, pass --source-quat wxyz"
            }
            Self::Wxyz => {
                "assumed that root quaternions are wxyz; if they are xyzw, pass --source-quat xyzw"
            }
        }
    }
}

impl Order for JointOrder {
    const OPTION: &str = "--source-joint-order";

    fn other(self) -> Self {
        if self == Self::Mjcf { Self::Isaac } else { Self::Mjcf }
    }

    fn assumed(self) -> &'static str {
        match self {
            Self::Mjcf => {
                "assumed that joints are in the MJCF's order; if they are in Isaac Sim's, pass \
                 --source-joint-order isaac"
            }
            Self::Isaac => {
                "assumed that joints are in Isaac Sim's order; if they are in the MJCF's, pass \
                 --source-joint-order mjcf"
            }
        }
    }
}

pub struct Choice<T> {
    habit: Habit<T>,
    given: Option<T>,
    both: [T; 2],
}

impl<T: Order> Choice<T> {
    pub fn new(habit: Habit<T>, given: Option<T>) -> Self {
        let first = match habit {
            Habit::Always(order) => order,
            Habit::Usually(order) | Habit::Perhaps(order) => given.unwrap_or(order),
        };
        Self { habit, given, both: [first, first.other()] }
    }

    /// What it may be, the one to fall back on first.
    pub fn candidates(&self) -> &[T] {
        if matches!(self.habit, Habit::Always(_)) { &self.both[..1] } else { &self.both }
    }

    /// Notes an assumption or an overruled option. Gives the order if nothing bore it out.
    pub fn report(&self, chosen: Option<T>, is_open: bool, notes: &mut Notes) -> Option<T> {
        match (self.given, self.habit) {
            (Some(given), Habit::Always(order)) if given != order => notes.add(&format!(
                "kept the order that its format always has; {} is for files that cannot tell",
                T::OPTION
            )),
            (_, Habit::Always(_)) => {}
            (Some(given), _) if chosen != Some(given) => notes.add(&format!(
                "kept the order that its own names or bodies show; {} is for files that cannot tell",
                T::OPTION
            )),
            (None, Habit::Perhaps(order)) if is_open => notes.add(order.assumed()),
            _ => {}
        }
        chosen.filter(|_| is_open)
    }
}
