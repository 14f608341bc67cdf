use motiondeck_shared::codec;
use motiondeck_shared::quality::{Fault, Flag};
use motiondeck_shared::report::{CacheStats, Stats};
use motiondeck_shared::shape::{Solid, Visuals};
use motiondeck_shared::wire::{self, Page, Reply, Training};

use super::*;
use crate::fixtures::{info, position, shape, skeleton, window};

const FRAMES: u32 = 500;

/// A session and a server of three clips, whose replies arrive only when asked to.
#[derive(Default)]
struct Harness {
    session: Session,
    shown: [Option<u32>; 2],
    has_ghosts: bool,
    replies: VecDeque<Reply>,
    store_is_broken: bool,
    now: f64,
}

impl Harness {
    fn at(hash: &str) -> Self {
        let mut harness = Self::default();
        harness.session.open_hash(hash);
        harness.session.connected();
        harness.settle();
        harness
    }

    fn answer(&mut self, request: Request) -> Reply {
        match request {
            Request::List { .. } => Reply::List(Page::default()),
            Request::Show { lane: Lane::Other, name: None } => Reply::Show(None),
            Request::Show { lane, name } => {
                let mut clips = (0..3).map(|id| info(id, FRAMES));
                let found = clips.find(|clip| name.as_ref().is_none_or(|name| *name == clip.name));
                let Some(clip) = found else { return Reply::Refused("no such clip".into()) };
                self.shown[lane as usize] = Some(clip.id);
                Reply::Show(Some((clip, skeleton())))
            }
            Request::Frames { .. } if self.store_is_broken => Reply::Refused("cannot read".into()),
            Request::Frames { lane, start, count } => {
                let mut window =
                    window(self.shown[lane as usize].unwrap(), start..FRAMES.min(start + count));
                for frame in window.frames.iter_mut().filter(|_| self.has_ghosts) {
                    frame.ghost = Some(frame.pose.clone());
                }
                Reply::Frames(window)
            }
            Request::Visuals { received, .. } => {
                let rest = codec::encode(&visuals()).split_off(received as usize);
                Reply::Visuals { piece: rest[..rest.len().min(4)].into(), is_last: rest.len() <= 4 }
            }
            // Series and flags carry their clip's id, so that `screen` can check them.
            Request::Series { lane, .. } => Reply::Series(Series {
                start: self.shown[lane as usize].unwrap(),
                ..Series::default()
            }),
            Request::Flags(thresholds) => Reply::Flags(vec![Flag {
                fault: Fault::Skating,
                frames: [0, FRAMES - 1],
                worst_frame: self.shown[0].unwrap(),
                value: 9.0,
                threshold: thresholds[Fault::Skating],
                subject: "tip".into(),
                repair: None,
            }]),
            Request::Manifest(_) => Reply::Refused("no files".into()),
            Request::Stats => Reply::Stats(Stats::default()),
        }
    }

    fn send(&mut self) {
        while let Some(request) = self.session.next_request(self.now) {
            let reply = self.answer(request);
            self.replies.push_back(reply);
        }
    }

    fn deliver_one(&mut self) -> bool {
        let reply = self.replies.pop_front();
        reply.map(|reply| self.session.receive(&wire::encode(&reply), self.now)).is_some()
    }

    fn settle(&mut self) {
        self.send();
        while self.deliver_one() {
            self.send();
        }
        self.session.tick(0.0);
    }

    fn reconnect(&mut self) {
        self.session.disconnected();
        assert!(self.session.notice().unwrap().contains("No connection"));
        self.shown = [None; 2];
        self.replies.clear();
        self.session.connected();
    }

    fn player(&mut self) -> &mut Player {
        self.session.player.as_mut().unwrap()
    }

    /// The clip, frame and state on screen, having checked that all that is shown is theirs.
    fn screen(&self) -> (u32, u32, bool) {
        let Picture { clip, frame, playing, .. } = self.session.picture().unwrap();
        for Picture { clip, frame, state, .. } in self.session.pictures.iter().flatten() {
            assert_eq!(state.pose.body_pos[1], position(clip.info.id, *frame, 1));
        }
        let flag = self.session.on_screen(Lane::Main).and_then(|it| it.details.flags().next());
        assert!(flag.is_none_or(|flag| flag.worst_frame == clip.info.id));
        assert!(self.session.trail().is_none_or(|trail| trail.start == clip.info.id));
        (clip.info.id, *frame, *playing)
    }
}

fn visuals() -> Visuals {
    Visuals {
        shapes: vec![shape(1, Solid::Box { half_sizes: glam::Vec3::ONE })],
        ..Visuals::default()
    }
}

#[test]
fn a_frame_in_the_address_pauses_and_none_plays() {
    assert_eq!(Harness::at("").screen(), (0, 0, true));
    assert_eq!(Harness::at("#clip=clip1").screen(), (1, 0, true));
    let harness = Harness::at("#clip=clip2&frame=321");
    assert_eq!(harness.screen(), (2, 321, false));
    assert_eq!(harness.session.address().unwrap().to_string(), "#clip=clip2&frame=321");
}

#[test]
fn the_old_frame_is_reported_until_the_new_one_arrives() {
    let mut harness = Harness::at("#frame=3");
    harness.player().seek(400);
    harness.session.tick(0.0);
    assert_eq!(harness.screen(), (0, 3, false));
    harness.settle();
    assert_eq!(harness.screen(), (0, 400, false));
}

#[test]
fn the_pose_is_the_reported_frames_however_replies_and_actions_interleave() {
    let mut harness = Harness::at("");
    let mut seed = 1_u32;
    for _ in 0..20_000 {
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let number = (seed >> 8) % FRAMES;
        match seed >> 28 {
            0 => {
                let versus = ["", "&over=clip0", "&beside=clip2"][number as usize / 3 % 3];
                harness.session.open_hash(&format!("#clip=clip{}&show=trail{versus}", number % 3));
            }
            1 if number < 50 => harness.reconnect(),
            2 | 3 => harness.session.player.iter_mut().for_each(|player| player.seek(number)),
            4..8 => harness.send(),
            _ => _ = harness.deliver_one(),
        }
        harness.session.tick(0.1);
        harness.screen();
        assert_eq!(harness.session.notice(), None);
        assert!(harness.replies.len() <= 6, "two clips, two windows, a page and one extra");
    }
}

#[test]
fn a_bad_address_is_explained_and_keeps_the_view() {
    let mut harness = Harness::at("#clip=clip1&frame=9");
    harness.session.open_hash("#clip=nothing");
    harness.settle();
    assert_eq!(
        (harness.session.notice(), harness.screen()),
        (Some("No such clip."), (1, 9, false))
    );
    harness.session.open_hash("#clip=clip2&frame=500");
    harness.settle();
    assert_eq!(harness.session.notice(), Some("`clip2` has no frame 500. Its last is 499."));
    assert_eq!(harness.screen(), (2, 499, false));
}

#[test]
fn a_new_connection_resumes_the_view() {
    let mut harness = Harness::at("#clip=clip1&frame=9");
    harness.player().step(200);
    harness.reconnect();
    harness.settle();
    assert_eq!((harness.session.notice(), harness.screen()), (None, (1, 209, false)));
}

#[test]
fn refused_frames_are_asked_for_again_after_a_pause() {
    let mut harness = Harness::at("#frame=0");
    harness.store_is_broken = true;
    harness.player().seek(300);
    harness.settle();
    harness.store_is_broken = false;
    harness.settle();
    assert_eq!((harness.session.notice(), harness.screen()), (Some("Cannot read."), (0, 0, false)));
    harness.now += 1.0;
    harness.settle();
    assert_eq!((harness.session.notice(), harness.screen()), (None, (0, 300, false)));
}

#[test]
fn frames_of_another_clip_are_refused() {
    let mut harness = Harness::at("#frame=0");
    harness.shown[0] = Some(2);
    harness.player().seek(300);
    harness.settle();
    assert!(harness.session.notice().unwrap().contains("out of turn"));
    assert_eq!(harness.screen(), (0, 0, false));
}

#[test]
fn a_server_of_another_version_is_named() {
    let mut session = Session::default();
    session.receive(&[99, 0, 0], 0.0);
    assert!(session.notice().unwrap().contains("protocol 99"));
}

#[test]
fn a_paused_viewer_rests_until_the_cache_changes() {
    let mut harness = Harness::at("#frame=0");
    let memory = |holding| wire::encode(&Reply::Memory { cache: CacheStats::default(), holding });
    assert!(harness.session.receive(&memory(true), 0.0));
    harness.now = 5.0;
    harness.settle();
    assert!(!harness.session.receive(&memory(true), 9.0));
    assert!(!harness.session.needs_polling(9.0));
    assert!(harness.session.receive(&memory(false), 9.0));
    assert!(matches!(harness.session.next_request(9.0), Some(Request::List { .. })));
}

#[test]
fn meshes_arrive_in_pieces_and_flags_follow_the_thresholds() {
    let mut harness = Harness::at("#clip=clip1&frame=0");
    let mesh = harness.session.mesh(harness.session.picture().unwrap());
    assert_eq!(mesh.unwrap().triangles.len(), 12);
    harness.session.catalog.selection.thresholds[Fault::Skating] = 7.0;
    harness.settle();
    assert_eq!(harness.player().details.flags().next().unwrap().threshold, 7.0);
}

#[test]
fn the_other_clip_keeps_to_the_frame_and_a_wrong_name_is_told_once() {
    let mut harness = Harness::at("#clip=clip1&frame=300&over=clip2");
    harness.settle();
    let other =
        |harness: &Harness| harness.session.other_picture().map(|it| (it.clip.info.id, it.frame));
    assert_eq!(other(&harness), Some((2, 300)));
    harness.session.view.versus = Some("nothing".into());
    harness.settle();
    assert_eq!((harness.session.notice(), other(&harness)), (Some("No such clip."), None));
}

#[test]
fn a_new_rollout_brings_its_ghost_without_blanking_the_picture() {
    let mut harness = Harness::at("#clip=clip1&frame=40");
    let has_ghost = |harness: &Harness| harness.session.picture().unwrap().state.ghost.is_some();
    harness.has_ghosts = true;
    for (clip, expected) in [(2, false), (1, true)] {
        let training = Training { clip: Some(clip), rollout: Some(7), ..Training::default() };
        harness.session.receive(&wire::encode(&Reply::Training(training)), 0.0);
        assert!(harness.player().picture().is_some());
        harness.settle();
        assert_eq!(has_ghost(&harness), expected);
    }
    assert!(harness.player().details.series(&Curve::TrackingError).is_some());
}
