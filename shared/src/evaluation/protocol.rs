//! The four protocols, as lists of rules and metrics.

use std::collections::BTreeMap;

use bytemuck::NoUninit;
use serde::{Deserialize, Serialize};

use super::measure::Measure::{self, *};
use super::subsets::{END_EFFECTORS, FOURTEEN, SONIC_PARTS, Subsets, TORSO, UNRELIABLE};
use crate::error::{Error, Result};
use crate::skeleton::Skeleton;

const MILLIMETRES: f64 = 1000.0;

/// Whose meaning of success, and whose metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "clap", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Protocol {
    /// Fails if the bodies are over 0.5 m off on average.
    Phc,
    /// Fails if the root, an ankle or a wrist is over 0.25 m off in height, or the root over 1 rad.
    Sonic,
    /// Fails if the root is over 0.25 m off in height.
    Holomotion,
    /// Fails if the torso, an ankle or a wrist is over 0.25 m off in height, or the torso tips over.
    Mjlab,
}

impl Protocol {
    /// The name in flags, keywords and reports.
    pub fn name(self) -> &'static str {
        ["phc", "sonic", "holomotion", "mjlab"][self as usize]
    }

    /// Whether every step weighs the same in a pooled mean. Otherwise every clip does.
    pub(super) fn pools_steps(self) -> bool {
        matches!(self, Self::Phc | Self::Sonic)
    }
}

/// What an evaluator's arrays hold, and which bodies its protocols look at.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EvaluatorOptions {
    /// The names of the bodies in the recorded arrays. The default is all, in the skeleton's order.
    pub bodies: Option<Vec<String>>,
    /// Likewise for the dofs.
    pub dofs: Option<Vec<String>>,
    /// The body that takes the place of each protocol's own anchor.
    pub anchor: Option<String>,
    /// The bodies that take the place of a subset's default ones, by the subset's name.
    pub subsets: BTreeMap<String, Vec<String>>,
}

/// A measure of some bodies, under one protocol.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub(super) struct Term {
    pub measure: Measure,
    /// The protocol's place in its [`Scoring`].
    pub protocol: u32,
    /// Earlier steps are left out, also from differences.
    pub first_step: u32,
    pub anchor: u32,
    /// Where the bodies are in [`Scoring::members`].
    pub start: u32,
    pub end: u32,
}

/// An episode fails at the first step at which a term is over its limit.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub(super) struct Rule {
    pub term: Term,
    pub limit: f32,
}

#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(C)]
pub(super) struct Metric {
    pub term: Term,
    pub reduction: Reduction,
}

/// How a metric's steps become the value of a clip.
#[derive(Clone, Copy, Debug, NoUninit)]
#[repr(u32)]
pub(super) enum Reduction {
    Mean,
    /// A step that is too early to have a difference counts as zero.
    MeanOfEveryStep,
    /// The failing step and those after it are left out.
    MeanUntilFailure,
    Largest,
}

/// Some protocols at one rate, resolved against a skeleton.
#[derive(Debug, Default)]
pub struct Scoring {
    pub(super) dt: f64,
    pub(super) protocols: Vec<Protocol>,
    pub(super) rules: Vec<Rule>,
    pub(super) metrics: Vec<Metric>,
    /// By metric: its name, and how many of its units make a metre or a radian.
    pub(super) labels: Vec<(String, f64)>,
    /// The terms' bodies, as rows of the recorded arrays.
    pub(super) members: Vec<u32>,
}

impl Scoring {
    /// Finds each protocol's bodies among those of `options`.
    pub fn new(
        protocols: &[Protocol],
        dt: f64,
        skeleton: &Skeleton,
        options: &EvaluatorOptions,
    ) -> Result<Self> {
        if !(1e-4..=1.0).contains(&dt) {
            let fix = "give the seconds between the policy's steps, such as 0.02, and not its rate";
            return Err(Error::query(format!("`dt` is {dt}; {fix}")));
        }
        if protocols.is_empty() {
            return Err(Error::query("there is no protocol; give phc, sonic, holomotion or mjlab"));
        }
        let subsets = Subsets::new(skeleton, options);
        let mut scoring = Self { dt, ..Self::default() };
        for &protocol in protocols {
            if scoring.protocols.contains(&protocol) {
                continue;
            }
            let added = match protocol {
                Protocol::Phc => scoring.add_phc(&subsets),
                Protocol::Sonic => scoring.add_sonic(&subsets),
                Protocol::Holomotion => scoring.add_holomotion(&subsets),
                Protocol::Mjlab => scoring.add_mjlab(&subsets),
            };
            added.map_err(|error| error.at(protocol.name()))?;
            scoring.protocols.push(protocol);
        }
        subsets.check_all_used().map(|()| scoring)
    }

    /// The seconds between steps.
    pub fn dt(&self) -> f64 {
        self.dt
    }

    /// The protocols, each once, in the order in which they were given.
    pub fn protocols(&self) -> &[Protocol] {
        &self.protocols
    }

    /// A protocol that cannot tell a failure without the bodies' rotations, if there is one.
    pub fn needing_rotations(&self) -> Option<Protocol> {
        let rule = self.rules.iter().find(|rule| rule.term.measure.needs_rotations())?;
        Some(self.protocols[rule.term.protocol as usize])
    }

    /// The rules, the metrics and their bodies, as the kernel reads them: each list's length and bytes.
    pub fn lists(&self) -> [(usize, &[u8]); 3] {
        [
            (self.rules.len(), bytemuck::cast_slice(&self.rules)),
            (self.metrics.len(), bytemuck::cast_slice(&self.metrics)),
            (self.members.len(), bytemuck::cast_slice(&self.members)),
        ]
    }

    fn add_phc(&mut self, subsets: &Subsets) -> Result<()> {
        let anchor = subsets.anchor(Some(subsets.root))?;
        let tracked = subsets.required("tracked", Some(subsets.bodies.clone()))?;
        let names = tracked.iter().map(|&row| subsets.bodies[row as usize]);
        let reliable = names.filter(|name| !UNRELIABLE.contains(name)).collect();
        let judged = self.term(2, anchor, &subsets.required("failure", Some(reliable))?);
        self.rule(judged, Distance, 0.5);
        let tracked = self.term(1, anchor, &tracked);
        self.position_metrics(tracked, "", [LocalDistance, FittedDistance], Reduction::Mean);
        Ok(())
    }

    fn add_sonic(&mut self, subsets: &Subsets) -> Result<()> {
        let anchor = subsets.anchor(Some(subsets.root))?;
        let ends = subsets.required("end_effectors", subsets.known(END_EFFECTORS))?;
        let ends = self.term(1, anchor, &ends);
        let root = self.term(1, anchor, &[anchor]);
        self.rule(root, Height, 0.25);
        self.rule(root, Angle, 1.0);
        self.rule(ends, Height, 0.25);

        let local = [LocalDistance, ReverseFittedDistance];
        let tracked = self.term(1, anchor, &fourteen_or_all(subsets)?);
        self.position_metrics(tracked, "", local, Reduction::MeanOfEveryStep);
        for (name, places) in SONIC_PARTS {
            let bodies = subsets.optional(name, subsets.known(places))?;
            let Some(&first) = bodies.first() else { continue };
            let part = self.term(1, first, &bodies);
            self.position_metrics(part, &format!("_{name}"), local, Reduction::MeanOfEveryStep);
        }
        Ok(())
    }

    fn add_holomotion(&mut self, subsets: &Subsets) -> Result<()> {
        let anchor = subsets.anchor(Some(subsets.root))?;
        let root = self.term(0, anchor, &[anchor]);
        self.rule(root, Height, 0.25);
        let tracked = subsets.required("tracked", Some(subsets.bodies.clone()))?;
        let tracked = self.term(0, anchor, &tracked);
        self.position_metrics(tracked, "", [AnchorFrameDistance, FittedDistance], Reduction::Mean);
        for (name, measure, reduction) in [
            ("whole_body_joints_dist", DofPos, Reduction::Mean),
            ("root_r_error", Roll, Reduction::Mean),
            ("root_p_error", Pitch, Reduction::Mean),
            ("root_y_error", Yaw, Reduction::Mean),
            ("root_quat_error", Angle, Reduction::Mean),
            ("root_vel_error", Velocity, Reduction::Mean),
            ("root_ang_vel_error", RootAngVel, Reduction::Mean),
            ("root_height_error", Height, Reduction::Mean),
            ("max_body_pos_err", Height, Reduction::Largest),
        ] {
            self.metric((name.into(), 1.0), root, measure, reduction);
        }
        Ok(())
    }

    fn add_mjlab(&mut self, subsets: &Subsets) -> Result<()> {
        let anchor = subsets.anchor(subsets.known(&[TORSO]).map(|names| names[0]))?;
        let ends = subsets.required("end_effectors", subsets.known(END_EFFECTORS))?;
        let ends = self.term(1, anchor, &ends);
        let torso = self.term(1, anchor, &[anchor]);
        self.rule(torso, Height, 0.25);
        self.rule(torso, Tilt, 0.8);
        self.rule(ends, Height, 0.25);
        let tracked = self.term(1, anchor, &fourteen_or_all(subsets)?);
        for (name, term, measure) in [
            ("mpkpe", tracked, Distance),
            ("r_mpkpe", tracked, AnchoredDistance),
            ("joint_vel_error", tracked, DofVel),
            ("ee_pos_error", ends, AnchoredDistance),
            ("ee_ori_error", ends, AnchoredAngle),
        ] {
            self.metric((name.into(), 1.0), term, measure, Reduction::MeanUntilFailure);
        }
        Ok(())
    }

    /// PHC's five metrics. SONIC and HoloMotion have them too, with their own local and fitted ones.
    fn position_metrics(
        &mut self,
        term: Term,
        ending: &str,
        [local, fitted]: [Measure; 2],
        reduction: Reduction,
    ) {
        for (name, measure) in [
            ("mpjpe_g", Distance),
            ("mpjpe_l", local),
            ("mpjpe_pa", fitted),
            ("vel_dist", Velocity),
            ("accel_dist", Acceleration),
        ] {
            self.metric((format!("{name}{ending}"), MILLIMETRES), term, measure, reduction);
        }
    }

    /// A term of the protocol that is being added, whose measure is chosen later.
    fn term(&mut self, first_step: u32, anchor: u32, bodies: &[u32]) -> Term {
        let start = self.members.len() as u32;
        self.members.extend(bodies);
        let protocol = self.protocols.len() as u32;
        let end = self.members.len() as u32;
        Term { measure: Distance, protocol, first_step, anchor, start, end }
    }

    fn rule(&mut self, term: Term, measure: Measure, limit: f32) {
        self.rules.push(Rule { term: Term { measure, ..term }, limit });
    }

    fn metric(&mut self, label: (String, f64), term: Term, measure: Measure, reduction: Reduction) {
        self.labels.push(label);
        self.metrics.push(Metric { term: Term { measure, ..term }, reduction });
    }
}

fn fourteen_or_all(subsets: &Subsets) -> Result<Vec<u32>> {
    subsets.required("tracked", subsets.known(FOURTEEN).or_else(|| Some(subsets.bodies.clone())))
}
