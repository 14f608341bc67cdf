//! Robot models. `fixtures/generate_models.py` records what MuJoCo makes of them.

mod deepmimic;
mod meshes;
mod mjcf;
mod mujoco;
mod properties;
mod urdf;

use std::fs;

use motiondeck_formats::Model;

use crate::support::*;

fn text_of(name: &str) -> String {
    fs::read_to_string(fixture("models").join(name)).unwrap()
}

fn body_names(model: &Model) -> String {
    model.skeleton.body_names().collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn assert_one_note(notes: &[String], words: &str) {
    assert!(matches!(notes, [note] if note.contains(words)), "{notes:?} is not one {words:?}");
}

#[test]
fn a_model_reads_the_same_however_it_was_saved() {
    let folder = tempfile::Builder::new().prefix("Données de l'été ").tempdir().unwrap();
    let path = folder.path().join("Mon robot é.TXT");
    for name in ["joints.xml", "joints.urdf", "character.txt"] {
        let read = |bytes: &[u8]| {
            fs::write(&path, bytes).unwrap();
            Model::read(&path).unwrap()
        };
        let text = text_of(name).replace("root", "bassin_é");
        let clean = read(text.as_bytes());
        assert!(body_names(&clean).starts_with("bassin_é "));
        let windows = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n"));
        let utf16 = |unit: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(unit).collect();
        let old_mac = text.replace('\n', "\r").into_bytes();
        for bytes in
            [windows.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), old_mac]
        {
            assert_eq!(read(&bytes), clean, "{name}");
        }
    }
}

#[test]
fn what_is_not_a_model_is_told_what_would_be() {
    for text in ["1,2,3", "<sdf/>", r#"{"Frames": []}"#] {
        assert_refused(model(text), "takes an MJCF or URDF model, or a DeepMimic character");
    }
    assert_refused(model("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
}

#[test]
fn each_limit_on_xml_is_named() {
    let attributes: String = (0..101).map(|number| format!(" a{number}=''")).collect();
    assert_refused(model(format!("<robot{attributes}/>")), "over 100 attributes");
    let meshes = format!("<asset>{}</asset><worldbody>", "<mesh file='a'/>".repeat(8193));
    assert_refused(model(ROBOT.replace("<worldbody>", &meshes)), "over 8192 meshes");
    let padded = "-0.4".to_owned() + &"0".repeat(2000);
    assert_refused(model(ROBOT.replace("-0.4", &padded)), "it takes 3 finite numbers");
    assert_refused(model(format!("<robot>{}", "<a/>".repeat(200_000))), "over 200000 elements");
}
