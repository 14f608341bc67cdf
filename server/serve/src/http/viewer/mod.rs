//! The server's end of the viewer's WebSocket. The viewer's holds last as long as the connection.

mod frames;
mod list;
mod session;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::response::Response;
use motiondeck_cache::sync::lock;
use motiondeck_shared::wire::{self, Reply};
use tokio::time::{MissedTickBehavior, interval, timeout};

pub use self::list::LatestIndex;
use self::session::Session;
use super::App;
use super::failure::{Code, Failure};

const REPORT_PERIOD: Duration = Duration::from_millis(250);
const PING_PERIOD: Duration = Duration::from_secs(5);
/// A viewer that neither answers nor reads for this long is taken for dead.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a viewer gets to answer a close frame.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);
/// Fits the largest reply, a manifest. A reply is not made until the one before has been sent.
const MAX_UNSENT_BYTES: usize = 256 << 20;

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
    let permit = app.viewers.admit().map_err(|why| Code::Busy.because(why))?;
    Ok(upgrade.on_upgrade(async move |mut socket| {
        let _permit = permit;
        let (code, reason) = match app.shutdown.run_until_cancelled(serve(&app, &mut socket)).await
        {
            None => (close_code::AWAY, "the server is stopping"),
            Some(Some(fault)) => fault,
            Some(None) => return,
        };
        let goodbye = Message::Close(Some(CloseFrame { code, reason: reason.into() }));
        let handshake = async {
            let _ = socket.send(goodbye).await;
            while let Some(Ok(_)) = socket.recv().await {}
        };
        let _ = timeout(CLOSE_TIMEOUT, handshake).await;
    }))
}

/// Returns the code and the reason to close the connection with, or `None` if the viewer has gone.
async fn serve(app: &Arc<App>, socket: &mut WebSocket) -> Option<(u16, &'static str)> {
    let session = Arc::new(Mutex::new(Session::default()));
    let mut reports = interval(REPORT_PERIOD);
    let mut pings = interval(PING_PERIOD);
    reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
    pings.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut unanswered_since = None;
    loop {
        let session = Arc::clone(&session);
        tokio::select! {
            message = socket.recv() => {
                unanswered_since = None;
                let request = match message? {
                    Ok(message @ (Message::Binary(_) | Message::Text(_))) => message.into_data(),
                    Ok(_) => continue,
                    Err(_) => {
                        let why = "a frame is broken, or a message is over 16 KiB";
                        return Some((close_code::PROTOCOL, why));
                    }
                };
                let request = match wire::decode(&request) {
                    Ok(request) => request,
                    Err(why) => {
                        reply(socket, Reply::Refused(why.to_string())).await?;
                        return Some((close_code::INVALID, "that is no viewer's request"));
                    }
                };
                let answer = app.read(move |app| Ok(lock(&session).answer(app, request)?)).await;
                reply(socket, answer.unwrap_or_else(|why| Reply::Refused(why.error.message))).await?;
            }
            _ = reports.tick() => {
                let job = move |app: &App| Ok(lock(&session).reports(&app.deck));
                for report in app.run(&app.viewer_reports, job).await.ok()? {
                    reply(socket, report).await?;
                }
            }
            _ = pings.tick() => {
                if unanswered_since.get_or_insert_with(Instant::now).elapsed() >= SILENCE_TIMEOUT {
                    return None;
                }
                send(socket, Message::Ping(Default::default())).await?;
            }
        }
    }
}

async fn reply(socket: &mut WebSocket, reply: Reply) -> Option<()> {
    send(socket, Message::Binary(wire::encode(&reply).into())).await
}

async fn send(socket: &mut WebSocket, message: Message) -> Option<()> {
    timeout(SILENCE_TIMEOUT, socket.send(message)).await.ok()?.ok()
}
