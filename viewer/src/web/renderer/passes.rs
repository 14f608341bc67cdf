//! The pipelines, and the layouts of what they read.

use bytemuck::{Pod, Zeroable};
use glam::{Vec3, Vec4};
use wgpu::{BindGroupLayout, CompareFunction, Device, RenderPipeline, ShaderStages};

use super::resources::{COLOUR, DEPTH, SAMPLES, SHADOW};
use crate::mesh::Vertex;

/// `Capsule` in scene.wgsl.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Bone {
    pub rot: Vec4,
    pub start: Vec3,
    pub end: Vec3,
    pub radii: Vec3,
    pub taper: f32,
    pub colour: [f32; 4],
    pub padding: [f32; 2],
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
