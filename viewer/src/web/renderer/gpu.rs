//! What the renderer keeps on the GPU: pipelines, images and buffers.

use bytemuck::{Pod, Zeroable, cast_slice};
use glam::{UVec2, Vec3, Vec4};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{
    BindGroupLayout, BufferUsages, CompareFunction, Device, RenderPipeline, ShaderStages,
    TextureFormat, TextureUsages, TextureView,
};

use crate::mesh::Vertex;

/// egui takes images that are gamma-encoded but not marked as such.
const COLOUR: TextureFormat = TextureFormat::Rgba8Unorm;
const DEPTH: TextureFormat = TextureFormat::Depth24Plus;
pub const SHADOW: TextureFormat = TextureFormat::R8Unorm;
const SAMPLES: u32 = 4;

/// `Capsule` in scene.wgsl.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Bone {
    pub rot: [f32; 4],
    pub start: Vec3,
    pub end: Vec3,
    pub radii: Vec3,
    pub taper: f32,
    pub colour: [f32; 4],
}

const BONES: wgpu::VertexBufferLayout<'_> = wgpu::VertexBufferLayout {
    array_stride: size_of::<Bone>() as u64,
    step_mode: wgpu::VertexStepMode::Instance,
    attributes: &wgpu::vertex_attr_array![
        0 => Float32x4, 1 => Float32x3, 2 => Float32x3, 3 => Float32x3, 4 => Float32, 5 => Float32x4,
    ],
};
const CAPSULE: wgpu::VertexBufferLayout<'_> = wgpu::VertexBufferLayout {
    array_stride: size_of::<Vec4>() as u64,
    step_mode: wgpu::VertexStepMode::Vertex,
    attributes: &wgpu::vertex_attr_array![6 => Float32x4],
};
const MESH: wgpu::VertexBufferLayout<'_> = wgpu::VertexBufferLayout {
    array_stride: size_of::<Vertex>() as u64,
    step_mode: wgpu::VertexStepMode::Vertex,
    attributes: &wgpu::vertex_attr_array![0 => Float32x3, 1 => Snorm8x4, 2 => Uint8x4],
};

/// The render pipelines, each named for its entry points in scene.wgsl.
pub struct Passes {
    /// The layout of a group with one uniform buffer: the view, or an instance.
    pub uniform: BindGroupLayout,
    pub shadow: RenderPipeline,
    pub outline: RenderPipeline,
    /// The floor's pipeline derives its own layout, which includes the shadow map.
    pub floor: RenderPipeline,
    pub bone: RenderPipeline,
    pub mesh: RenderPipeline,
}

impl Passes {
    pub fn new(device: &Device) -> Self {
        let module = &device.create_shader_module(wgpu::include_wgsl!("scene.wgsl"));
        let uniform = uniform_layout(device);
        // Only the passes that draw the viewport itself have a depth buffer, and are multisampled.
        let pipeline = |name: &str, groups: usize, buffers, target, primitive, depth: Option<_>| {
            let layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&uniform); 2][..groups],
                ..Default::default()
            });
            let is_solid = depth == Some(CompareFunction::Less);
            device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
                label: Some(name),
                layout: (groups > 0).then_some(&layout),
                vertex: wgpu::VertexState {
                    module,
                    entry_point: Some(&format!("{name}_vertex")),
                    compilation_options: Default::default(),
                    buffers,
                },
                fragment: Some(wgpu::FragmentState {
                    module,
                    entry_point: Some(&format!("{name}_fragment")),
                    compilation_options: Default::default(),
                    targets: &[Some(target)],
                }),
                primitive,
                depth_stencil: depth.map(|compare| wgpu::DepthStencilState {
                    format: DEPTH,
                    depth_write_enabled: Some(is_solid),
                    depth_compare: Some(compare),
                    stencil: Default::default(),
                    bias: Default::default(),
                }),
                multisample: wgpu::MultisampleState {
                    count: depth.map_or(1, |_| SAMPLES),
                    // A ghost covers some of each pixel's samples, which needs no sorting.
                    alpha_to_coverage_enabled: is_solid,
                    ..Default::default()
                },
                multiview_mask: None,
                cache: None,
            })
        };
        // A mirrored mesh has its triangles the other way round, so meshes show both sides.
        let two_sided = wgpu::PrimitiveState::default();
        let quad =
            wgpu::PrimitiveState { topology: wgpu::PrimitiveTopology::TriangleStrip, ..two_sided };
        let closed = wgpu::PrimitiveState { cull_mode: Some(wgpu::Face::Back), ..two_sided };
        let darkest = wgpu::BlendComponent {
            src_factor: wgpu::BlendFactor::One,
            dst_factor: wgpu::BlendFactor::One,
            operation: wgpu::BlendOperation::Max,
        };
        let blend = Some(wgpu::BlendState { color: darkest, alpha: darkest });
        let shade = || wgpu::ColorTargetState { blend, ..SHADOW.into() };
        let solid =
            || wgpu::ColorTargetState { write_mask: wgpu::ColorWrites::COLOR, ..COLOUR.into() };
        let behind_all = Some(CompareFunction::Always);
        let nearest = Some(CompareFunction::Less);
        Self {
            shadow: pipeline("shadow", 1, &[Some(BONES)][..], shade(), quad, None),
            outline: pipeline("outline", 2, &[Some(MESH)], shade(), two_sided, None),
            floor: pipeline("floor", 0, &[], COLOUR.into(), quad, behind_all),
            bone: pipeline("bone", 1, &[Some(BONES), Some(CAPSULE)], solid(), closed, nearest),
            mesh: pipeline("mesh", 2, &[Some(MESH)], solid(), two_sided, nearest),
            uniform,
        }
    }
}

fn uniform_layout(device: &Device) -> BindGroupLayout {
    let ty = wgpu::BufferBindingType::Uniform;
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &[wgpu::BindGroupLayoutEntry {
            binding: 0,
            visibility: ShaderStages::VERTEX_FRAGMENT,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        }],
    })
}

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

pub fn texture(device: &Device, pixels: UVec2, format: TextureFormat, samples: u32) -> TextureView {
    // WebGL2 cannot sample a multisampled texture.
    let sampled =
        if samples == 1 { TextureUsages::TEXTURE_BINDING } else { TextureUsages::empty() };
    let descriptor = wgpu::TextureDescriptor {
        label: None,
        size: wgpu::Extent3d { width: pixels.x, height: pixels.y, depth_or_array_layers: 1 },
        mip_level_count: 1,
        sample_count: samples,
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
    pub fn new(device: &Device, vertices: &[impl Pod], triangles: &[[u32; 3]]) -> Self {
        let vertices = buffer(device, BufferUsages::VERTEX, cast_slice(vertices));
        Self { vertices, indices: buffer(device, BufferUsages::INDEX, cast_slice(triangles)) }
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
