//! The server's end of the viewer's WebSocket. The viewer's hold lasts as long as the connection.

use std::time::{Duration, Instant};

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::Response;
use glam::{Quat, Vec3};
use motiondeck_cache::ViewerHold;
use motiondeck_shared::wire::{self, Reply, Request, Window};
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::App;
use super::failure::{Code, Failure};
use super::inputs::Inputs;
use super::sample::frame_range;
use crate::{Error, Field, SampleOptions};

const MEMORY_PERIOD: Duration = Duration::from_millis(250);
const PING_PERIOD: Duration = Duration::from_secs(5);
/// A viewer that neither answers nor reads for this long is taken for dead.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_UNSENT_BYTES: usize = 16 << 20;

pub async fn connect(
    State(app): State<App>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Failure> {
    let upgrade = upgrade?
        .max_message_size(wire::MAX_REQUEST_BYTES)
        .max_frame_size(wire::MAX_REQUEST_BYTES)
        .max_write_buffer_size(MAX_UNSENT_BYTES);
    Ok(upgrade.on_upgrade(async |socket| {
        Viewer { app, socket, shown: None, hold: None }.converse().await;
    }))
}

struct Viewer {
    app: App,
    socket: WebSocket,
    shown: Option<u32>,
    hold: Option<ViewerHold>,
}

impl Viewer {
    /// Returns, always with `None`, when the connection is over.
    async fn converse(mut self) -> Option<()> {
        let (mut memory, mut pings) = (interval(MEMORY_PERIOD), interval(PING_PERIOD));
        memory.set_missed_tick_behavior(MissedTickBehavior::Delay);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut unanswered_since = None;
        loop {
            tokio::select! {
                message = self.socket.recv() => {
                    unanswered_since = None;
                    self.receive(message?.ok()?).await?;
                }
                _ = memory.tick() => self.report_memory().await?,
                _ = pings.tick() => {
                    if unanswered_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                        return None;
                    }
                    self.send(Message::Ping(Default::default())).await?;
                }
            }
        }
    }

    async fn receive(&mut self, message: Message) -> Option<()> {
        let request = match message {
            Message::Ping(_) | Message::Pong(_) | Message::Close(_) => return Some(()),
            Message::Binary(_) | Message::Text(_) => wire::decode(&message.into_data()),
        };
        match request {
            Ok(request) => {
                let reply = self.answer(request).await;
                self.reply(&reply.unwrap_or_else(|failure| Reply::Refused(failure.error.message)))
                    .await
            }
            Err(unreadable) => {
                self.reply(&Reply::Refused(unreadable.to_string())).await?;
                self.send(Message::Close(None)).await.and(None)
            }
        }
    }

    async fn answer(&mut self, request: Request) -> Result<Reply, Failure> {
        match request {
            Request::List { search, offset, limit } => {
                self.app.read(move |app| list(app, search, offset, limit)).await
            }
            Request::Show { name } => {
                let dataset = self.app.deck.dataset();
                let clip =
                    name.map_or_else(|| Ok(dataset.first_id()), |name| self.app.deck.id(&name))?;
                self.take_hold(clip).await?;
                self.shown = Some(clip);
                let skeleton = dataset.skeleton_of(clip).map_err(Error::from)?.clone();
                Ok(Reply::Showing { clip: self.app.deck.clip(clip)?, skeleton })
            }
            Request::Frames { start, count } => {
                let clip =
                    self.shown.ok_or_else(|| Code::BadRequest.because("no clip is shown"))?;
                self.app.read(move |app| window(app, clip, start, count)).await
            }
        }
    }

    /// The old hold goes first, since its room may be all that there is.
    async fn take_hold(&mut self, clip: u32) -> Result<(), Failure> {
        if self.shown != Some(clip) || !self.is_holding() {
            self.hold = None;
            self.hold = self.app.read(move |app| Ok(app.deck.view(clip)?)).await?;
        }
        Ok(())
    }

    fn is_holding(&self) -> bool {
        self.hold.as_ref().is_some_and(ViewerHold::is_holding)
    }

    async fn report_memory(&mut self) -> Option<()> {
        if let Some(clip) = self.shown {
            // A hold that yielded to a pin comes back once there is room. If the load fails, the
            // next request for frames fails too, and says why.
            let _ = self.take_hold(clip).await;
        }
        let cache = self.app.deck.caches().first()?.accounts();
        self.reply(&Reply::Memory { cache, holding: self.is_holding() }).await
    }

    async fn reply(&mut self, reply: &Reply) -> Option<()> {
        self.send(Message::Binary(wire::encode(reply).into())).await
    }

    async fn send(&mut self, message: Message) -> Option<()> {
        timeout(PATIENCE, self.socket.send(message)).await.ok()?.ok()
    }
}

fn list(app: &App, search: String, offset: u32, limit: u32) -> Result<Reply, Failure> {
    let wanted = search.to_lowercase();
    let ids = app.deck.search(|name| name.to_lowercase().contains(&wanted));
    let page = ids.iter().skip(offset as usize).take(limit.min(wire::MAX_LISTED_CLIPS) as usize);
    let clips = page.map(|&id| app.deck.clip(id)).collect::<Result<_, _>>()?;
    Ok(Reply::Clips { search, offset, total: ids.len() as u32, clips })
}

fn window(app: &App, clip: u32, start: u32, count: u32) -> Result<Reply, Failure> {
    let frames = frame_range(app, clip, start, Some(count.min(wire::MAX_WINDOW_FRAMES)))?;
    let mut options = SampleOptions::default();
    options.fields = Some(vec![Field::BodyPos, Field::BodyRot]);
    let sample = app.deck.read(&Inputs::frames_of(clip, frames).query(), &options)?;
    let values = |field| sample.get(field).unwrap_or_default();
    Ok(Reply::Frames(Window {
        clip,
        start,
        body_pos: values(Field::BodyPos).chunks_exact(3).map(Vec3::from_slice).collect(),
        body_rot: values(Field::BodyRot).chunks_exact(4).map(Quat::from_slice).collect(),
    }))
}
