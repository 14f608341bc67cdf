use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use glam::{Quat, vec3};
use motiondeck_formats::ReadOptions;
use motiondeck_shared::motion::Motion;

use crate::support::*;

pub fn pickle(name: &str) -> Vec<u8> {
    fs::read(fixture(&format!("pickles/{name}.pkl"))).unwrap()
}

/// `tiny_clip` of `generate.py`.
#[track_caller]
fn assert_tiny_clip(motion: &Motion) {
    assert_eq!(motion.root_pos, [vec3(-4., -3., -2.), vec3(-1., 0., 1.), vec3(2., 3., 4.)]);
    assert_eq!((motion.root_rot.len(), motion.dof_pos.len()), (3, 9));
    for (rot, yaw) in motion.root_rot.iter().zip([0.0, 0.5, 1.0]) {
        assert!(rot.abs_diff_eq(Quat::from_rotation_z(yaw), 1e-6), "{rot}");
    }
    for (angle, eighths) in motion.dof_pos.iter().zip(1u8..) {
        assert!((angle - f32::from(eighths) / 8.0).abs() < 1e-6, "{:?}", motion.dof_pos);
    }
}

#[test]
fn every_container_type_and_memory_order_gives_the_same_clip() {
    let kinds = "joblib unaligned zlib gzip i1 i2 i4 i8 transposed \
                 protocol_2 protocol_3 protocol_4 protocol_5";
    let robots = &[model(ROBOT).unwrap()];
    for kind in kinds.split(' ') {
        let options = ReadOptions { robots, ..Default::default() };
        let file = read_with(pickle(&format!("same_{kind}")), options).expect(kind);
        let [clip] = &file.clips[..] else { panic!("{kind}: not one clip") };
        assert_eq!(
            (file.keys[0].as_str(), clip.motion.fps, file.notes),
            ("walk", 30.0, vec![]),
            "{kind}"
        );
        assert_tiny_clip(&clip.motion);
    }
}

#[test]
fn clips_keep_their_keys_order_and_rates_even_when_shared() {
    let file = read(pickle("several")).unwrap();
    let clips: Vec<_> =
        file.keys.iter().zip(&file.clips).map(|(key, clip)| (&**key, clip.motion.fps)).collect();
    assert_eq!(clips, [("b/é 1", 29.97), ("a", 29.97), ("7", 30.0)]);
    file.clips.iter().for_each(|clip| assert_tiny_clip(&clip.motion));
    assert!(matches!(&file.notes[..], [note] if note.contains("--fps")));
}

#[test]
fn pose_aa_rules_and_a_disagreement_is_noted() {
    let file = read(pickle("disagreeing")).unwrap();
    assert_tiny_clip(&file.clips[0].motion);
    assert!(file.notes[0].starts_with("`dof` disagrees"));
    assert!(file.notes[1].starts_with("`root_rot` disagrees"));
}

#[test]
fn the_axes_choose_the_robot() {
    let tiny = model(ROBOT).unwrap();
    let askew = other_robot("0 3 4", "0 4 3");
    let smaller = other_robot(r#"<joint name="arm" axis="0 3 4"/>"#, "");
    let taller = other_robot("-0.4", "-0.5");
    let read =
        |robots: &[_]| read_with(pickle("same_zlib"), ReadOptions { robots, ..Default::default() });
    assert_eq!(read(&[askew.clone(), tiny.clone()]).unwrap().clips[0].robot, Some(1));
    assert_refused(read(&[askew]), "turns joint `arm` of `other` about another axis");
    assert_refused(read(&[smaller]), "has 3 joints, but robot `other` has 2 dofs");
    assert_refused(read(&[tiny, taller]), "fits robots `tiny` and `other` equally");
    assert_refused(read(&[]), "--robot");
}

#[test]
fn a_clip_without_a_rate_takes_the_option() {
    assert_eq!(read(pickle("no_fps")).unwrap().clips[0].motion.fps, 30.0);
    let options = ReadOptions { robots: &[model(ROBOT).unwrap()], ..Default::default() };
    assert_refused(read_with(pickle("no_fps"), options), "--fps");
}

#[test]
fn each_fault_is_named() {
    for (name, words) in [
        ("nan", "`pose_aa` is NaN in frame 2"),
        ("short", "`root_trans_offset` is an array of shape [2, 3]"),
        ("gmr", "`dof_pos` is a list of shape [0]"),
    ] {
        assert_refused(read(pickle(name)), words);
    }
    assert_refused(read(pickle("same_joblib").repeat(2)), "more data follows");
    let mut wrong_checksum = pickle("same_zlib");
    *wrong_checksum.last_mut().unwrap() ^= 1;
    assert_refused(read(wrong_checksum), "compressed data is damaged");
}

#[test]
fn promise_7_a_pickle_that_names_os_system_runs_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let command = format!("touch {}", folder.path().join("ran").display());
    let length = (command.len() as u32).to_le_bytes();
    let bytes = [b"\x80\x02cos\nsystem\nX", &length[..], command.as_bytes(), b"\x85R."].concat();
    assert_refused(read(bytes), "an object that only running `os.system` would make");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn deep_nesting_needs_no_stack() {
    let tuples = [b"\x80\x02N", &[0x85; 500_000][..], b"."].concat();
    assert_refused(read(tuples), "it is a list");
}

#[test]
fn a_small_file_cannot_take_much_memory() {
    let claims_a_terabyte = [b"\x80\x04\x8e", &(1u64 << 40).to_le_bytes()[..]].concat();
    assert_refused(read(claims_a_terabyte), "truncated");

    let mut endless_lists = ZlibEncoder::new(Vec::new(), Compression::default());
    endless_lists.write_all(&[b"\x80\x02", &vec![b']'; 3 << 20][..]].concat()).unwrap();
    assert_refused(read(endless_lists.finish().unwrap()), "objects would take over 128 MiB");
}
