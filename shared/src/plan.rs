//! Sample options resolved against a skeleton.

use crate::field::{DEFAULT_FIELDS, Field, PerField, Subject, form};
use crate::query::{Looping, QuatOrder, QueryError, SampleOptions, VelAt};
use crate::skeleton::{MAX_BODIES, MAX_DOFS, Skeleton};

/// What every path needs to fill a row: names are indices, and defaults are filled in.
#[derive(Clone, Debug)]
pub struct Plan<'a> {
    /// The skeleton of every clip in the call.
    pub skeleton: &'a Skeleton,
    /// Which fields to fill.
    pub wanted: PerField<bool>,
    /// Body indices, in output order.
    pub bodies: Vec<u16>,
    /// Dof indices, in output order.
    pub dofs: Vec<u16>,
    /// The order of output quaternions.
    pub quat: QuatOrder,
    /// What happens outside a clip.
    pub looping: Looping,
    /// Whether linear velocities are taken at centres of mass.
    pub at_com: bool,
}

impl<'a> Plan<'a> {
    /// Resolves names, and checks that the skeleton can answer.
    pub fn new(skeleton: &'a Skeleton, options: &SampleOptions) -> Result<Self, QueryError> {
        let fields = options.fields.as_deref().unwrap_or(DEFAULT_FIELDS);
        let (bodies, dofs) = (options.bodies.as_deref(), options.dofs.as_deref());
        let plan = Self {
            skeleton,
            wanted: PerField::from_fn(|field| fields.contains(&field)),
            bodies: select("bodies", bodies, skeleton.body_names(), MAX_BODIES)?,
            dofs: select("dofs", dofs, skeleton.dof_names(), MAX_DOFS)?,
            quat: options.quat,
            looping: options.looping,
            at_com: options.vel_at == VelAt::Com,
        };
        if plan.at_com {
            plan.check_centres_of_mass()?;
        }
        Ok(plan)
    }

    /// The bodies or dofs that a field has values for: none if it is not wanted.
    #[inline]
    pub fn selection(&self, field: Field) -> &[u16] {
        match form(field).0 {
            _ if !self.wanted[field] => &[],
            Subject::Root => &[0],
            Subject::Dofs => &self.dofs,
            Subject::Bodies => &self.bodies,
        }
    }

    /// Floats in one row of a field.
    pub fn width(&self, field: Field) -> usize {
        self.selection(field).len() * form(field).1
    }

    /// Floats in one row of all fields together.
    pub fn row_floats(&self) -> usize {
        PerField::from_fn(|field| self.width(field)).0.iter().sum()
    }

    /// Whether any wanted field has a value for each of `subject`.
    pub fn wants(&self, subject: Subject) -> bool {
        let wanted = PerField::from_fn(|field| self.wanted[field] && form(field).0 == subject);
        wanted.0.contains(&true)
    }

    fn check_centres_of_mass(&self) -> Result<(), QueryError> {
        let selected = self.selection(Field::RootVel).iter().chain(self.selection(Field::BodyVel));
        let mut moving = selected.map(|&index| &self.skeleton.bodies()[usize::from(index)]);
        match moving.find(|body| body.com.is_none()) {
            Some(body) => Err(QueryError(format!(
                "`vel_at` is `com`, but the model gives no centre of mass for body `{}`; add an \
                 <inertial> to that body, or use `link`",
                body.name
            ))),
            None => Ok(()),
        }
    }
}

fn select<'a>(
    kind: &str,
    chosen: Option<&[String]>,
    known: impl Iterator<Item = &'a str>,
    limit: usize,
) -> Result<Vec<u16>, QueryError> {
    let Some(chosen) = chosen else {
        return Ok((0..known.count() as u16).collect());
    };
    if chosen.len() > limit {
        return Err(QueryError(format!("`{kind}` has too many names; give at most {limit}")));
    }
    let known: Vec<&str> = known.collect();
    let index_of = |name: &String| match known.iter().position(|known| known == name) {
        Some(index) => Ok(index as u16),
        None => Err(QueryError(format!(
            "`{name}` is not one of the skeleton's {kind}: {}",
            known.join(", ")
        ))),
    };
    chosen.iter().map(index_of).collect()
}
