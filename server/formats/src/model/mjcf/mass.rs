//! A body's centre of mass, by MuJoCo's rules.

use std::f64::consts::PI;

use mjcf_rs::body::{Body, Geom, GeomType};
use mjcf_rs::compiler::InertiaFromGeom;
use mjcf_rs::glam::DVec3;

use super::reduce::{INERTIAL, Reduced};

const DEFAULT_DENSITY: f64 = 1000.0;
const DEFAULT_GROUPS: [f64; 2] = [0.0, 5.0];

/// MuJoCo's `body_ipos`, or `None` where that takes a mesh or a hollow geom.
pub fn centre(body: &Body, rule: InertiaFromGeom, model: &Reduced) -> Option<DVec3> {
    let inertial = body.sites.iter().find(|site| site.name.as_deref() == Some(INERTIAL));
    let stated = inertial.map(|site| site.pose.translation);
    let (mut mass, mut moment) = (0.0, DVec3::ZERO);
    if rule == InertiaFromGeom::True || rule == InertiaFromGeom::Auto && stated.is_none() {
        let [first, last] = model.mass_groups.unwrap_or(DEFAULT_GROUPS);
        for geom in body.geoms.iter().filter(|geom| (first..=last).contains(&geom.group.into())) {
            let density = geom.density.unwrap_or(DEFAULT_DENSITY);
            if geom.mass.unwrap_or(density) == 0.0 {
                continue;
            }
            let volume = volume(geom).filter(|_| geom.mass.is_some() || !model.has_shells)?;
            let own_mass = geom.mass.unwrap_or(density * volume);
            mass += own_mass;
            moment += own_mass * middle(geom);
        }
    }
    // For a body with no mass at all, MuJoCo copies the body's position in its parent.
    Some(if mass > 0.0 { moment / mass } else { stated.unwrap_or(body.pose.translation) })
}

fn ends(geom: &Geom) -> Option<[DVec3; 2]> {
    geom.fromto.map(|both| [DVec3::from_slice(&both), DVec3::from_slice(&both[3..])])
}

fn middle(geom: &Geom) -> DVec3 {
    // Beside `fromto`, the pose is that of the enclosing frames alone.
    geom.pose.transform_point(ends(geom).map_or(DVec3::ZERO, |[from, to]| from.midpoint(to)))
}

fn volume(geom: &Geom) -> Option<f64> {
    let [x, y, z] = match (ends(geom), geom.type_) {
        (None, _) => geom.size,
        (Some([from, to]), GeomType::Capsule | GeomType::Cylinder) => {
            [geom.size[0], from.distance(to) / 2.0, 0.0]
        }
        (Some([from, to]), _) => [geom.size[0], geom.size[0], from.distance(to) / 2.0],
    };
    let ball = 4.0 / 3.0 * PI;
    match geom.type_ {
        // A primitive that names a mesh is fitted to it.
        _ if geom.mesh.is_some() => None,
        GeomType::Sphere => Some(ball * x * x * x),
        GeomType::Ellipsoid => Some(ball * x * y * z),
        GeomType::Cylinder => Some(2.0 * PI * x * x * y),
        GeomType::Capsule => Some(2.0 * PI * x * x * y + ball * x * x * x),
        GeomType::Box => Some(8.0 * x * y * z),
        GeomType::Plane => Some(0.0),
        GeomType::Mesh | GeomType::Hfield | GeomType::Sdf => None,
    }
}
