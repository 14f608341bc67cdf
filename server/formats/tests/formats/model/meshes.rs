use std::fs;

use glam::Vec3;
use motiondeck_formats::Model;
use motiondeck_shared::shape::Mesh;

use super::{assert_one_note, text_of};
use crate::real::real_data;
use crate::support::*;

pub const SQUARE_OBJ: &str = "# é\nmtllib absent.mtl\nv 0 0 0\nv 1 0 0 0.5 0.5 0.5\nv 1 1 0\n\
                              v -0 1 0\nusemtl red\nf 1/7/7 2//7 \\\n-2 -1 # a quad\nl 1 2\n";
pub const SQUARE_STL: &str = "solid square\n\
    facet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1 0 0\nvertex 1 1 0\nendloop\nendfacet\n\
    facet normal 0 0 1\nouter loop\nvertex -0 0 0\nvertex 1 1 0\nvertex 0 1 0\nendloop\nendfacet\n\
    endsolid square\n";

/// The mesh that a model gets from a file of these bytes, and the warnings.
pub fn mesh_of(bytes: impl AsRef<[u8]>) -> (Mesh, Vec<String>) {
    let file = file_of(bytes);
    let asset = format!("<asset><mesh name='m' file='{}'/></asset>", file.path().display());
    let body = "<worldbody><body><freejoint/><geom type='mesh' mesh='m'/></body></worldbody>";
    let (mut visuals, warnings) =
        model(format!("<mujoco>{asset}{body}</mujoco>")).unwrap().visuals();
    (visuals.meshes.remove(0), warnings)
}

/// To the nearest metre, after checking that they are near it.
fn corners(bytes: impl AsRef<[u8]>) -> Vec<[[i32; 3]; 3]> {
    let (mesh, warnings) = mesh_of(bytes);
    assert_eq!(warnings, [""; 0]);
    let corner = |index: u32| {
        let vertex = Vec3::from(mesh.vertices[index as usize]);
        assert!(vertex.abs_diff_eq(vertex.round(), 1e-5), "{vertex}");
        vertex.round().as_ivec3().to_array()
    };
    mesh.triangles.iter().map(|triangle| triangle.map(corner)).collect()
}

#[test]
fn text_meshes_read_alike_however_they_were_saved() {
    for text in [SQUARE_OBJ, SQUARE_STL] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into(), utf16, windows.into_bytes()] {
            let mesh = mesh_of(bytes).0;
            assert_eq!(mesh.vertices, [[0., 0., 0.], [1., 0., 0.], [1., 1., 0.], [0., 1., 0.]]);
            assert_eq!(mesh.triangles, [[0, 1, 2], [0, 2, 3]]);
        }
    }
}

#[test]
fn a_binary_stl_is_told_by_its_length() {
    let from_obj = mesh_of(text_of("meshes/wedge.obj")).0;
    assert_eq!((from_obj.vertices.len(), from_obj.triangles.len()), (4, 4));
    let stl = fs::read(fixture("models/meshes/wedge.stl")).unwrap();
    let uncounted = [&stl[..80], &[0; 4], &stl[84..]].concat();
    for bytes in [[&stl[..], b"\r\n\0"].concat(), uncounted, stl] {
        let mesh = mesh_of(bytes).0;
        assert_eq!((&mesh.vertices, &mesh.triangles), (&from_obj.vertices, &from_obj.triangles));
    }
}

#[test]
fn a_dae_is_placed_by_its_nodes_and_unit_but_not_its_up_axis() {
    let expected = [
        [[0, 0, 5], [1, 0, 5], [1, 0, 6]],
        [[0, 0, 5], [1, 0, 6], [0, 0, 6]],
        [[0, 0, 0], [-2, 1, 0], [-2, 0, 0]],
        [[0, 0, 0], [0, 1, 0], [-2, 1, 0]],
    ];
    let dae = text_of("meshes/nested.dae");
    assert_eq!(corners(&dae), expected);
    assert_eq!(corners(dae.replace("polylist", "polygons")), expected);
    let triangles = dae.replace("polylist", "triangles").replace("9 2 9 3", "9 2 9 0 9 2 9 3");
    assert_eq!(corners(triangles), expected);
    let strip = dae.replace("polylist", "tristrips").replace("9 0 9 1 9 2", "9 1 9 2 9 0");
    assert_eq!(corners(strip)[1], expected[1]);
}

#[test]
fn an_unreadable_mesh_is_a_warning_that_says_why() {
    let dae = text_of("meshes/nested.dae");
    let stl = fixture("models/meshes/wedge.stl");
    let doubling = |level: u32| {
        let below = format!("<instance_node url='#n{}'/>", level + 1);
        format!("<node id='n{level}'>{below}{below}</node>")
    };
    let bomb = (0..60).map(doubling).collect::<String>() + "<node id='n60'/></library_nodes>";
    let huge_face = format!("v 0 0 0\nf{}", " 1".repeat(5_000_003));
    let texts = [
        ("version https://git-lfs.github.com/spec/v1\n".into(), "Git LFS pointer"),
        (String::new(), "empty"),
        ("v 0 0 0\n".into(), "no triangles"),
        (SQUARE_OBJ.replace("-2", "9"), "malformed"),
        (SQUARE_STL.replace("vertex 0 1 0", "vertex 0 1e99 0"), "not finite"),
        (huge_face, "over 5000000 triangles"),
        (dae.replace("9 3", "9 4"), "<p> on line 16 names a missing vertex"),
        (dae.replace(">4<", ">4000000000<"), "ends within a face"),
        (dae.replace("#part", "#scene"), "too many times"),
        (dae.replace("#part", "#n0").replace("</library_nodes>", &bomb), "too many times"),
        ("<a>".repeat(100_000), "nested over 128 deep"),
    ];
    let cut = (fs::read(stl).unwrap()[..200].to_vec(), "not a whole STL");
    for (bytes, words) in
        texts.map(|(text, words)| (text.into_bytes(), words)).into_iter().chain([cut])
    {
        let (mesh, warnings) = mesh_of(bytes);
        assert_eq!((mesh.vertices.len(), mesh.triangles.len()), (0, 0));
        assert_one_note(&warnings, words);
    }
}

#[test]
fn missing_meshes_are_one_warning_and_each_file_is_kept_once() {
    let found = Model::read(&fixture("models/looks.xml")).unwrap().visuals().0;
    let names: Vec<_> = found.meshes.iter().map(|mesh| mesh.name.as_str()).collect();
    assert_eq!(names, ["wedge.stl", "wedge.obj"]);

    let moved = model(text_of("looks.xml").replace(r#"meshdir="meshes""#, "")).unwrap();
    let (visuals, warnings) = moved.visuals();
    assert_eq!((visuals.shapes, moved.notes.len()), (found.shapes, 0));
    assert_one_note(&warnings, "left out 2 of 2 meshes");
    assert_one_note(&warnings, "`wedge.stl`: it is missing from");
    assert!(warnings[0].ends_with("elsewhere"));
}

#[test]
fn the_real_g1_keeps_its_triangles_and_shares_their_corners() {
    let Some(data) = real_data() else { return };
    let model = Model::read(&data.join("robots/g1_29dof/g1_29dof_rev_1_0.urdf")).unwrap();
    let meshes = model.visuals().0.meshes;
    assert_eq!(meshes.len(), 35);
    for (mesh, file) in meshes.iter().zip(model.parts()) {
        let kept = mesh.triangles.len();
        let stored = (file.metadata().unwrap().len() - 84) / 50;
        assert_eq!(kept as u64, stored, "{}", mesh.name);
        assert!(mesh.vertices.len() < kept, "{}", mesh.name);
    }
}
