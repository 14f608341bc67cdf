//! Sample options resolved against a skeleton.

use std::borrow::Cow;

use crate::channel::{ChannelSpec, MAX_CHANNELS};
use crate::clip::{Form, Layout};
use crate::error::Error;
use crate::field::{ALL_FIELDS, DEFAULT_FIELDS, Field, PerField, Subject, form};
use crate::query::{Blending, Looping, QuatOrder, SampleOptions, VelAt};
use crate::skeleton::{MAX_BODIES, MAX_DOFS, Skeleton};

/// The selection of every body or dof is the start of this, which spares each call an allocation.
static IN_ORDER: [u16; MAX_DOFS] = {
    let mut indices = [0; _];
    let mut index = 0;
    while index < indices.len() {
        indices[index] = index as u16;
        index += 1;
    }
    indices
};

/// What every path needs to fill a row: names are indices, and defaults are filled in.
#[derive(Clone, Debug)]
pub struct Plan<'a> {
    /// The skeleton of every clip in the call.
    pub skeleton: Cow<'a, Skeleton>,
    /// The layout of the call's dataset.
    pub layout: Layout,
    /// Which fields to fill.
    pub wanted: PerField<bool>,
    /// Which channels to fill, as the call's first clip has them.
    pub channels: Vec<ChannelSpec>,
    /// Body indices, in output order.
    pub bodies: Cow<'static, [u16]>,
    /// Dof indices, in output order.
    pub dofs: Cow<'static, [u16]>,
    /// The order of output quaternions.
    pub quat: QuatOrder,
    /// What happens outside a clip.
    pub looping: Looping,
    /// Whether linear velocities are taken at centres of mass.
    pub at_com: bool,
    /// Whose rules choose and blend frames.
    pub blending: Blending,
}

/// One array of a call's answer.
#[derive(Clone, Copy, Debug)]
pub struct Output<'a> {
    /// The name of the field or channel.
    pub name: &'a str,
    field_axes: [Option<usize>; 2],
    channel_axes: &'a [u16],
}

impl Output<'_> {
    /// The shape of one row, which follows the call's `[B]` or `[B, K]`.
    pub fn shape(self) -> impl Iterator<Item = usize> {
        self.field_axes
            .into_iter()
            .flatten()
            .chain(self.channel_axes.iter().map(|&size| size.into()))
    }
}

impl<'a> Plan<'a> {
    /// Resolves names, and checks that a clip of this form can answer.
    pub fn new(form: Form<'a>, options: &SampleOptions) -> Result<Self, Error> {
        Self::resolve(form.layout, form.skeleton, form.channels, options)
    }

    /// [`Self::new`] for channels that do not live as long as the skeleton.
    pub fn resolve(
        layout: Layout,
        skeleton: &'a Skeleton,
        channels: &[ChannelSpec],
        options: &SampleOptions,
    ) -> Result<Self, Error> {
        let fields = options.fields.as_deref().unwrap_or(DEFAULT_FIELDS);
        let bodies = options.bodies.as_deref();
        let dofs = options.dofs.as_deref();
        let plan = Self {
            skeleton: Cow::Borrowed(skeleton),
            layout,
            wanted: PerField::from_fn(|field| fields.contains(&field)),
            channels: select_channels(&options.channels, channels)?,
            bodies: select(
                "bodies",
                bodies,
                skeleton.bodies().len(),
                skeleton.body_names(),
                MAX_BODIES,
            )?,
            dofs: select("dofs", dofs, skeleton.dof_count(), skeleton.dof_names(), MAX_DOFS)?,
            quat: options.quat,
            looping: options.looping,
            at_com: options.vel_at == VelAt::Com,
            blending: options.blending,
        };
        if plan.at_com {
            plan.check_centres_of_mass()?;
        }
        Ok(plan)
    }

    /// The plan with its own copy of the skeleton.
    pub fn into_owned(self) -> Plan<'static> {
        Plan { skeleton: Cow::Owned(self.skeleton.into_owned()), ..self }
    }

    /// The arrays that a call fills: the wanted fields in their order, and then the channels.
    pub fn outputs(&self) -> impl Iterator<Item = Output<'_>> {
        let fields = ALL_FIELDS.into_iter().filter(|&field| self.wanted[field]).map(|field| {
            let count = self.selection(field).len();
            let axes = match form(field) {
                (Subject::Root, floats) => [Some(floats), None],
                (Subject::Dofs, _) => [Some(count), None],
                (Subject::Bodies, floats) => [Some(count), Some(floats)],
            };
            Output { name: field.name(), field_axes: axes, channel_axes: &[] }
        });
        fields.chain(self.channels.iter().map(|spec| Output {
            name: &spec.name,
            field_axes: [None; 2],
            channel_axes: &spec.shape,
        }))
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

    /// The bodies that some wanted field has values for, apart from the root's own fields.
    pub fn wanted_bodies(&self) -> &[u16] {
        if self.wants(Subject::Bodies) { &self.bodies } else { &[] }
    }

    /// Whether a selection is of the first bodies or dofs, in the skeleton's order.
    pub fn is_in_order(selection: &[u16]) -> bool {
        IN_ORDER.starts_with(selection)
    }

    /// Floats in one row of a field.
    pub fn width(&self, field: Field) -> usize {
        self.selection(field).len() * form(field).1
    }

    /// Floats in one row of all fields and channels together.
    pub fn row_floats(&self) -> usize {
        self.outputs().map(|output| output.shape().product::<usize>()).sum()
    }

    /// Whether any wanted field has a value for each of `subject`.
    pub fn wants(&self, subject: Subject) -> bool {
        let wanted = PerField::from_fn(|field| self.wanted[field] && form(field).0 == subject);
        wanted.0.contains(&true)
    }

    fn check_centres_of_mass(&self) -> Result<(), Error> {
        let selected = self.selection(Field::RootVel).iter().chain(self.selection(Field::BodyVel));
        let mut moving = selected.map(|&index| &self.skeleton.bodies()[usize::from(index)]);
        match moving.find(|body| body.com.is_none()) {
            Some(body) => Err(Error::query(format!(
                "`vel_at` is `com`, but the model gives no centre of mass for body `{}`; add an \
                 <inertial> to that body, or use `link`",
                body.name
            ))),
            None => Ok(()),
        }
    }
}

fn select_channels(chosen: &[String], known: &[ChannelSpec]) -> Result<Vec<ChannelSpec>, Error> {
    let mut selected = Vec::new();
    for name in chosen {
        let Some(channel) = known.iter().find(|channel| channel.name == *name) else {
            let channels = known.iter().map(|channel| channel.name.as_str());
            let names: Vec<&str> =
                ALL_FIELDS.map(Field::name).into_iter().chain(channels).collect();
            return Err(Error::query(format!(
                "there is no field `{name}`, and the first clip has no such channel; choose from {}",
                names.join(", ")
            )));
        };
        if !selected.contains(channel) {
            selected.push(channel.clone());
        }
    }
    if selected.len() > MAX_CHANNELS {
        return Err(Error::query(format!("ask for at most {MAX_CHANNELS} channels in one call")));
    }
    Ok(selected)
}

fn select<'a>(
    kind: &str,
    chosen: Option<&[String]>,
    count: usize,
    known: impl Iterator<Item = &'a str>,
    limit: usize,
) -> Result<Cow<'static, [u16]>, Error> {
    let Some(chosen) = chosen else {
        return Ok(Cow::Borrowed(&IN_ORDER[..count]));
    };
    if chosen.len() > limit {
        return Err(Error::query(format!("`{kind}` has too many names; give at most {limit}")));
    }
    let known: Vec<&str> = known.collect();
    let index_of = |name: &String| match known.iter().position(|known| known == name) {
        Some(index) => Ok(index as u16),
        None => Err(Error::query(format!(
            "`{name}` is not one of the skeleton's {kind}: {}",
            known.join(", ")
        ))),
    };
    chosen.iter().map(index_of).collect()
}
