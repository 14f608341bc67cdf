//! Buffers, images and the capsule that every bone is drawn from.

use std::f32::consts::{FRAC_PI_2, TAU};

use glam::{UVec2, Vec2, Vec4};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BufferUsages, Device, TextureFormat, TextureUsages, TextureView};

/// egui takes images that are gamma-encoded but not marked as such.
pub const COLOUR: TextureFormat = TextureFormat::Rgba8Unorm;
pub const DEPTH: TextureFormat = TextureFormat::Depth24Plus;
pub const SHADOW: TextureFormat = TextureFormat::R8Unorm;
pub const SAMPLES: u32 = 4;

/// The images that follow the stage's size.
pub struct Targets {
    pub pixels: UVec2,
    pub multisampled: TextureView,
    depth: TextureView,
    pub resolved: TextureView,
}

impl Targets {
    pub fn new(device: &Device, pixels: UVec2) -> Self {
        Self {
            pixels,
            multisampled: texture(device, pixels, COLOUR, SAMPLES),
            depth: texture(device, pixels, DEPTH, SAMPLES),
            resolved: texture(device, pixels, COLOUR, 1),
        }
    }
}

/// WebGPU would otherwise keep their memory until the browser next collects garbage.
impl Drop for Targets {
    fn drop(&mut self) {
        for image in [&self.multisampled, &self.depth, &self.resolved] {
            image.texture().destroy();
        }
    }
}

/// Clears `colour`. With `stage`, it is multisampled, and resolved at the end.
pub fn begin<'a>(
    encoder: &'a mut wgpu::CommandEncoder,
    colour: &TextureView,
    stage: Option<&Targets>,
) -> wgpu::RenderPass<'a> {
    let store = if stage.is_some() { wgpu::StoreOp::Discard } else { wgpu::StoreOp::Store };
    encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
        color_attachments: &[Some(wgpu::RenderPassColorAttachment {
            view: colour,
            depth_slice: None,
            resolve_target: stage.map(|stage| &stage.resolved),
            ops: wgpu::Operations { load: wgpu::LoadOp::Clear(wgpu::Color::BLACK), store },
        })],
        depth_stencil_attachment: stage.map(|stage| wgpu::RenderPassDepthStencilAttachment {
            view: &stage.depth,
            depth_ops: Some(wgpu::Operations { load: wgpu::LoadOp::Clear(1.0), store }),
            stencil_ops: None,
        }),
        ..Default::default()
    })
}

pub fn buffer(device: &Device, usage: BufferUsages, contents: &[u8]) -> wgpu::Buffer {
    let usage = usage | BufferUsages::COPY_DST;
    device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
}

pub fn texture(
    device: &Device,
    pixels: UVec2,
    format: TextureFormat,
    sample_count: u32,
) -> TextureView {
    // WebGL2 cannot sample a multisampled texture.
    let sampled =
        if sample_count == 1 { TextureUsages::TEXTURE_BINDING } else { TextureUsages::empty() };
    let descriptor = wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: pixels.x, height: pixels.y, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count,
        dimension: wgpu::TextureDimension::D2,
        format,
        usage: TextureUsages::RENDER_ATTACHMENT | sampled,
        view_formats: &[],
    };
    device.create_texture(&descriptor).create_view(&Default::default())
}

/// A unit sphere cut at its equator. Each vertex's `w` says which end of a capsule it goes to.
pub fn capsule_mesh() -> (Vec<Vec4>, Vec<u16>) {
    const AROUND: u16 = 20;
    const RINGS_OF_CAP: u16 = 6;
    let mut vertices = Vec::new();
    for ring in 0..2 * RINGS_OF_CAP {
        let end = ring / RINGS_OF_CAP;
        let latitude = FRAC_PI_2 * (f32::from(ring - end) / f32::from(RINGS_OF_CAP - 1) - 1.0);
        for step in 0..AROUND {
            let level =
                Vec2::from_angle(TAU * f32::from(step) / f32::from(AROUND)) * latitude.cos();
            vertices.push(level.extend(latitude.sin()).extend(end.into()));
        }
    }
    let two_triangles = |below: u16| {
        let beside = below - below % AROUND + (below + 1) % AROUND;
        [below, beside, beside + AROUND, below, beside + AROUND, below + AROUND]
    };
    (vertices, (0..(2 * RINGS_OF_CAP - 1) * AROUND).flat_map(two_triangles).collect())
}
