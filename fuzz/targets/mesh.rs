//! STL, OBJ and COLLADA meshes.
#![no_main]

use motiondeck_fuzz::{file_of, model};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for name in ["mesh.stl", "mesh.obj", "mesh.dae"] {
        file_of(name, bytes);
        let geometry = format!(r#"<geometry><mesh filename="{name}"/></geometry>"#);
        let urdf =
            format!(r#"<robot name="a"><link name="b"><visual>{geometry}</visual></link></robot>"#);
        assert!(model(urdf.as_bytes()), "a bad mesh is only a warning");
    }
});
