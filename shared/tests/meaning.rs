//! The encoding and the scalar reference, against answers worked out by hand.

use std::f32::consts::{FRAC_PI_2, PI};

use glam::{Quat, Vec3};
use motiondeck_shared::channel::{Blend, Channel};
use motiondeck_shared::clip::{Clip, Form, Layout, encode};
use motiondeck_shared::field::Field;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Looping, QuatOrder, Query, Rows, SampleOptions, Times, VelAt};
use motiondeck_shared::reference::Reference;
use motiondeck_shared::sample::{Outputs, Sample};
use motiondeck_shared::skeleton::{Body, Dof, Joint, Skeleton};

/// A root, an arm that turns about Z at the root's origin, and a tip one metre along the arm.
fn pendulum() -> Skeleton {
    let body = |name: &str, parent, pos, joints| Body {
        name: name.into(),
        parent,
        pos,
        rot: Quat::IDENTITY,
        com: None,
        joints,
    };
    let dof = Dof { name: "hinge".into(), range: Some([0.0, PI]) };
    let hinge = Joint::Hinge { dof, axis: Vec3::Z, anchor: Vec3::ZERO, reference: 0.0 };
    let bodies = vec![
        body("root", None, Vec3::ZERO, vec![]),
        body("arm", Some(0), Vec3::ZERO, vec![hinge]),
        body("tip", Some(1), Vec3::X, vec![]),
    ];
    Skeleton::new("pendulum", bodies).unwrap()
}

/// Three frames in one second. The root speeds up along X and rises; the arm makes a half turn.
fn swing() -> Motion {
    Motion {
        fps: 2.0,
        root_pos: vec![Vec3::ZERO, Vec3::new(1.0, 0.0, 0.5), Vec3::new(4.0, 0.0, 1.0)],
        root_rot: vec![Quat::IDENTITY; 3],
        dof_pos: vec![0.0, FRAC_PI_2, PI],
        ..Motion::default()
    }
}

fn form(skeleton: &Skeleton) -> Form<'_> {
    Form { layout: Layout::Joints, skeleton, channels: &[] }
}

fn sample(motion: &Motion, time: f64, looping: Looping) -> Sample {
    let skeleton = pendulum();
    let times = [time];
    let mut options = SampleOptions::default();
    options.looping = looping;
    options.bodies = Some(vec!["tip".into()]);
    let bytes = encode(motion, &skeleton, Layout::Joints).unwrap();
    let rows = Rows::new(&Query::new(&[0], Times::Seconds(&times))).unwrap();
    let plan = Plan::new(form(&skeleton), &options).unwrap();
    let mut sample = Sample::default();
    let clip = Clip::parse(&bytes, form(&skeleton)).unwrap();
    Reference::new(&plan, &rows).sample(0, &clip, &mut Outputs::of(&mut sample, &plan, &rows));
    sample
}

#[track_caller]
fn assert_field(sample: &Sample, field: Field, expected: &[f32]) {
    let found = sample.get(field).unwrap();
    let close = found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 2e-4);
    assert!(close && found.len() == expected.len(), "{field:?} is {found:?}, not {expected:?}");
}

fn refusal(change: impl FnOnce(&mut Motion)) -> String {
    let mut motion = swing();
    change(&mut motion);
    encode(&motion, &pendulum(), Layout::Joints).unwrap_err().to_string()
}

#[test]
fn bodies_follow_the_joints() {
    let middle = sample(&swing(), 0.5, Looping::Never);
    assert_field(&middle, Field::BodyPos, &[1.0, 1.0, 0.5]);
    assert_field(&middle, Field::BodyAngVel, &[0.0, 0.0, PI]);
    assert_field(&middle, Field::BodyVel, &[4.0 - PI, 0.0, 1.0]);
}

#[test]
fn velocities_are_central_differences_blended_and_one_sided_at_the_ends() {
    for (time, speed) in [(-1.0, 2.0), (0.0, 2.0), (0.25, 3.0), (0.5, 4.0), (1.0, 6.0), (9.0, 6.0)]
    {
        assert_field(&sample(&swing(), time, Looping::Never), Field::RootVel, &[speed, 0.0, 1.0]);
    }
}

#[test]
fn the_root_slerps_the_short_way_whatever_the_signs() {
    let root_rot = vec![Quat::IDENTITY, -Quat::from_rotation_x(2.0), Quat::from_rotation_x(2.0)];
    let early = sample(&Motion { root_rot, ..swing() }, 0.125, Looping::Never);
    assert_field(&early, Field::RootRot, &[0.25f32.sin(), 0.0, 0.0, 0.25f32.cos()]);
    assert_field(&early, Field::RootAngVel, &[0.75 * 4.0 + 0.25 * 2.0, 0.0, 0.0]);
}

#[test]
fn a_loop_adds_the_horizontal_travel_of_each_lap() {
    assert_field(&sample(&swing(), 2.5, Looping::Always), Field::RootPos, &[9.0, 0.0, 0.5]);
    assert_field(&sample(&swing(), -0.5, Looping::Always), Field::RootPos, &[-3.0, 0.0, 0.5]);
    assert_field(&sample(&swing(), 2.5, Looping::PerClip), Field::RootPos, &[4.0, 0.0, 1.0]);
    let cycle = Motion { looping: true, ..swing() };
    assert_field(&sample(&cycle, 2.5, Looping::PerClip), Field::RootPos, &[9.0, 0.0, 0.5]);
}

#[test]
fn motions_that_cannot_be_stored_faithfully_are_refused() {
    assert!(refusal(|motion| motion.dof_pos[2] = f32::NAN).contains("`hinge` is NaN in frame 2"));
    assert!(refusal(|motion| motion.dof_pos[2] = 180.0).contains("degrees"));
    assert!(refusal(|motion| motion.dof_pos.fill(35.0)).contains("degrees"));
    assert!(refusal(|motion| motion.root_pos[1].y = f32::NAN).contains("position in frame 1"));
    assert!(
        refusal(|motion| motion.root_rot[1] = Quat::from_array([0.0; 4]))
            .contains("rotation in frame 1")
    );
    assert!(refusal(|motion| motion.fps = 0.0).contains("frame rate is 0"));
    assert!(refusal(|motion| motion.dof_pos.clear()).contains("0 joint values"));
    assert!(refusal(|motion| motion.root_pos.clear()).contains("no frames"));
}

#[test]
fn a_centre_of_mass_is_never_guessed() {
    let skeleton = pendulum();
    let mut options = SampleOptions::default();
    options.vel_at = VelAt::Com;
    assert!(Plan::new(form(&skeleton), &options).unwrap_err().to_string().contains("body `root`"));
    options.fields = Some(vec![Field::BodyPos]);
    assert!(Plan::new(form(&skeleton), &options).is_ok());
}

fn swing_with_channels() -> Motion {
    let turns = [0.0, FRAC_PI_2, FRAC_PI_2].map(|angle| Quat::from_rotation_z(angle).to_array());
    let channels = vec![
        Channel::new("linear", &[], Blend::Linear, vec![0.0, 8.0, 4.0]),
        Channel::new("slerp", &[4], Blend::Slerp, turns.concat()),
        Channel::new("hold", &[1], Blend::Hold, vec![1.0, 2.0, 3.0]),
        Channel::contacts(&[3], vec![1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]),
    ];
    Motion { channels, ..swing() }
}

#[test]
fn each_channel_blends_by_its_own_rule_and_ignores_placement() {
    let motion = swing_with_channels();
    let skeleton = pendulum();
    let specs = motion.channel_specs();
    let mut options = SampleOptions::default();
    options.channels = specs.iter().map(|spec| spec.name.clone()).collect();
    options.quat = QuatOrder::Wxyz;
    for layout in Layout::ALL {
        let form = Form { layout, skeleton: &skeleton, channels: &specs };
        let bytes = encode(&motion, &skeleton, layout).unwrap();
        // A quarter of the way to frame 1, and a rounding error short of it.
        let mut query = Query::new(&[0, 0], Times::Seconds(&[0.125, 0.499_999]));
        query.yaw = Some(&[1.0; 2]);
        query.offset = Some(&[[1.0; 3]; 2]);
        let rows = Rows::new(&query).unwrap();
        let plan = Plan::new(form, &options).unwrap();
        let clip = Clip::parse(&bytes, form).unwrap();
        let mut found = Sample::default();
        let mut out = Outputs::of(&mut found, &plan, &rows);
        (0..2).for_each(|row| Reference::new(&plan, &rows).sample(row, &clip, &mut out));

        assert_eq!(found.channel_shape("linear").unwrap(), [2]);
        assert_eq!(found.channel("linear").unwrap()[0], 2.0);
        assert_eq!(found.channel("hold").unwrap(), [1.0, 2.0]);
        assert_eq!(found.channel("contacts").unwrap(), [1.0, 1.0, 0.0, 0.0, 1.0, 0.0]);
        let (sin, cos) = (PI / 16.0).sin_cos();
        let wxyz = Quat::from_slice(found.channel("slerp").unwrap());
        assert!(wxyz.abs_diff_eq(Quat::from_xyzw(cos, 0.0, 0.0, sin), 1e-6), "{wxyz}");
    }
}

#[test]
fn a_decoded_clip_is_its_motion_and_only_its_own_form_parses() {
    let motion = swing_with_channels();
    let skeleton = pendulum();
    let specs = motion.channel_specs();
    for (layout, other) in [(Layout::Joints, Layout::Bodies), (Layout::Bodies, Layout::Joints)] {
        let form = Form { layout, skeleton: &skeleton, channels: &specs };
        let bytes = encode(&motion, &skeleton, layout).unwrap();
        let decoded = Clip::parse(&bytes, form).unwrap().decode();
        assert_eq!(
            (&decoded.root_pos, &decoded.channels[2..]),
            (&motion.root_pos, &motion.channels[2..])
        );
        assert!(decoded.dof_pos.iter().zip(&motion.dof_pos).all(|(a, b)| (a - b).abs() < 3e-5));

        assert!(Clip::parse(&bytes, Form { layout: other, ..form }).is_err());
        assert!(Clip::parse(&bytes, Form { channels: &specs[1..], ..form }).is_err());
        assert!(Clip::parse(&bytes[..bytes.len() - 4], form).is_err());
    }
}

#[test]
fn bad_channels_are_refused_by_name() {
    let with = |name: &str, shape: &[usize], blend, values: &[f32]| {
        let channels = vec![Channel::new(name, shape, blend, values.to_vec())];
        encode(&Motion { channels, ..swing() }, &pendulum(), Layout::Joints)
            .unwrap_err()
            .to_string()
    };
    assert!(with("dof_pos", &[], Blend::Hold, &[0.0; 3]).contains("`dof_pos` is taken"));
    assert!(with("a", &[2], Blend::Hold, &[0.0; 3]).contains("each of the 3 frames"));
    assert!(with("a", &[0], Blend::Hold, &[]).contains("1 to 4096 values"));
    assert!(with("a", &[], Blend::Linear, &[0.0, f32::NAN, 0.0]).contains("in frame 1"));
    assert!(with("a", &[4], Blend::Slerp, &[0.0; 12]).contains("in frame 0"));
}
