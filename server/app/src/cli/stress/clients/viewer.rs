//! A viewer with no picture.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use motiondeck_shared::error::{Error, Result};
use motiondeck_shared::field::Field;
use motiondeck_shared::query::{Query, Times};
use motiondeck_shared::wire::{self, Frame, Lane, Reply, Request, Window};
use tungstenite::{ClientRequestBuilder, Message, WebSocket};

use super::Venue;
use super::web::failure;
use crate::cli::stress::event::Event;
use crate::cli::stress::examiner::Examiner;

const BODY_FIELDS: [Field; 4] = [Field::BodyPos, Field::BodyRot, Field::BodyVel, Field::BodyAngVel];
const DOF_FIELDS: [Field; 2] = [Field::DofPos, Field::DofVel];
const PAUSE: Duration = Duration::from_millis(10);

pub fn view(venue: &Venue, mut examiner: Examiner, only: Option<u32>) -> Result<()> {
    let host = venue.url.trim_start_matches("http://");
    let address = format!("ws://{host}{}", wire::PATH).parse().map_err(failure)?;
    let request = ClientRequestBuilder::new(address)
        .with_header("Authorization", format!("Bearer {}", venue.token));
    let stream = TcpStream::connect(host).map_err(failure)?;
    let (mut socket, _) = tungstenite::client(request, stream).map_err(failure)?;
    loop {
        let clip = only.unwrap_or_else(|| examiner.any_clip());
        let lane = Lane::Main;
        let name = Some(examiner.dataset[clip].name.to_string());
        ask(&mut socket, &Request::Show { lane, name })?;
        for _ in 0..examiner.random.u32(1..8) {
            let start = examiner.random.u32(..examiner.dataset[clip].frames);
            let request = Request::Frames { lane, start, count: wire::MAX_WINDOW_FRAMES };
            let Reply::Frames(window) = ask(&mut socket, &request)? else {
                return Err(failure("it answered another request"));
            };
            check(&examiner, clip, start, &window)?;
            Event::Ready.send();
            sleep(PAUSE);
        }
    }
}

fn ask(socket: &mut WebSocket<TcpStream>, request: &Request) -> Result<Reply> {
    socket.send(Message::binary(wire::encode(request))).map_err(failure)?;
    loop {
        let Message::Binary(bytes) = socket.read().map_err(failure)? else { continue };
        match wire::decode(&bytes).map_err(failure)? {
            Reply::Memory { .. } | Reply::Training(_) => {}
            Reply::Refused(why) => return Err(Error::io(why)),
            reply => return Ok(reply),
        }
    }
}

fn check(examiner: &Examiner, clip: u32, start: u32, window: &Window) -> Result<()> {
    let end = examiner.dataset[clip].frames.min(start + wire::MAX_WINDOW_FRAMES);
    let numbers = Vec::from_iter((start..end).map(i64::from));
    let clips = vec![clip; numbers.len()];
    let fields = [&BODY_FIELDS[..], &DOF_FIELDS].concat();
    examiner.check_fields(&Query::new(&clips, Times::Frames(&numbers)), &fields, |field| {
        let row = |frame: &Frame| {
            let is_of_dofs = DOF_FIELDS.contains(&field);
            let count = if is_of_dofs { frame.dof_pos.len() } else { frame.pose.body_pos.len() };
            Vec::from_iter((0..count).flat_map(|at| frame.values(field, at)))
        };
        window.frames.iter().flat_map(row).collect()
    })
}
