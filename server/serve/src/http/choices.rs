//! A sample's options, which read the same from a JSON body and from a query string.

use std::collections::BTreeMap;

use motiondeck_shared::query::{Looping, QuatOrder, SampleOptions, VelAt};
use motiondeck_shared::skeleton::MAX_DOFS;
use serde::Deserialize;
use serde::de::IgnoredAny;
use utoipa::{IntoParams, ToSchema};

use super::failure::{Code, Failure};

#[derive(Deserialize, IntoParams, ToSchema)]
#[into_params(parameter_in = Query)]
pub struct Choices {
    /// A lease that holds the clips. Using it renews it.
    pub lease: Option<String>,
    /// The dataset's hash. The request is refused if that has changed.
    pub hash: Option<String>,
    /// The fields and channels to return; by default all fields but `local_rot`. In a query, with commas between.
    #[param(value_type = Option<String>)]
    fields: Option<Names>,
    /// Selects and orders bodies. In a query, with commas between.
    #[param(value_type = Option<String>)]
    bodies: Option<Names>,
    /// Selects and orders dofs. In a query, with commas between.
    #[param(value_type = Option<String>)]
    dofs: Option<Names>,
    /// The order of the quaternions returned.
    #[param(inline)]
    quat: Option<QuatOrder>,
    /// `true` to wrap times, or `clip` to follow each clip's own flag.
    #[serde(rename = "loop")]
    #[param(value_type = Option<String>)]
    looping: Option<Loop>,
    /// Where linear velocities are taken.
    #[param(inline)]
    vel_at: Option<VelAt>,
    #[serde(flatten)]
    #[param(ignore, value_type = Object)]
    #[schema(ignore, value_type = Object)]
    others: BTreeMap<String, IgnoredAny>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "`fields`, `bodies` and `dofs` must be lists of names")]
enum Names {
    List(Vec<String>),
    WithCommas(String),
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "`loop` must be true, false or \"clip\"")]
enum Loop {
    Flag(bool),
    Word(String),
}

impl Choices {
    /// `also_known` are the request's keys that are not options.
    pub fn resolve(&self, also_known: &[&str]) -> Result<SampleOptions, Failure> {
        if let Some(key) = self.others.keys().find(|key| !also_known.contains(&key.as_str())) {
            let options = ["lease", "hash", "fields", "bodies", "dofs", "quat", "loop", "vel_at"];
            let known = [also_known, &options].concat().join(", ");
            return Err(Code::BadRequest.because(format!("`{key}` is unknown here; use {known}")));
        }

        let mut options = SampleOptions::default();
        if let Some(names) = self.fields.as_ref().map(Names::to_vec) {
            options.set_fields(names);
        }
        options.bodies = self.bodies.as_ref().map(Names::to_vec);
        options.dofs = self.dofs.as_ref().map(Names::to_vec);
        options.quat = self.quat.unwrap_or_default();
        options.looping = self.looping.as_ref().map_or(Ok(Looping::Never), Loop::resolve)?;
        options.vel_at = self.vel_at.unwrap_or_default();
        Ok(options)
    }
}

impl Names {
    fn to_vec(&self) -> Vec<String> {
        match self {
            Self::List(names) => names.clone(),
            Self::WithCommas(text) => {
                // One name too many is enough for the refusal.
                text.split_terminator(',')
                    .take(MAX_DOFS + 1)
                    .map(|name| name.trim().into())
                    .collect()
            }
        }
    }
}

impl Loop {
    fn resolve(&self) -> Result<Looping, Failure> {
        let word = match self {
            Self::Flag(flag) => flag.to_string(),
            // Python writes `True` in a query.
            Self::Word(word) => word.to_lowercase(),
        };
        Ok(word.parse()?)
    }
}
