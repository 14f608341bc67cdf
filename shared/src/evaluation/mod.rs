//! Scoring a policy's tracking as four trainers do. `kernels/evaluate.cu` in the cache mirrors
//! `measure` and `episode`.
//!
//! A protocol is data: rules that fail an episode, and metrics that are summed. Each applies one
//! measure to some bodies. Every step is added to its clip's totals at once, so none is kept.

mod episode;
mod measure;
mod protocol;
mod scores;
mod subsets;

pub use self::episode::{BadTime, Counts, Episode, Sum, Totals};
pub use self::measure::Pose;
pub use self::protocol::{EvaluatorOptions, Protocol, Scoring};
pub use self::scores::{ClipScore, Summary};
