//! The server's end of the viewer's WebSocket. The viewer's holds last as long as the connection.

mod frames;
mod list;
mod scan;
mod training;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use motiondeck_cache::ViewerHold;
use motiondeck_cache::sync::lock;
use motiondeck_deck::ServedDeck;
use motiondeck_shared::codec;
use motiondeck_shared::wire::{self, Lane, Reply, Request, Selection};
use tokio::time::{MissedTickBehavior, interval, timeout};

use self::list::Lister;
use super::App;
use super::failure::{Code, Failure};
use super::limits::MAX_VIEWERS;
use crate::connections::ConnectionLimit;

const MEMORY_PERIOD: Duration = Duration::from_millis(250);
const PING_PERIOD: Duration = Duration::from_secs(5);
/// A viewer that neither answers nor reads for this long is taken for dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a viewer gets to answer a close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// Fits the largest reply, a manifest. A reply is not made until the one before has been sent.
const MAX_UNSENT_BYTES: usize = 256 << 20;
/// Meshes are sent in small pieces, so that frames never queue behind them for long.
const VISUALS_PIECE_BYTES: usize = 512 << 10;
const MOST_HOLDERS: usize = 100;

/// What all viewers share.
pub struct Viewers {
    limit: ConnectionLimit,
    lister: Lister,
    /// One copy of the encoded meshes that are being sent, by dataset hash and skeleton id.
    visuals: Mutex<HashMap<(u128, u32), Weak<Encoded>>>,
}

type Encoded = Vec<u8>;

impl Viewers {
    pub fn new() -> Self {
        let limit = ConnectionLimit::new("viewers", MAX_VIEWERS, 1);
        Self { limit, lister: Lister::default(), visuals: Mutex::default() }
    }

    fn visuals(&self, deck: &ServedDeck, skeleton: u32) -> Result<Arc<Encoded>, Failure> {
        let dataset = deck.dataset();
        if skeleton as usize >= dataset.skeletons().len() {
            return Err(Code::NotFound.because(format!("there is no skeleton {skeleton}")));
        }
        let mut visuals = lock(&self.visuals);
        visuals.retain(|_, encoded| encoded.strong_count() > 0);
        let shared = visuals.entry((dataset.hash(), skeleton)).or_default();
        if let Some(encoded) = shared.upgrade() {
            return Ok(encoded);
        }
        let encoded = Arc::new(codec::encode(&dataset.visuals(skeleton)?));
        if encoded.len() > wire::MAX_VISUALS_BYTES {
            return Err(Code::TooLarge.because("the robot's meshes are too large to draw"));
        }
        *shared = Arc::downgrade(&encoded);
        Ok(encoded)
    }
}

pub async fn connect(
    State(app): State<Arc<App>>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response, Failure> {
    let upgrade = upgrade
        .map_err(|why| Failure::bad_request(why.body_text()))?
        .read_buffer_size(wire::MAX_REQUEST_BYTES)
        .max_message_size(wire::MAX_REQUEST_BYTES)
        .max_frame_size(wire::MAX_REQUEST_BYTES)
        .max_write_buffer_size(MAX_UNSENT_BYTES);
    let permit = app.viewers.limit.admit().map_err(|why| Code::Busy.because(why))?;
    Ok(upgrade.on_upgrade(async move |socket| {
        let _permit = permit;
        let shutdown = app.shutdown.clone();
        let mut viewer = Viewer { app, socket, lanes: [None, None], visuals: None, reported: None };
        tokio::select! {
            _ = viewer.serve() => {}
            () = shutdown.cancelled() => {
                viewer.close(close_code::AWAY, "the server is stopping").await;
            }
        }
    }))
}

struct Viewer {
    app: Arc<App>,
    socket: WebSocket,
    lanes: [Option<Shown>; 2],
    /// A skeleton's id and its encoded meshes, while they are being sent.
    visuals: Option<(u32, Arc<Encoded>)>,
    /// The journal's revision and the main clip, at the last report on training.
    reported: Option<(u64, Option<u32>)>,
}

struct Shown {
    clip: u32,
    /// A frozen deck, so that a rescan does not change the clip under the viewer.
    deck: ServedDeck,
    hold: Option<ViewerHold>,
}

impl Shown {
    /// Moves on to a newer dataset that has the same clip, so that the old store can be deleted.
    fn follow(&mut self, live: &ServedDeck) {
        if !Arc::ptr_eq(&self.deck.dataset(), &live.dataset()) {
            let newer = live.frozen();
            if self.is_of(&newer, self.clip) {
                self.deck = newer;
            }
        }
    }

    fn is_of(&self, deck: &ServedDeck, clip: u32) -> bool {
        let version = self.deck.dataset()[self.clip].version();
        self.clip == clip && deck.dataset().clip(clip).is_ok_and(|it| it.version() == version)
    }

    fn is_held(&self) -> bool {
        self.hold.as_ref().is_some_and(ViewerHold::is_holding)
    }
}

impl Viewer {
    /// Returns when the connection is over. In all of these methods, `None` means that it is.
    async fn serve(&mut self) -> Option<()> {
        let mut memory = interval(MEMORY_PERIOD);
        let mut pings = interval(PING_PERIOD);
        memory.set_missed_tick_behavior(MissedTickBehavior::Delay);
        pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut unanswered_since = None;
        loop {
            tokio::select! {
                message = self.socket.recv() => {
                    unanswered_since = None;
                    let Ok(message) = message? else {
                        let why = "a frame is broken, or a message is over 16 KiB";
                        return self.close(close_code::PROTOCOL, why).await;
                    };
                    self.receive(message).await?;
                }
                _ = memory.tick() => {
                    self.report_memory().await?;
                    self.report_training().await?;
                }
                _ = pings.tick() => {
                    if unanswered_since.get_or_insert_with(Instant::now).elapsed() >= SILENCE_TIMEOUT {
                        return None;
                    }
                    self.send(Message::Ping(Default::default())).await?;
                }
            }
        }
    }

    async fn receive(&mut self, message: Message) -> Option<()> {
        if !matches!(message, Message::Binary(_) | Message::Text(_)) {
            return Some(());
        }
        match wire::decode(&message.into_data()) {
            Ok(request) => {
                let reply = self.respond(request).await;
                self.reply(&reply.unwrap_or_else(|why| Reply::Refused(why.error.message))).await
            }
            Err(unreadable) => {
                self.reply(&Reply::Refused(unreadable.to_string())).await?;
                self.close(close_code::INVALID, "that is no viewer's request").await
            }
        }
    }

    async fn respond(&mut self, request: Request) -> Result<Reply, Failure> {
        let app = self.app.clone();
        match request {
            Request::List { selection, offset, limit } => {
                let shown = self.main_clip();
                let page = move |app: &App| {
                    Ok(app.viewers.lister.page(&app.deck, &selection, offset, limit, shown)?)
                };
                app.read(page).await.map(Reply::List)
            }
            Request::Show { lane, name } => self.show(lane, name).await,
            Request::Frames { lane, start, count } => {
                let (deck, clip) = self.shown(lane)?;
                let window = move |_: &App| Ok(frames::window(&deck, clip, start, count)?);
                app.read(window).await.map(Reply::Frames)
            }
            Request::Visuals { skeleton, received } => {
                self.visuals(skeleton, received as usize).await
            }
            Request::Series { lane, curve } => {
                let (deck, clip) = self.shown(lane)?;
                app.read(move |_| Ok(Reply::Series(frames::series(&deck, clip, &curve)?))).await
            }
            Request::Flags(thresholds) => {
                let (deck, clip) = self.shown(Lane::Main)?;
                let scan = move |app: &App| {
                    Ok(app.viewers.lister.scans.scanner(&deck.dataset()).scan(clip, &thresholds)?)
                };
                app.read(scan).await.map(Reply::Flags)
            }
            Request::Manifest(selection) => app.read(move |app| manifest(app, &selection)).await,
            Request::Stats => {
                let mut stats = app.read(|app| Ok(app.deck.stats()?)).await?;
                stats.holders.truncate(MOST_HOLDERS);
                Ok(Reply::Stats(stats))
            }
        }
    }

    fn shown(&self, lane: Lane) -> Result<(ServedDeck, u32), Failure> {
        let shown = self.lanes[lane as usize].as_ref().map(|it| (it.deck.clone(), it.clip));
        shown.ok_or_else(|| Failure::bad_request("no clip is shown"))
    }

    fn main_clip(&self) -> Option<u32> {
        self.lanes[Lane::Main as usize].as_ref().map(|shown| shown.clip)
    }

    async fn show(&mut self, lane: Lane, name: Option<String>) -> Result<Reply, Failure> {
        let deck = self.app.deck.frozen();
        let dataset = deck.dataset();
        let clip = match (name, lane) {
            (Some(name), _) => deck.id(&name)?,
            (None, Lane::Main) => dataset.first_id(),
            (None, Lane::Other) => {
                self.lanes[lane as usize] = None;
                return Ok(Reply::Show(None));
            }
        };
        let skeleton = dataset.skeleton_of(clip)?.clone();
        self.take_hold(lane, deck.clone(), clip).await?;
        self.reported = None;
        Ok(Reply::Show(Some((deck.clip(clip)?, skeleton))))
    }

    /// Holds a clip in a lane. The old hold is released first, since the new may need its memory.
    async fn take_hold(&mut self, lane: Lane, deck: ServedDeck, clip: u32) -> Result<(), Failure> {
        let shown = &mut self.lanes[lane as usize];
        if !shown.as_ref().is_some_and(|shown| shown.is_of(&deck, clip) && shown.is_held()) {
            shown.iter_mut().for_each(|shown| shown.hold = None);
            let for_job = deck.clone();
            let hold = self.app.read(move |_| Ok(for_job.view(clip)?)).await?;
            *shown = Some(Shown { clip, deck, hold });
        }
        Ok(())
    }

    async fn visuals(&mut self, skeleton: u32, received: usize) -> Result<Reply, Failure> {
        let encoded = match self.visuals.take().filter(|&(of, _)| of == skeleton) {
            Some((_, encoded)) => encoded,
            None => self.app.read(move |app| app.viewers.visuals(&app.deck, skeleton)).await?,
        };
        let rest = encoded.get(received..).unwrap_or_default();
        let piece = rest[..rest.len().min(VISUALS_PIECE_BYTES)].to_vec();
        let is_last = piece.len() == rest.len();
        self.visuals = (!is_last).then_some((skeleton, encoded));
        Ok(Reply::Visuals { piece, is_last })
    }

    async fn report_memory(&mut self) -> Option<()> {
        self.lanes.iter_mut().flatten().for_each(|shown| shown.follow(&self.app.deck));
        for lane in [Lane::Main, Lane::Other] {
            if let Ok((deck, clip)) = self.shown(lane) {
                // A hold that yielded to a pin comes back once there is room. If the load fails,
                // the next request for frames fails too, and says why.
                let _ = self.take_hold(lane, deck, clip).await;
            }
        }
        let cache = self.app.deck.caches().first()?.accounts();
        let holding = self.lanes.iter().flatten().all(Shown::is_held);
        self.reply(&Reply::Memory { cache, holding }).await
    }

    async fn report_training(&mut self) -> Option<()> {
        let revision = self.app.deck.journal().revision();
        let clip = self.main_clip();
        if revision == 0 || self.reported.replace((revision, clip)) == Some((revision, clip)) {
            return Some(());
        }
        match self.app.read(move |app| Ok(training::report(&app.deck, clip))).await {
            Ok(training) => self.reply(&Reply::Training(training)).await,
            // Forgetting the report makes the next round try again.
            Err(_) => self.reported.take().map(drop),
        }
    }

    async fn reply(&mut self, reply: &Reply) -> Option<()> {
        self.send(Message::Binary(wire::encode(reply).into())).await
    }

    /// Releases the viewer's clips, and says why the connection ends. Always gives `None`.
    async fn close(&mut self, code: u16, reason: &str) -> Option<()> {
        self.lanes = [None, None];
        let handshake = async {
            self.send(Message::Close(Some(CloseFrame { code, reason: reason.into() }))).await?;
            while self.socket.recv().await?.is_ok() {}
            None
        };
        timeout(CLOSE_TIMEOUT, handshake).await.ok()?
    }

    async fn send(&mut self, message: Message) -> Option<()> {
        timeout(SILENCE_TIMEOUT, self.socket.send(message)).await.ok()?.ok()
    }
}

fn manifest(app: &App, selection: &Selection) -> Result<Reply, Failure> {
    let why = match app.viewers.lister.ids(&app.deck, selection) {
        (ids, 0) if ids.is_empty() => "no clip is listed; loosen the search or the filters".into(),
        (ids, 0) => return Ok(Reply::Manifest(app.deck.manifest(&ids)?)),
        (_, left) => format!("the scan has {left} clips to go; export once it has ended"),
    };
    Err(Failure::bad_request(why))
}
