//! The thresholds of every command that looks for faults.

use motiondeck_shared::quality::{Fault, Thresholds};

#[derive(clap::Args)]
#[group(skip)]
pub struct ThresholdFlags {
    /// How high the lowest point may stay, or off [default: 0.05]
    #[arg(long, value_name = "METRES", value_parser = parse_threshold)]
    floating: Option<f32>,
    /// How deep any point may go, or off [default: 0.05]
    #[arg(long, value_name = "METRES", value_parser = parse_threshold)]
    penetration: Option<f32>,
    /// How fast the stillest point on the floor may slide, or off [default: 0.5]
    #[arg(long, value_name = "M/S", value_parser = parse_threshold)]
    skating: Option<f32>,
    /// How far one step of the root may stand out from those around it, or off [default: 5]
    #[arg(long, value_name = "M/S", value_parser = parse_threshold)]
    teleport: Option<f32>,
    /// How far one step of a joint may stand out from those around it, or off [default: 15]
    #[arg(long, value_name = "RAD/S", value_parser = parse_threshold)]
    joint_jump: Option<f32>,
    /// How far a joint may go beyond its limit, or off [default: 0.02]
    #[arg(long, value_name = "RADIANS", value_parser = parse_threshold)]
    joint_limit: Option<f32>,
    /// How fast a joint may move, as a multiple of its speed limit, or off [default: 1]
    #[arg(long, value_name = "MULTIPLE", value_parser = parse_threshold)]
    joint_speed: Option<f32>,
    /// How long a joint may stay at its limit, or off [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = parse_threshold)]
    held_limit: Option<f32>,
    /// How much noise a joint or the root may have, or off [default: 0.03]
    #[arg(long, value_name = "RADIANS", value_parser = parse_threshold)]
    jitter: Option<f32>,
    /// How deep one body may be inside another, or off [default: 0.05]
    #[arg(long, value_name = "METRES", value_parser = parse_threshold)]
    self_collision: Option<f32>,
}

impl ThresholdFlags {
    /// The defaults, with the user's over them.
    pub fn thresholds(&self) -> Thresholds {
        let mut thresholds = Thresholds::default();
        for fault in Fault::ALL {
            thresholds[fault] = self.given(fault).unwrap_or(thresholds[fault]);
        }
        thresholds
    }

    pub fn is_given(&self) -> bool {
        Fault::ALL.into_iter().any(|fault| self.given(fault).is_some())
    }

    fn given(&self, fault: Fault) -> Option<f32> {
        match fault {
            Fault::Floating => self.floating,
            Fault::Penetration => self.penetration,
            Fault::Skating => self.skating,
            Fault::Teleport => self.teleport,
            Fault::JointJump => self.joint_jump,
            Fault::JointLimit => self.joint_limit,
            Fault::JointSpeed => self.joint_speed,
            Fault::HeldLimit => self.held_limit,
            Fault::Jitter => self.jitter,
            Fault::SelfCollision => self.self_collision,
        }
    }
}

fn parse_threshold(text: &str) -> Result<f32, &'static str> {
    let threshold = if text == "off" { Some(f32::INFINITY) } else { text.parse().ok() };
    threshold.filter(|&threshold| threshold > 0.0).ok_or("give a number above 0, or off")
}
