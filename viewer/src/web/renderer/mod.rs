//! Draws the robots, their shadows and the floor into an image for egui, within WebGL2's limits.

mod passes;
mod resources;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice};
use eframe::egui::{Rgba, TextureId};
use eframe::egui_wgpu::RenderState;
use glam::{Mat4, UVec2, Vec3, Vec4};
use motiondeck_shared::skeleton::MAX_BODIES;
use wgpu::{
    BindGroup, BindGroupLayout, BindingResource, Buffer, BufferUsages, Device, RenderPass,
    TextureView,
};

use self::passes::{Bone, Passes};
use self::resources::{Geometry, SHADOW, Targets, begin, buffer, texture};
use super::theme;
use crate::camera::Camera;
use crate::mesh::RobotMesh;
use crate::scene::{Instance, Role};

const SHADOW_PIXELS: u32 = 512;
/// From the shadow map's centre to its edge, in robot heights, for one robot.
const SHADOW_REACH: f32 = 1.1;
/// The floor's pattern repeats after this many metres.
const FLOOR_PERIOD: f32 = 2.0;
/// The scene holds at most a clip, its ghost and another clip.
const MAX_INSTANCES: usize = 3;
/// The vectors in an instance's uniform: a tint, a style, and each body's position and rotation.
const INSTANCE_VECTORS: usize = 2 + 2 * MAX_BODIES;

/// A robot's mesh, and its buffers on the GPU.
#[derive(Default)]
pub struct GpuMesh {
    pub mesh: RobotMesh,
    geometry: Option<Geometry>,
}

/// The robots to draw and their meshes, with the main clip's first.
type Scene<'a> = [(Instance<'a>, &'a GpuMesh)];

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
    shadow_reach: Vec4,
}

struct Uniform {
    buffer: Buffer,
    bindings: BindGroup,
}

pub struct Renderer {
    gpu: RenderState,
    passes: Passes,
    view: Uniform,
    instances: [Uniform; MAX_INSTANCES],
    floor: BindGroup,
    bones: Buffer,
    capsule: Geometry,
    shadow_map: TextureView,
    targets: Targets,
    /// The texture that [`Self::draw`] draws into.
    pub image: TextureId,
}

impl Renderer {
    pub fn new(gpu: RenderState) -> Self {
        let device = &gpu.device;
        let filter = wgpu::FilterMode::Linear;
        let passes = Passes::new(device);
        let uniform = |bytes: usize| {
            let buffer = buffer(device, BufferUsages::UNIFORM, &vec![0; bytes]);
            let bindings = bind(device, &passes.uniform, [buffer.as_entire_binding()]);
            Uniform { buffer, bindings }
        };
        let view = uniform(size_of::<View>());
        let shadow_map = texture(device, UVec2::splat(SHADOW_PIXELS), SHADOW, 1);
        let smooth = wgpu::SamplerDescriptor {
            mag_filter: filter,
            min_filter: filter,
            ..Default::default()
        };
        let sampler = device.create_sampler(&smooth);
        let for_floor = [
            view.buffer.as_entire_binding(),
            BindingResource::TextureView(&shadow_map),
            BindingResource::Sampler(&sampler),
        ];
        let targets = Targets::new(device, UVec2::ONE);
        let image = gpu.renderer.write().register_native_texture(device, &targets.resolved, filter);
        Self {
            instances: [INSTANCE_VECTORS * size_of::<Vec4>(); MAX_INSTANCES].map(uniform),
            floor: bind(device, &passes.floor.get_bind_group_layout(0), for_floor),
            bones: buffer(device, BufferUsages::VERTEX, bytes_of(&Bone::zeroed())),
            capsule: Geometry::capsule(device),
            gpu,
            passes,
            view,
            shadow_map,
            targets,
            image,
        }
    }

    /// Puts a mesh on the GPU. If it is too large, the result is empty and bones are drawn instead.
    pub fn upload_mesh(&self, mesh: RobotMesh) -> GpuMesh {
        let vertices = cast_slice(&mesh.vertices);
        let triangles = cast_slice(&mesh.triangles);
        let largest = vertices.len().max(triangles.len()) as u64;
        if !(1..=self.gpu.device.limits().max_buffer_size).contains(&largest) {
            return GpuMesh::default();
        }
        GpuMesh { geometry: Some(Geometry::new(&self.gpu.device, vertices, triangles)), mesh }
    }

    pub fn draw(&mut self, camera: &Camera, scene: &Scene<'_>, pixels: UVec2) {
        self.resize(pixels);
        self.upload_view(camera, scene);
        let (opaque_bones, bones) = self.upload_instances(camera, scene);
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());

        let mut pass = begin(&mut encoder, &self.shadow_map, None);
        pass.set_bind_group(0, &self.view.bindings, &[]);
        if opaque_bones > 0 {
            pass.set_pipeline(&self.passes.shadow);
            pass.set_vertex_buffer(0, self.bones.slice(..));
            pass.draw(0..4, 0..opaque_bones);
        }
        pass.set_pipeline(&self.passes.outline);
        self.draw_meshes(&mut pass, scene, |role| opacity(role) == 1.0);
        drop(pass);

        let mut pass = begin(&mut encoder, &self.targets.multisampled, Some(&self.targets));
        pass.set_pipeline(&self.passes.floor);
        pass.set_bind_group(0, &self.floor, &[]);
        pass.draw(0..4, 0..1);
        pass.set_pipeline(&self.passes.mesh);
        pass.set_bind_group(0, &self.view.bindings, &[]);
        self.draw_meshes(&mut pass, scene, |_| true);
        if bones > 0 {
            pass.set_pipeline(&self.passes.bone);
            pass.set_vertex_buffer(0, self.bones.slice(..));
            self.capsule.draw(&mut pass, 1, bones);
        }
        drop(pass);

        self.gpu.queue.submit([encoder.finish()]);
    }

    fn draw_meshes(&self, pass: &mut RenderPass<'_>, scene: &Scene<'_>, of: fn(Role) -> bool) {
        for ((instance, mesh), uniform) in scene.iter().zip(&self.instances) {
            if let Some(geometry) = mesh.geometry.as_ref().filter(|_| of(instance.role)) {
                pass.set_bind_group(1, &uniform.bindings, &[]);
                geometry.draw(pass, 0, 1);
            }
        }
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

    fn upload_view(&self, camera: &Camera, instances: &Scene<'_>) {
        let focus = camera.focus;
        let pixels = self.targets.pixels.as_vec2();
        let clip_from_focus = camera.clip_from_focus(pixels.x / pixels.y);
        let height = instances.first().map_or(1.0, |(main, _)| main.bones.height);
        let distance = |(instance, _): &(Instance<'_>, _)| {
            (instance.pose.body_pos[0] + instance.shift - focus).truncate().length()
        };
        let opaque = instances.iter().filter(|(instance, _)| opacity(instance.role) == 1.0);
        let shadow_reach = SHADOW_REACH * height + opaque.map(distance).fold(0.0, f32::max);
        let view = View {
            clip_from_focus,
            focus_from_clip: clip_from_focus.inverse(),
            eye: camera.eye(),
            height,
            focus: (focus % FLOOR_PERIOD).with_z(focus.z),
            pixel_angle: 2.0 / (clip_from_focus.row(1).truncate().length() * pixels.y),
            shadow_reach: Vec4::splat(shadow_reach),
        };
        self.gpu.queue.write_buffer(&self.view.buffer, 0, bytes_of(&view));
    }

    /// Uploads the poses and bones. Returns the number of opaque bones, which come first and cast
    /// shadows, and the number of all bones.
    fn upload_instances(&mut self, camera: &Camera, instances: &Scene<'_>) -> (u32, u32) {
        let mut bones = Vec::new();
        for ((instance, _), uniform) in instances.iter().zip(&self.instances) {
            let tint = tint(instance.role);
            let opacity = opacity(instance.role);
            let style =
                Vec4::new(opacity, instance.selected.map_or(-1.0, |it| it as f32), 0.0, 0.0);
            let links = instance.pose.body_pos.iter().zip(&instance.pose.body_rot);
            let links = links.flat_map(|(&pos, &rot)| {
                [(pos + instance.shift - camera.focus).extend(0.0), rot.into()]
            });
            let vectors: Vec<Vec4> = [tint, style].into_iter().chain(links).collect();
            self.gpu.queue.write_buffer(&uniform.buffer, 0, cast_slice(&vectors));

            bones.extend(instance.capsules().map(|capsule| {
                let is_selected = instance.selected == Some(capsule.body);
                let own =
                    linear(if is_selected { theme::HELD } else { theme::colour(capsule.paint) });
                Bone {
                    rot: capsule.rot.into(),
                    start: capsule.ends[0] - camera.focus,
                    end: capsule.ends[1] - camera.focus,
                    radii: capsule.radii,
                    taper: capsule.taper,
                    colour: own.lerp(tint.truncate(), tint.w).extend(opacity).into(),
                    padding: [0.0; 2],
                }
            }));
        }
        bones.sort_by_key(|bone| bone.colour[3] < 1.0);
        let bytes = cast_slice(&bones);
        if bytes.len() as u64 > self.bones.size() {
            self.bones = buffer(&self.gpu.device, BufferUsages::VERTEX, bytes);
        } else {
            self.gpu.queue.write_buffer(&self.bones, 0, bytes);
        }
        (bones.partition_point(|bone| bone.colour[3] == 1.0) as u32, bones.len() as u32)
    }
}

/// A colour, and how much of the robot's own it replaces.
fn tint(role: Role) -> Vec4 {
    match role {
        Role::Main => Vec4::ZERO,
        Role::Ghost => linear(theme::FAILURE).extend(1.0),
        Role::Overlaid | Role::SideBySide => linear(theme::OTHER).extend(0.85),
    }
}

fn opacity(role: Role) -> f32 {
    if matches!(role, Role::Ghost | Role::Overlaid) { 0.5 } else { 1.0 }
}

fn linear(colour: eframe::egui::Color32) -> Vec3 {
    Vec3::from_slice(&Rgba::from(colour).to_array())
}

fn bind<const N: usize>(
    device: &Device,
    layout: &BindGroupLayout,
    resources: [BindingResource<'_>; N],
) -> BindGroup {
    let numbered = (0..).zip(resources);
    let entries: Vec<_> =
        numbered.map(|(binding, resource)| wgpu::BindGroupEntry { binding, resource }).collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
}
