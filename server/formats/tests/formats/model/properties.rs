//! No damage makes a reader panic, or give visuals that do not fit their skeleton.

use std::fs;

use motiondeck_shared::error::Error;
use motiondeck_shared::shape::Solid;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::meshes::{SQUARE_OBJ, SQUARE_STL, mesh_of};
use super::text_of;
use crate::damage::damaged;
use crate::support::*;

const EXTREMES: [&str; 9] = ["0", "-1", "1e308", "1e39", "1e-320", "4294967295", "nan", "", "0 0"];

/// A file with bytes damaged, or with a number made extreme, which bytes seldom manage.
fn spoiled(files: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let extreme = (select(files.clone()), any::<Index>(), select(&EXTREMES)).prop_map(
        |(mut bytes, which, number)| {
            let digits: Vec<_> =
                (0..bytes.len()).filter(|&at| bytes[at].is_ascii_digit()).collect();
            let at = *which.get(&digits);
            let is_other = |byte: &u8| !b"0123456789.-".contains(byte);
            let start = bytes[..at].iter().rposition(is_other).map_or(0, |before| before + 1);
            let end = bytes[at..].iter().position(is_other).map_or(bytes.len(), |run| at + run);
            bytes.splice(start..end, number.bytes());
            bytes
        },
    );
    prop_oneof![damaged(files), extreme]
}

fn models() -> Vec<Vec<u8>> {
    let names = "rotations.xml frames.xml masses.xml joints.xml looks.xml scene.xml joints.urdf \
                 joints.urdf character.txt";
    names.split(' ').map(|name| text_of(name).into()).collect()
}

fn meshes() -> Vec<Vec<u8>> {
    let stl = fs::read(fixture("models/meshes/wedge.stl")).unwrap();
    vec![stl, SQUARE_OBJ.into(), SQUARE_STL.into(), text_of("meshes/nested.dae").into()]
}

proptest! {
    #![proptest_config(seeded(4000))]

    #[test]
    fn a_damaged_model_gives_sound_shapes_or_one_line(bytes in spoiled(models())) {
        match model(bytes) {
            Ok(model) => for shape in &model.shapes {
                prop_assert!(usize::from(shape.body) < model.skeleton.bodies().len());
                prop_assert!(shape.pos.is_finite() && shape.rot.is_normalized());
                if let Solid::Mesh { index, .. } = shape.solid {
                    prop_assert!((index as usize) < model.visuals().0.meshes.len());
                }
            },
            Err(error) => prop_assert!(!matches!(error, Error::Io(_)) && !error.to_string().contains('\n')),
        }
    }

    #[test]
    fn a_damaged_mesh_gives_whole_triangles_or_a_warning(bytes in spoiled(meshes())) {
        let (mesh, warnings) = mesh_of(bytes);
        prop_assert_eq!(mesh.triangles.is_empty(), warnings.len() == 1);
        prop_assert!(!warnings.concat().contains("gave up"), "mesh-loader panicked");
        prop_assert!(mesh.vertices.as_flattened().iter().all(|value| value.is_finite()));
        let count = mesh.vertices.len() as u32;
        prop_assert!(mesh.triangles.as_flattened().iter().all(|&index| index < count));
    }
}
