//! The client's end. It blocks, and needs no tokio, so it works in a forked worker too.

mod backend;
mod link;

use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock, Weak};

use motiondeck_cache::Arena;
use motiondeck_cache::cuda::{Gpu, Uuid};
use motiondeck_cache::fork::PerProcess;
use motiondeck_cache::sync::write;
use motiondeck_shared::device::Device;
use motiondeck_shared::error::{Error, Message, Result};
use motiondeck_shared::message;
use motiondeck_shared::report::Stats;

use self::link::{Handshake, Link, connect_error, lost_server_error};
use super::protocol::{Offer, Request};
use crate::client::{ConnectOptions, Transport};
use crate::device;
use crate::device::{Caches, open_cache};
use crate::protocol::DatasetRequest;

type Slot = Option<Arc<Link>>;

/// A deck's tie to whichever server listens on a socket, now or after a restart.
pub struct Attachment {
    pub path: PathBuf,
    gpu: Option<Gpu>,
    /// What the first server offered on the device. If that is not shared with this process, it
    /// keeps a cache of its own, and fills it over the socket.
    offer: Offer,
    /// This process's connection. After a fork or the server's end it is `None` until it is needed.
    link: PerProcess<Arc<RwLock<Slot>>>,
}

impl Attachment {
    /// Connects, and waits while the server is still importing. Also gives the cache to use, and
    /// any warning.
    pub fn connect(
        path: &Path,
        options: &ConnectOptions,
    ) -> Result<(Arc<Self>, Caches, Option<Message>)> {
        let handshake = Handshake::begin(path).map_err(|error| connect_error(path, &error))?;
        let (offer, ordinal) = find(&handshake.welcome.caches, options.device)?;
        let device = ordinal.map_or(Device::Cpu, Device::Cuda);
        let gpu = ordinal.map(Gpu::open).transpose()?;
        let obstacle = match (offer.is_shared, &gpu) {
            (false, _) => Some("the server's driver cannot export its memory".into()),
            (true, None) => None,
            // The server has put that claim to the test, on this GPU.
            (true, Some(gpu)) => gpu.check_claims_sharing().err().map(|why| why.to_string()),
        };
        let offer = Offer { is_shared: obstacle.is_none(), ..offer.clone() };
        // A trainer may have changed its working folder by the time that it connects again.
        let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
        let attachment = Arc::new(Self { path, gpu, offer, link: PerProcess::new() });
        attachment.finish(handshake, &mut write(attachment.link.get()))?;

        let Some(why) = obstacle else {
            let caches = Caches::of(device, Vec::new(), Some(attachment.clone()));
            let needless =
                "`budget` has no effect here: an attached deck shares its server's `--budget`";
            return Ok((attachment, caches, options.budget.map(|_| needless.into())));
        };
        let (cache, _) = open_cache(device, options.budget.or(Some(attachment.offer.bytes)))?;
        let warning = message!("keeping a private copy of the clips on {device}, because {why}");
        Ok((attachment, Caches::new(vec![cache]), Some(warning)))
    }

    pub fn stats(&self) -> Result<Stats> {
        Ok(self.link()?.call(&Request::Stats)?)
    }

    /// Where the server has its HTTP API.
    pub fn url(&self) -> Result<String> {
        Ok(self.link()?.welcome.url.clone())
    }

    /// This process's connection, which is made anew if there is none that works.
    fn link(&self) -> Result<Arc<Link>> {
        if let Some(link) = self.link_if_up() {
            return Ok(link);
        }
        let mut slot = write(self.link.get());
        if let Some(link) = slot.as_ref().filter(|link| link.is_up()) {
            return Ok(Arc::clone(link));
        }
        let handshake = Handshake::begin(&self.path);
        self.finish(handshake.map_err(|error| lost_server_error(&self.path, &error))?, &mut slot)
    }

    /// This process's connection if it has one that works. It never connects or waits.
    fn link_if_up(&self) -> Option<Arc<Link>> {
        self.link.get().try_read().ok()?.clone().filter(|link| link.is_up())
    }

    /// Finds the chosen cache among a new connection's offers, maps it, and keeps the link.
    fn finish(&self, mut handshake: Handshake, slot: &mut Slot) -> Result<Arc<Link>> {
        let (index, arena) = if self.offer.is_shared {
            let offers = &handshake.welcome.caches;
            let is_ours = |offer: &Offer| offer.uuid == self.offer.uuid && offer.is_shared;
            let index = offers.iter().position(is_ours).ok_or_else(|| {
                Error::server_gone(format!(
                    "the server is back with no cache to share on {}; restart it with its old `--device`",
                    self.offer
                ))
            })?;
            let file = handshake.memory_file.take();
            (
                index,
                Some(<dyn Arena>::imported(self.gpu.as_ref(), file, offers[index].bytes as usize)?),
            )
        } else {
            (0, None)
        };
        // A dead server's memory lasts as long as its link, so an idle deck must not keep the link.
        let weak_slot = Arc::downgrade(self.link.get());
        let link = handshake.finish(&self.path, index, arena, move || {
            weak_slot.upgrade().map(|slot| write(&slot).take_if(|link| !link.is_up()));
        })?;
        Ok(Arc::clone(slot.insert(link)))
    }
}

/// The reference is weak because a dataset may outlive its deck, and the connection must not.
impl Transport for Weak<Attachment> {
    fn ask(&self, request: DatasetRequest) -> Result<Vec<u8>> {
        let closed = || Error::Released("these clips' deck is closed; connect again".into());
        Ok(self.upgrade().ok_or_else(closed)?.link()?.call_encoded(&Request::Dataset(request))?)
    }

    fn post(&self, request: DatasetRequest) {
        if let Some(link) = self.upgrade().and_then(|it| it.link_if_up()) {
            let _ = link.call_encoded(&Request::Dataset(request));
        }
    }

    fn forget(&self, handle: u64) {
        if let Some(link) = self.upgrade().and_then(|it| it.link_if_up()) {
            link.post(&Request::Forget { handle });
        }
    }

    fn advice(&self) -> String {
        "see the log of the server that this deck is attached to".into()
    }
}

/// The offer on a device, and that GPU's ordinal here. `auto` takes the first of the server's that
/// this process sees, leaving out other ranks' GPUs. The driver is started only if needed.
/// GPUs go by UUID, since each process numbers its own.
fn find(offers: &[Offer], device: Device) -> Result<(&Offer, Option<u32>)> {
    let visible = std::cell::LazyCell::new(Gpu::uuids);
    let ordinal_of = |uuid: Uuid| (0..).zip(visible.as_ref().ok()?).find(|(_, it)| **it == uuid);
    let wanted_gpu = std::cell::LazyCell::new(|| match device {
        Device::Cuda(ordinal) => Some(ordinal),
        Device::Auto => device::gpu_of_local_rank(),
        Device::Cpu => None,
    });
    let mut usable = offers.iter().filter_map(|offer| match (offer.uuid, device) {
        (None, Device::Auto | Device::Cpu) => Some((offer, None)),
        (None, Device::Cuda(_)) | (Some(_), Device::Cpu) => None,
        (Some(uuid), _) => {
            let (ordinal, _) = ordinal_of(uuid)?;
            wanted_gpu.is_none_or(|wanted| wanted == ordinal).then_some((offer, Some(ordinal)))
        }
    });
    usable.next().ok_or_else(|| {
        let wanted = match (*wanted_gpu, (device != Device::Cpu).then(|| &*visible)) {
            (_, None) => "the CPU".into(),
            (_, Some(Err(why))) => format!("a device that this process can use ({why})"),
            (Some(ordinal), Some(Ok(uuids))) => match uuids.get(ordinal as usize) {
                Some(uuid) if device == Device::Auto => {
                    format!("cuda:{ordinal} ({uuid}), which LOCAL_RANK gives this process")
                }
                Some(uuid) => format!("this process's cuda:{ordinal} ({uuid})"),
                None => format!("cuda:{ordinal}, which is not among this process's GPUs"),
            },
            (None, Some(Ok(_))) => "any GPU that this process sees".into(),
        };
        let offered: Vec<String> = offers.iter().map(Offer::to_string).collect();
        Error::device(format!(
            "the server has no cache on {wanted}, only on {}; add the device to its `--device`, or \
             check `device` and CUDA_VISIBLE_DEVICES",
            offered.join(", ")
        ))
    })
}
