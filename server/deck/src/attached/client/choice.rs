//! Which of a server's caches a client uses. GPUs go by UUID, since each process numbers its own.

use std::os::fd::OwnedFd;

use motiondeck_cache::cuda::{Gpu, Uuid};
use motiondeck_cache::{Arena, Error, Result};
use motiondeck_shared::device::Device;
use motiondeck_shared::error::Message;
use motiondeck_shared::message;

use crate::attached::protocol::Offer;
use crate::client::ConnectOptions;
use crate::device;

pub struct CacheChoice {
    gpu: Option<Gpu>,
    /// What the first server offered on the device. If that is not shared with this process, it
    /// keeps a cache of its own, and fills it over the socket.
    pub offer: Offer,
}

impl CacheChoice {
    /// Chooses among the caches that a server offers. Also returns any warning.
    pub fn choose(offers: &[Offer], options: &ConnectOptions) -> Result<(Self, Option<Message>)> {
        let (offer, ordinal) = find(offers, options.device)?;
        let gpu = ordinal.map(Gpu::open).transpose()?;
        let obstacle = match (offer.is_shared, gpu.as_ref().map(Gpu::check_claims_sharing)) {
            (false, _) => Some("the server's driver cannot export its memory".into()),
            // The server has put that claim to the test, on this GPU.
            (true, None | Some(Ok(()))) => None,
            (true, Some(Err(why))) => Some(why.to_string()),
        };
        let choice = Self { gpu, offer: Offer { is_shared: obstacle.is_none(), ..offer.clone() } };
        let device = choice.device();
        let needless =
            "`budget` has no effect here: an attached deck shares its server's `--budget`";
        let copies =
            |why| message!("keeping a private copy of the clips on {device}, because {why}");
        Ok((choice, obstacle.map(copies).or(options.budget.map(|_| needless.into()))))
    }

    /// The cache's device, as this process numbers its GPUs.
    pub fn device(&self) -> Device {
        self.gpu.as_ref().map_or(Device::Cpu, |gpu| Device::Cuda(gpu.ordinal()))
    }

    /// Finds the chosen cache among a new connection's offers, and maps it.
    pub fn map(
        &self,
        offers: &[Offer],
        file: Option<OwnedFd>,
    ) -> Result<(usize, Option<Box<dyn Arena>>)> {
        if !self.offer.is_shared {
            return Ok((0, None));
        }
        let is_ours = |offer: &Offer| offer.uuid == self.offer.uuid && offer.is_shared;
        let index = offers.iter().position(is_ours).ok_or_else(|| {
            Error::server_gone(format!(
                "the server is back with no cache to share on {}; restart it with its old `--device`",
                self.offer
            ))
        })?;
        let bytes = offers[index].bytes as usize;
        Ok((index, Some(<dyn Arena>::imported(self.gpu.as_ref(), file, bytes)?)))
    }
}

/// The offer on a device, and that GPU's ordinal here. `auto` takes the first of the server's that
/// this process sees, leaving out other ranks' GPUs. The driver is started only if needed.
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
