//! Buffers, images and the capsule that every bone is drawn from.

use std::f32::consts::{FRAC_PI_2, TAU};

use bytemuck::cast_slice;
use glam::{UVec2, Vec2};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BufferUsages, Device, TextureFormat, TextureUsages, TextureView};

use crate::mesh::solids::ring_triangles;

/// egui takes images that are gamma-encoded but not marked as such.
pub const COLOUR: TextureFormat = TextureFormat::Rgba8Unorm;
pub const DEPTH: TextureFormat = TextureFormat::Depth24Plus;
pub const SHADOW: TextureFormat = TextureFormat::R8Unorm;
pub const SAMPLES: u32 = 4;

/// The images that follow the viewport's size.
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

/// WebGPU would otherwise keep the textures' memory until the browser next collects garbage.
impl Drop for Targets {
    fn drop(&mut self) {
        for image in [&self.multisampled, &self.depth, &self.resolved] {
            image.texture().destroy();
        }
    }
}

/// Begins a pass that clears `colour`. Given `targets`, the pass has a depth buffer, and its samples
/// are resolved at the end.
pub fn begin<'a>(
    encoder: &'a mut wgpu::CommandEncoder,
    colour: &TextureView,
    targets: Option<&Targets>,
) -> wgpu::RenderPass<'a> {
    let store = if targets.is_some() { wgpu::StoreOp::Discard } else { wgpu::StoreOp::Store };
    encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
        color_attachments: &[Some(wgpu::RenderPassColorAttachment {
            view: colour,
            depth_slice: None,
            resolve_target: targets.map(|targets| &targets.resolved),
            ops: wgpu::Operations { load: wgpu::LoadOp::Clear(wgpu::Color::BLACK), store },
        })],
        depth_stencil_attachment: targets.map(|targets| wgpu::RenderPassDepthStencilAttachment {
            view: &targets.depth,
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

/// Indexed triangles on the GPU.
pub struct Geometry {
    vertices: wgpu::Buffer,
    indices: wgpu::Buffer,
}

impl Geometry {
    /// `indices` are the bytes of `u32`s.
    pub fn new(device: &Device, vertices: &[u8], indices: &[u8]) -> Self {
        let vertices = buffer(device, BufferUsages::VERTEX, vertices);
        Self { vertices, indices: buffer(device, BufferUsages::INDEX, indices) }
    }

    /// A unit sphere cut at its equator. Each vertex's `w` says which end of a capsule it goes to.
    pub fn capsule(device: &Device) -> Self {
        const AROUND: u32 = 20;
        const RINGS_OF_CAP: u32 = 6;
        let mut vertices = Vec::new();
        for ring in 0..2 * RINGS_OF_CAP {
            let end = ring / RINGS_OF_CAP;
            let latitude = FRAC_PI_2 * ((ring - end) as f32 / (RINGS_OF_CAP - 1) as f32 - 1.0);
            for step in 0..AROUND {
                let level = Vec2::from_angle(TAU * step as f32 / AROUND as f32) * latitude.cos();
                vertices.push(level.extend(latitude.sin()).extend(end as f32));
            }
        }
        let triangles = Vec::from_iter(ring_triangles(vertices.len() as u32, AROUND));
        Self::new(device, cast_slice(&vertices), cast_slice(&triangles))
    }

    /// Draws `instances` copies, with the vertices bound to vertex buffer `slot`.
    pub fn draw(&self, pass: &mut wgpu::RenderPass<'_>, slot: u32, instances: u32) {
        pass.set_vertex_buffer(slot, self.vertices.slice(..));
        pass.set_index_buffer(self.indices.slice(..), wgpu::IndexFormat::Uint32);
        pass.draw_indexed(0..self.indices.size() as u32 / 4, 0, 0..instances);
    }
}

/// WebGPU would otherwise keep the buffers' memory until the browser next collects garbage.
impl Drop for Geometry {
    fn drop(&mut self) {
        self.vertices.destroy();
        self.indices.destroy();
    }
}
