//! `.deck` files that we did not just write: those of earlier releases, and those that lie.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use glam::{Quat, Vec3};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::clip::{Layout, encode};
use motiondeck_shared::motion::Motion;
use motiondeck_shared::shape::{Mesh, Physics, Shape, Solid, Visuals};
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

use crate::deck_file::{self, VERSION, Writer, open};
use crate::labels::{ColumnWriter, LabelKind, Labels};
use crate::{ClipRecord, Result};

const LAYOUTS: [(Layout, &str); 3] =
    [(Layout::Joints, "joints"), (Layout::Compact, "compact"), (Layout::Bodies, "bodies")];
/// Name, frames and weight, in source order.
const CLIPS: [(&str, usize, f64); 2] = [("walk", 5, 0.25), ("takes/été@0-1", 2, 3.0)];

fn fixture(version: u64, layout: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/v{version}_{layout}.deck"))
}

fn skeleton() -> Skeleton {
    let body = |name: &str, parent, joints| Body {
        name: name.into(),
        parent,
        pos: Vec3::new(0.0, 0.125, -0.25),
        rot: Quat::from_xyzw(0.5, 0.5, 0.5, 0.5),
        com: Some(Vec3::X),
        joints,
    };
    let dof = Dof { name: "knee".into(), range: Some([-1.0, 2.0]) };
    let knee = Joint::Hinge { dof, axis: Vec3::Y, anchor: Vec3::Z, reference: 0.5 };
    let piston = Joint::Slide { dof: Dof::free("piston"), axis: Vec3::Z, reference: 0.0 };
    let bodies = vec![
        body("base", None, vec![]),
        body("thigh", Some(0), vec![Joint::ball("hip")]),
        body("shin", Some(1), vec![knee, piston]),
    ];
    Skeleton::new("leg", bodies).unwrap()
}

fn visuals() -> Visuals {
    let shape = |solid| Shape {
        body: 2,
        pos: Vec3::X,
        rot: Quat::IDENTITY,
        solid,
        rgba: [0.25, 0.5, 0.75, 1.0],
        visible: true,
        collides: false,
    };
    let solids = [
        Solid::Sphere { radius: 0.5 },
        Solid::Capsule { radius: 0.5, half_length: 1.0 },
        Solid::Cylinder { radius: 0.25, half_length: 2.0 },
        Solid::Box { half_sizes: Vec3::ONE },
        Solid::Ellipsoid { radii: Vec3::splat(2.0) },
        Solid::Mesh { index: 0, scale: Vec3::splat(0.5) },
    ];
    let vertices = [Vec3::X, Vec3::Y, Vec3::Z].map(Into::into).into();
    let mesh = Mesh { name: "foot.stl".into(), vertices, triangles: vec![[0, 1, 2]] };
    let physics = Physics {
        speed_limits: [("knee".into(), 20.0)].into(),
        excluded_pairs: vec![["base".into(), "shin".into()]],
    };
    Visuals { shapes: solids.map(shape).into(), meshes: vec![mesh], physics }
}

fn labels() -> Labels {
    let column = |name, kind, labels: &[(usize, &str, Option<[f64; 2]>)]| {
        let mut writer = ColumnWriter::new(name);
        labels.iter().for_each(|&(row, text, span)| writer.push(row, text, span).unwrap());
        let mut column = writer.finish();
        column.kind = kind;
        column
    };
    let captions = [(0, "walks", None), (1, "été", Some([0.5, f64::INFINITY])), (1, "walks", None)];
    let columns = vec![
        column("caption", LabelKind::Text, &captions),
        column("speed", LabelKind::Number, &[(1, "1.5", None)]),
        column("is_mirror", LabelKind::Boolean, &[(0, "True", None)]),
    ];
    Labels { names: vec![CLIPS[1].0.into(), CLIPS[0].0.into()], columns }
}

fn motion(frames: usize) -> Motion {
    let steps = || (0..frames).map(|frame| frame as f32);
    let turns = || steps().map(|step| Quat::from_rotation_z(0.25 * step));
    Motion {
        fps: 29.97,
        looping: frames > 2,
        root_pos: steps().map(|step| Vec3::new(step, 0.5, 1.0)).collect(),
        root_rot: turns().collect(),
        dof_pos: steps().flat_map(|step| [0.1, -0.2, 0.3, 0.4, 0.05].map(|x| x * step)).collect(),
        channels: vec![
            Channel::new("phase", &[], Blend::Linear, steps().collect()),
            Channel::new("object", &[4], Blend::Slerp, turns().flat_map(<[_; 4]>::from).collect()),
            Channel::new("action", &[1, 1], Blend::Hold, steps().map(|step| -step).collect()),
            Channel::contacts(&[2], steps().flat_map(|step| [step % 2.0, 1.0]).collect()),
        ],
        ..Motion::default()
    }
}

/// Writes the clips, with whatever `doctor` makes of their records.
fn write(file: File, layout: Layout, visuals: &Visuals, doctor: impl Fn(&mut Vec<ClipRecord>)) {
    let mut writer = Writer::new(&file, layout).unwrap();
    let visuals = writer.add_visuals(visuals).unwrap();
    let id = writer.add_skeleton(&skeleton(), visuals);
    let mut records = Vec::from(CLIPS.map(|(name, frames, weight)| {
        let motion = motion(frames);
        let bytes = encode(&motion, &skeleton(), layout).unwrap();
        let record = writer.add(id, &motion.channel_specs(), &bytes).unwrap();
        ClipRecord { name: name.into(), weight, ..record }
    }));
    doctor(&mut records);
    writer.add_labels(&labels()).unwrap();
    writer.finish(records, Vec::new()).unwrap();
}

fn numbers(motion: &Motion) -> Vec<f32> {
    let root = motion.root_pos.iter().zip(&motion.root_rot);
    let root = root.flat_map(|(pos, rot)| pos.to_array().into_iter().chain(rot.to_array()));
    let channels = motion.channels.iter().flat_map(|channel| channel.values.clone());
    root.chain(motion.dof_pos.clone()).chain(channels).collect()
}

#[test]
fn this_version_has_its_fixtures() {
    let missing =
        Vec::from_iter(LAYOUTS.into_iter().filter(|(_, name)| !fixture(VERSION, name).exists()));
    for &(layout, name) in &missing {
        write(File::create_new(fixture(VERSION, name)).unwrap(), layout, &visuals(), |_| {});
    }
    assert!(missing.is_empty(), "wrote version {VERSION}'s fixtures; commit them");
}

#[test]
fn the_format_does_not_change_within_a_version() {
    for (_, name) in LAYOUTS {
        let (dataset, _) = open(&fixture(VERSION, name)).unwrap();
        let copy = tempfile::NamedTempFile::new().unwrap();
        deck_file::write(&dataset, dataset.source_order(), copy.as_file()).unwrap();
        let is_same = fs::read(copy).unwrap() == fs::read(fixture(VERSION, name)).unwrap();
        assert!(is_same, "a .deck is now written otherwise; raise its VERSION");
    }
}

#[test]
fn a_deck_of_every_version_opens_whole() {
    for (version, (layout, name)) in (1..=VERSION).flat_map(|it| LAYOUTS.map(|each| (it, each))) {
        assert_eq!(fs::read(fixture(version, name)).unwrap()[8..16], version.to_le_bytes());
        let (dataset, _) = open(&fixture(version, name)).unwrap();
        assert_eq!((dataset.layout(), dataset.skeletons()), (layout, &[skeleton()][..]));
        let (visuals, labels) = match version {
            1 => (Visuals { physics: Physics::default(), ..visuals() }, Labels::default()),
            _ => (visuals(), labels()),
        };
        assert_eq!((dataset.visuals(0).unwrap(), dataset.labels()), (visuals, Ok(&labels)));
        assert_eq!(dataset.source_order(), [1, 0]);
        for (name, frames, weight) in CLIPS {
            let id = dataset.id(name).unwrap();
            let mut bytes = vec![0; dataset[id].bytes as usize];
            let found = dataset.read(id, &mut bytes).unwrap().decode();
            let made = motion(frames);
            assert_eq!((found.fps, found.looping), (made.fps, made.looping));
            assert_eq!((dataset[id].weight, found.channel_specs()), (weight, made.channel_specs()));
            let found = numbers(&found);
            let made = numbers(&made);
            assert_eq!(found.len(), made.len());
            assert!(found.iter().zip(made).all(|(found, made)| (found - made).abs() < 1e-4));
        }
    }
}

#[test]
fn writing_a_dataset_leaves_out_dead_bytes_and_provenance() {
    let folder = tempfile::tempdir().unwrap();
    let [plain, cluttered, copy] = ["plain", "cluttered", "copy"].map(|it| folder.path().join(it));
    write(File::create(&plain).unwrap(), Layout::Joints, &visuals(), |_| {});
    let (dataset, _) = open(&plain).unwrap();

    let file = File::create(&cluttered).unwrap();
    let mut writer = Writer::new(&file, Layout::Joints).unwrap();
    writer.add_visuals(&Visuals::default()).unwrap();
    let visuals = writer.add_visuals(&visuals()).unwrap();
    let skeleton = writer.add_skeleton(&skeleton(), visuals);
    let [first, _, second] = [0, 0, 1].map(|id| {
        let mut bytes = vec![0; dataset[id].bytes as usize];
        dataset.read(id, &mut bytes).unwrap();
        let record = writer.add(skeleton, dataset.form(id).channels, &bytes).unwrap();
        ClipRecord { offset: record.offset, ..dataset[id].clone() }
    });
    writer.add_labels(&labels()).unwrap();
    writer.finish(vec![second, first], b"/home/someone".to_vec()).unwrap();

    let (dataset, _) = open(&cluttered).unwrap();
    deck_file::write(&dataset, dataset.source_order(), &File::create(&copy).unwrap()).unwrap();
    assert_eq!(fs::read(copy).unwrap(), fs::read(plain).unwrap());
}

/// Opens a deck whose checksums are right whatever it says, and reads all of it.
fn read_doctored(visuals: &Visuals, doctor: fn(&mut Vec<ClipRecord>)) -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.reopen().unwrap(), Layout::Joints, visuals, doctor);
    let (dataset, _) = open(file.path())?;
    for id in 0..dataset.clips().len() as u32 {
        assert!(dataset[id].bytes < 1 << 20, "a huge size was believed");
        dataset.read(id, &mut vec![0; dataset[id].bytes as usize])?;
    }
    dataset.visuals(0).map(drop)
}

#[test]
fn a_record_that_lies_is_an_error() {
    assert_eq!(read_doctored(&visuals(), |_| {}), Ok(()));
    let lies: [fn(&mut Vec<ClipRecord>); _] = [
        |clips| clips[0].bytes = u32::MAX,
        |clips| clips[0].bytes = 0,
        |clips| clips[0].offset = u64::MAX,
        |clips| clips[0].frames = u32::MAX,
        |clips| clips[0].frames = 0,
        |clips| clips[0].frames -= 1,
        |clips| clips[0].fps = 60.0,
        |clips| clips[0].fps = f64::NAN,
        |clips| clips[0].looping = false,
        |clips| clips[0].weight = -1.0,
        |clips| clips[0].weight = f64::INFINITY,
        |clips| clips[0].channels = 9,
        |clips| clips.clear(),
        |clips| {
            let shared = clips[0].clone();
            clips.extend((0..99).map(|it| ClipRecord { name: it.to_string(), ..shared.clone() }));
        },
    ];
    for (number, lie) in lies.into_iter().enumerate() {
        let why = read_doctored(&visuals(), lie).expect_err(&format!("lie {number}")).to_string();
        assert!(why.contains("export") && !why.contains("delete"), "{why}");
    }
}

#[test]
fn visuals_that_point_outside_themselves_are_an_error() {
    let lies: [fn(&mut Visuals); _] = [
        |visuals| visuals.shapes[0].body = 3,
        |visuals| visuals.meshes.clear(),
        |visuals| visuals.meshes[0].triangles[0][2] = 3,
    ];
    for lie in lies {
        let mut visuals = visuals();
        lie(&mut visuals);
        assert!(read_doctored(&visuals, |_| {}).unwrap_err().to_string().contains("meshes"));
    }
}
