//! The encoding and the scalar reference, against answers worked out by hand.

use std::f32::consts::{FRAC_PI_2, PI};

use glam::{Quat, Vec3};
use motiondeck_shared::clip::{Clip, Form, Layout, encode};
use motiondeck_shared::field::Field;
use motiondeck_shared::motion::Motion;
use motiondeck_shared::plan::Plan;
use motiondeck_shared::query::{Looping, Query, Rows, SampleOptions, Times, VelAt};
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
    let (skeleton, times, mut options) = (pendulum(), [time], SampleOptions::default());
    (options.looping, options.bodies) = (looping, Some(vec!["tip".into()]));
    let bytes = encode(motion, &skeleton, Layout::Joints).unwrap();
    let rows = Rows::new(&Query::new(&[0], Times::Seconds(&times))).unwrap();
    let (plan, mut sample) = (Plan::new(form(&skeleton), &options).unwrap(), Sample::default());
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
    let (skeleton, mut options) = (pendulum(), SampleOptions::default());
    options.vel_at = VelAt::Com;
    assert!(Plan::new(form(&skeleton), &options).unwrap_err().to_string().contains("body `root`"));
    options.fields = Some(vec![Field::BodyPos]);
    assert!(Plan::new(form(&skeleton), &options).is_ok());
}
