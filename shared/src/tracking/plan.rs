//! Tracker options resolved against a skeleton.

use super::{
    ErrorField, Heading, MAX_FUTURE, PerError, PerTarget, RobotField, TargetField, TrackerOptions,
};
use crate::clip::Layout;
use crate::error::{Error, Result};
use crate::field::Field;
use crate::plan::Plan;
use crate::query::SampleOptions;
use crate::skeleton::{MAX_BODIES, Skeleton};

/// What every path needs to fill a tracker's arrays.
#[derive(Clone, Debug)]
pub struct TrackerPlan {
    /// The sample at each environment's own time. Its bodies are the tracked ones.
    pub present: Plan<'static>,
    /// The sample at each future time. Its one body is the anchor.
    pub future: Plan<'static>,
    /// Seconds after each environment's time.
    pub future_times: Vec<f64>,
    /// The anchor's place among the tracked bodies.
    pub anchor: usize,
    /// Each tracked body's place in the robot's arrays.
    pub robot_rows: Vec<usize>,
    /// How many bodies the robot's arrays have.
    pub robot_bodies: usize,
    /// The rule that turns the anchored targets.
    pub heading: Heading,
    /// The targets that the caller asked for.
    pub returned: PerTarget<bool>,
    /// Those, and the targets that they or the errors are made from.
    pub filled: PerTarget<bool>,
    /// The errors that the caller asked for.
    pub errors: PerError<bool>,
}

impl TrackerPlan {
    /// The targets that are simply fields of the present sample, in the order of both.
    pub const SAMPLED: [(TargetField, Field); 6] = [
        (TargetField::DofPos, Field::DofPos),
        (TargetField::DofVel, Field::DofVel),
        (TargetField::BodyPos, Field::BodyPos),
        (TargetField::BodyRot, Field::BodyRot),
        (TargetField::BodyVel, Field::BodyVel),
        (TargetField::BodyAngVel, Field::BodyAngVel),
    ];
    /// The field of the future sample that each future target is made from.
    const FUTURE: [(TargetField, Field); 4] = [
        (TargetField::FutureDofPos, Field::DofPos),
        (TargetField::FutureDofVel, Field::DofVel),
        (TargetField::FutureAnchorPosB, Field::BodyPos),
        (TargetField::FutureAnchorRot6dB, Field::BodyRot),
    ];

    /// Resolves names, and works out what the wanted arrays need.
    pub fn new(layout: Layout, skeleton: &Skeleton, options: &TrackerOptions) -> Result<Self> {
        let returned = returned_targets(options)?;
        let errors = ErrorField::ALL
            .map(|field| options.errors.as_ref().is_none_or(|it| it.contains(&field)));
        let filled = filled_targets(returned, errors);
        let plan = |bodies: Vec<String>, sources: &[(TargetField, Field)]| {
            let sources = sources.iter().filter(|&&(target, _)| filled[target]);
            let options = SampleOptions {
                fields: Some(sources.map(|&(_, field)| field).collect()),
                bodies: Some(bodies),
                dofs: options.dofs.clone(),
                quat: options.quat,
                looping: options.looping,
                vel_at: options.vel_at,
                ..SampleOptions::default()
            };
            Plan::resolve(layout, skeleton, &[], &options).map(Plan::into_owned)
        };
        let all = || skeleton.body_names().map(Into::into).collect();
        let bodies: Vec<String> = options.bodies.clone().unwrap_or_else(all);
        let present = plan(bodies.clone(), &Self::SAMPLED)?;
        let anchor = find_anchor(options.anchor.as_deref(), &bodies)?;
        let robot_bodies = options.robot_bodies.as_deref();
        Ok(Self {
            present,
            future: plan(vec![bodies[anchor].clone()], &Self::FUTURE)?,
            future_times: options.future.clone(),
            anchor,
            robot_rows: find_robot_rows(robot_bodies, &bodies)?,
            robot_bodies: robot_bodies.map_or(bodies.len(), <[_]>::len),
            heading: options.heading,
            returned,
            filled,
            errors,
        })
    }

    /// The shape of one environment's part of a target.
    pub fn target_shape(&self, field: TargetField) -> Vec<usize> {
        use TargetField::*;
        let bodies = self.present.bodies.len();
        let dofs = self.present.dofs.len();
        let steps = self.future_times.len();
        match field {
            BodyPos | BodyVel | BodyAngVel | AnchoredPos | RobotPosB => vec![bodies, 3],
            BodyRot | AnchoredRot => vec![bodies, 4],
            RobotRot6dB => vec![bodies, 6],
            DofPos | DofVel => vec![dofs],
            AnchorPosB => vec![3],
            AnchorRot6dB => vec![6],
            FutureDofPos | FutureDofVel => vec![steps, dofs],
            FutureAnchorPosB => vec![steps, 3],
            FutureAnchorRot6dB => vec![steps, 6],
        }
    }

    /// The shape of one environment's part of an error.
    pub fn error_shape(&self, field: ErrorField) -> Vec<usize> {
        match field {
            ErrorField::Tilt | ErrorField::DofPos | ErrorField::DofVel => vec![],
            _ => vec![self.present.bodies.len()],
        }
    }

    /// How many bodies or dofs one of the robot's arrays has, and how many floats each.
    pub fn robot_shape(&self, field: RobotField) -> [usize; 2] {
        match field {
            RobotField::BodyPos | RobotField::BodyVel | RobotField::BodyAngVel => {
                [self.robot_bodies, 3]
            }
            RobotField::BodyRot => [self.robot_bodies, 4],
            RobotField::DofPos | RobotField::DofVel => [self.present.dofs.len(), 1],
        }
    }

    /// The whole shape of one of the robot's arrays.
    pub fn robot_array(&self, field: RobotField, envs: usize) -> Vec<usize> {
        match self.robot_shape(field) {
            [dofs, 1] => vec![envs, dofs],
            [bodies, floats] => vec![envs, bodies, floats],
        }
    }

    /// The wanted errors that some of the robot's arrays allow. Fails if there are none.
    pub fn errors_from(&self, is_given: impl Fn(RobotField) -> bool) -> Result<PerError<bool>> {
        let found = ErrorField::ALL.map(|field| self.errors[field] && is_given(field.compares().1));
        if found.contains(&true) {
            return Ok(found);
        }
        let is_used = |input: &RobotField| {
            ErrorField::ALL.iter().any(|&field| self.errors[field] && field.compares().1 == *input)
        };
        let used: Vec<_> =
            RobotField::ALL.into_iter().filter(is_used).map(|it| it.name()).collect();
        Err(Error::query(match &used[..] {
            [] => "this tracker was made with no `errors`; make one that lists some".into(),
            _ => format!("`errors` has nothing to compare; give any of {}", used.join(", ")),
        }))
    }
}

fn returned_targets(options: &TrackerOptions) -> Result<PerTarget<bool>> {
    let TrackerOptions { future, targets, .. } = options;
    if future.len() > MAX_FUTURE || !future.iter().all(|time| time.is_finite()) {
        return Err(Error::query(format!(
            "`future` is {future:?}; give at most {MAX_FUTURE} finite times, in seconds"
        )));
    }
    let Some(targets) = targets else {
        return Ok(TargetField::ALL.map(|field| !field.is_future() || !future.is_empty()));
    };
    match targets.iter().find(|field| field.is_future()) {
        Some(field) if future.is_empty() => Err(Error::query(format!(
            "`targets` has `{}`, and `future` is empty; give it times in seconds",
            field.name()
        ))),
        None if !future.is_empty() => Err(Error::query(
            "`future` has times, and `targets` has no field that uses them; add one, such as \
             `future_dof_pos`, or leave `future` out",
        )),
        _ => Ok(TargetField::ALL.map(|field| targets.contains(&field))),
    }
}

fn filled_targets(returned: PerTarget<bool>, errors: PerError<bool>) -> PerTarget<bool> {
    use TargetField::*;
    let mut filled = returned;
    for field in ErrorField::ALL {
        filled[field.compares().0] |= errors[field];
    }
    if [AnchoredPos, AnchoredRot, AnchorPosB, AnchorRot6dB].iter().any(|&field| filled[field]) {
        filled[BodyPos] = true;
        filled[BodyRot] = true;
    }
    filled
}

fn find_anchor(anchor: Option<&str>, bodies: &[String]) -> Result<usize> {
    let found = bodies.iter().position(|name| anchor.is_none_or(|anchor| anchor == name));
    found.ok_or_else(|| {
        Error::query(match anchor {
            Some(anchor) if !bodies.is_empty() => format!(
                "the anchor `{anchor}` is not a tracked body; add it to `bodies`, or choose from {}",
                bodies.join(", ")
            ),
            _ => "`bodies` is empty; name at least the anchor".into(),
        })
    })
}

fn find_robot_rows(robot_bodies: Option<&[String]>, bodies: &[String]) -> Result<Vec<usize>> {
    let Some(robot_bodies) = robot_bodies else { return Ok((0..bodies.len()).collect()) };
    if robot_bodies.len() > MAX_BODIES {
        let why = format!("`robot_bodies` has too many names; give at most {MAX_BODIES}");
        return Err(Error::query(why));
    }
    let row_of = |name: &String| {
        let mut rows = (0..robot_bodies.len()).filter(|&row| robot_bodies[row] == *name);
        match (rows.next(), rows.next()) {
            (Some(row), None) => Ok(row),
            (Some(_), Some(_)) => Err(Error::query(format!(
                "`robot_bodies` has `{name}` twice; give each row a name of its own"
            ))),
            (None, _) => Err(Error::query(format!(
                "`robot_bodies` lacks the tracked body `{name}`; add it, or leave it out of `bodies`"
            ))),
        }
    };
    bodies.iter().map(row_of).collect()
}
