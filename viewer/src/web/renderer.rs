//! Draws the robot, its shadow and the floor into an image for egui, within WebGL2's limits.

use std::f32::consts::{FRAC_PI_2, TAU};

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice};
use eframe::egui::{Rgba, TextureId};
use eframe::egui_wgpu::RenderState;
use glam::{Mat4, UVec2, Vec2, Vec3, Vec4};
use wgpu::util::{BufferInitDescriptor, DeviceExt};
use wgpu::{BufferUsages, Device, TextureFormat, TextureUsages, TextureView};

use super::theme;
use crate::camera::Camera;
use crate::figure::Capsule;

/// egui takes images that are gamma-encoded but not marked as such.
const COLOUR: TextureFormat = TextureFormat::Rgba8Unorm;
const DEPTH: TextureFormat = TextureFormat::Depth24Plus;
const SHADOW: TextureFormat = TextureFormat::R8Unorm;
const SAMPLES: u32 = 4;
const SHADOW_PIXELS: u32 = 256;
/// The floor's pattern repeats after this many metres.
const FLOOR_PERIOD: f32 = 2.0;

/// What to draw.
pub struct Scene<'a> {
    pub camera: &'a Camera,
    pub capsules: &'a [Capsule],
    /// The robot's, which sizes the light on the floor and the shadow's softness.
    pub height: f32,
}

/// `View` in scene.wgsl.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct View {
    clip_from_focus: Mat4,
    focus_from_clip: Mat4,
    eye: Vec3,
    height: f32,
    focus: Vec3,
    pixel_angle: f32,
}

/// `Capsule` in scene.wgsl.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Instance {
    rot: Vec4,
    start: Vec3,
    end: Vec3,
    radii: Vec3,
    taper: f32,
    colour: [f32; 4],
    padding: [f32; 2],
}

const INSTANCES: wgpu::VertexBufferLayout<'_> = wgpu::VertexBufferLayout {
    array_stride: size_of::<Instance>() as u64,
    step_mode: wgpu::VertexStepMode::Instance,
    attributes: &wgpu::vertex_attr_array![
        0 => Float32x4, 1 => Float32x3, 2 => Float32x3, 3 => Float32x3, 4 => Float32, 5 => Float32x3,
    ],
};
const VERTICES: wgpu::VertexBufferLayout<'_> = wgpu::VertexBufferLayout {
    array_stride: size_of::<Vec4>() as u64,
    step_mode: wgpu::VertexStepMode::Vertex,
    attributes: &wgpu::vertex_attr_array![6 => Float32x4],
};

/// A pipeline and what it reads.
struct Pass {
    pipeline: wgpu::RenderPipeline,
    bindings: wgpu::BindGroup,
}

/// The images that follow the stage's size.
struct Targets {
    pixels: UVec2,
    multisampled: TextureView,
    depth: TextureView,
    resolved: TextureView,
}

pub struct Renderer {
    gpu: RenderState,
    shadow: Pass,
    floor: Pass,
    robot: Pass,
    view: wgpu::Buffer,
    instances: wgpu::Buffer,
    vertices: wgpu::Buffer,
    indices: wgpu::Buffer,
    shadow_map: TextureView,
    targets: Targets,
    image: TextureId,
}

impl Renderer {
    pub fn new(gpu: RenderState) -> Self {
        let device = &gpu.device;
        let view = buffer(device, BufferUsages::UNIFORM, bytes_of(&View::zeroed()));
        let shadow_map = texture(device, UVec2::splat(SHADOW_PIXELS), SHADOW, 1);
        let [shadow, floor, robot] = passes(device, &view, &shadow_map);
        let (vertices, indices) = capsule_mesh();
        let targets = Targets::new(device, UVec2::ONE);
        let filter = wgpu::FilterMode::Linear;
        let image = gpu.renderer.write().register_native_texture(device, &targets.resolved, filter);
        Self {
            instances: buffer(device, BufferUsages::VERTEX, bytes_of(&Instance::zeroed())),
            vertices: buffer(device, BufferUsages::VERTEX, cast_slice(&vertices)),
            indices: buffer(device, BufferUsages::INDEX, cast_slice(&indices)),
            gpu,
            shadow,
            floor,
            robot,
            view,
            shadow_map,
            targets,
            image,
        }
    }

    /// What was last drawn.
    pub fn image(&self) -> TextureId {
        self.image
    }

    pub fn draw(&mut self, scene: &Scene<'_>, pixels: UVec2) {
        self.resize(pixels);
        self.upload(scene);
        let capsules = 0..scene.capsules.len() as u32;
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());

        let mut pass = begin(&mut encoder, &self.shadow_map, None);
        if !capsules.is_empty() {
            self.shadow.select(&mut pass);
            pass.set_vertex_buffer(0, self.instances.slice(..));
            pass.draw(0..4, capsules.clone());
        }
        drop(pass);

        let mut pass = begin(&mut encoder, &self.targets.multisampled, Some(&self.targets));
        self.floor.select(&mut pass);
        pass.draw(0..4, 0..1);
        if !capsules.is_empty() {
            self.robot.select(&mut pass);
            pass.set_vertex_buffer(0, self.instances.slice(..));
            pass.set_vertex_buffer(1, self.vertices.slice(..));
            pass.set_index_buffer(self.indices.slice(..), wgpu::IndexFormat::Uint16);
            pass.draw_indexed(0..self.indices.size() as u32 / 2, 0, capsules);
        }
        drop(pass);

        self.gpu.queue.submit([encoder.finish()]);
    }

    fn resize(&mut self, pixels: UVec2) {
        let device = &self.gpu.device;
        let pixels =
            pixels.clamp(UVec2::ONE, UVec2::splat(device.limits().max_texture_dimension_2d));
        if pixels != self.targets.pixels {
            self.targets = Targets::new(device, pixels);
            self.gpu.renderer.write().update_egui_texture_from_wgpu_texture(
                device,
                &self.targets.resolved,
                wgpu::FilterMode::Linear,
                self.image,
            );
        }
    }

    fn upload(&mut self, &Scene { camera, capsules, height }: &Scene<'_>) {
        let (focus, pixels) = (camera.focus(), self.targets.pixels.as_vec2());
        let clip_from_focus = camera.clip_from_focus(pixels.x / pixels.y);
        let view = View {
            clip_from_focus,
            focus_from_clip: clip_from_focus.inverse(),
            eye: camera.eye(),
            height,
            focus: (focus % FLOOR_PERIOD).with_z(focus.z),
            pixel_angle: 2.0 / (clip_from_focus.row(1).truncate().length() * pixels.y),
        };
        self.gpu.queue.write_buffer(&self.view, 0, bytes_of(&view));

        let instance = |capsule: &Capsule| Instance {
            rot: capsule.rot.into(),
            start: capsule.ends[0] - focus,
            end: capsule.ends[1] - focus,
            radii: capsule.radii,
            taper: capsule.taper,
            colour: Rgba::from(theme::colour(capsule.paint)).to_array(),
            padding: [0.0; 2],
        };
        let instances: Vec<_> = capsules.iter().map(instance).collect();
        let bytes = cast_slice(&instances);
        if bytes.len() as u64 > self.instances.size() {
            self.instances = buffer(&self.gpu.device, BufferUsages::VERTEX, bytes);
        } else {
            self.gpu.queue.write_buffer(&self.instances, 0, bytes);
        }
    }
}

impl Pass {
    fn select(&self, pass: &mut wgpu::RenderPass<'_>) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
    }
}

impl Targets {
    fn new(device: &Device, pixels: UVec2) -> Self {
        Self {
            pixels,
            multisampled: texture(device, pixels, COLOUR, SAMPLES),
            depth: texture(device, pixels, DEPTH, SAMPLES),
            resolved: texture(device, pixels, COLOUR, 1),
        }
    }
}

/// The shadow's, the floor's and the robot's.
fn passes(device: &Device, view: &wgpu::Buffer, shadow_map: &TextureView) -> [Pass; 3] {
    let module = &device.create_shader_module(wgpu::include_wgsl!("scene.wgsl"));
    let sampler = device.create_sampler(&wgpu::SamplerDescriptor {
        mag_filter: wgpu::FilterMode::Linear,
        min_filter: wgpu::FilterMode::Linear,
        ..Default::default()
    });
    let entries = [
        (0, view.as_entire_binding()),
        (1, wgpu::BindingResource::TextureView(shadow_map)),
        (2, wgpu::BindingResource::Sampler(&sampler)),
    ]
    .map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource });

    // Only the passes that draw the stage itself have a depth buffer, and are multisampled.
    let pass =
        |name: &str, buffers, entries, target, primitive, depth: Option<wgpu::CompareFunction>| {
            let pipeline = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
                label: Some(name),
                layout: None,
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
                    depth_write_enabled: Some(compare != wgpu::CompareFunction::Always),
                    depth_compare: Some(compare),
                    stencil: Default::default(),
                    bias: Default::default(),
                }),
                multisample: wgpu::MultisampleState {
                    count: depth.map_or(1, |_| SAMPLES),
                    ..Default::default()
                },
                multiview_mask: None,
                cache: None,
            });
            let layout = &pipeline.get_bind_group_layout(0);
            let bindings = device.create_bind_group(&wgpu::BindGroupDescriptor {
                label: Some(name),
                layout,
                entries,
            });
            Pass { pipeline, bindings }
        };
    let quad = wgpu::PrimitiveState {
        topology: wgpu::PrimitiveTopology::TriangleStrip,
        ..Default::default()
    };
    let solid = wgpu::PrimitiveState { cull_mode: Some(wgpu::Face::Back), ..Default::default() };
    let darkest = wgpu::BlendComponent {
        src_factor: wgpu::BlendFactor::One,
        dst_factor: wgpu::BlendFactor::One,
        operation: wgpu::BlendOperation::Max,
    };
    let blend = Some(wgpu::BlendState { color: darkest, alpha: darkest });
    let shade = wgpu::ColorTargetState { blend, ..SHADOW.into() };
    let (behind_all, nearest) = (wgpu::CompareFunction::Always, wgpu::CompareFunction::Less);
    [
        pass("shadow", &[Some(INSTANCES)][..], &entries[..1], shade, quad, None),
        pass("floor", &[], &entries, COLOUR.into(), quad, Some(behind_all)),
        pass(
            "robot",
            &[Some(INSTANCES), Some(VERTICES)],
            &entries[..1],
            COLOUR.into(),
            solid,
            Some(nearest),
        ),
    ]
}

/// Clears `colour`. With `stage`, it is multisampled, and resolved at the end.
fn begin<'a>(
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

fn buffer(device: &Device, usage: BufferUsages, contents: &[u8]) -> wgpu::Buffer {
    let usage = usage | BufferUsages::COPY_DST;
    device.create_buffer_init(&BufferInitDescriptor { label: None, contents, usage })
}

fn texture(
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
fn capsule_mesh() -> (Vec<Vec4>, Vec<u16>) {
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
