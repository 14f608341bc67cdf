//! Draws the robots, their shadows and the floor into an image for egui, within WebGL2's limits.

mod gpu;

use std::rc::Rc;

use bytemuck::{Pod, Zeroable, bytes_of, cast_slice};
use eframe::egui::TextureId;
use eframe::egui_wgpu::RenderState;
use glam::{Mat4, UVec2, Vec3, Vec4};
use motiondeck_shared::skeleton::MAX_BODIES;
use wgpu::{
    BindGroup, BindGroupLayout, BindingResource, Buffer, BufferUsages, Device, TextureView,
};

use self::gpu::{Bone, Geometry, Passes, SHADOW, Targets, begin, buffer, texture};
use super::scene::Instance;
use super::theme::{self, linear};
use crate::camera::Camera;
use crate::mesh::{RobotMesh, solids};

const SHADOW_PIXELS: u32 = 512;
/// From the shadow map's centre to its edge, in robot heights, for one robot.
const SHADOW_REACH: f32 = 1.1;
/// The floor's pattern repeats after this many metres.
const FLOOR_PERIOD: f32 = 2.0;
/// The scene holds at most a clip, its ghost and another clip.
const MAX_INSTANCES: usize = 3;
/// The vectors in an instance's uniform: a tint, a style, and each body's position and rotation.
const INSTANCE_VECTORS: usize = 2 + 2 * MAX_BODIES;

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
    /// The geometry that every bone is drawn from.
    capsule: Geometry,
    /// The meshes of the robots in view.
    meshes: Vec<(Rc<RobotMesh>, Geometry)>,
    shadow_map: TextureView,
    targets: Targets,
    /// The texture that [`Self::draw`] draws into.
    pub image: TextureId,
    /// What `image` was drawn from.
    drawn: Option<(Camera, Vec<Instance>, UVec2)>,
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
        let sampler = device.create_sampler(&wgpu::SamplerDescriptor {
            mag_filter: filter,
            min_filter: filter,
            ..Default::default()
        });
        let for_floor = [
            view.buffer.as_entire_binding(),
            BindingResource::TextureView(&shadow_map),
            BindingResource::Sampler(&sampler),
        ];
        let targets = Targets::new(device, UVec2::ONE);
        let image = gpu.renderer.write().register_native_texture(device, &targets.resolved, filter);
        let (points, triangles) = solids::sphere(20, 6);
        Self {
            instances: [INSTANCE_VECTORS * size_of::<Vec4>(); MAX_INSTANCES].map(uniform),
            floor: bind(device, &passes.floor.get_bind_group_layout(0), for_floor),
            bones: buffer(device, BufferUsages::VERTEX, bytes_of(&Bone::zeroed())),
            capsule: Geometry::new(device, &points, &triangles),
            meshes: Vec::new(),
            drawn: None,
            gpu,
            passes,
            view,
            shadow_map,
            targets,
            image,
        }
    }

    /// Draws the scene, unless the image shows it already.
    pub fn draw(&mut self, camera: &Camera, scene: &[Instance], pixels: UVec2) {
        if self.drawn.replace((*camera, scene.to_vec(), pixels)) == self.drawn {
            return;
        }
        self.resize(pixels);
        self.upload_view(camera, scene);
        self.upload_poses(camera, scene);
        self.upload_meshes(scene);
        let (opaque_bones, bones) = self.upload_bones(camera, scene);
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());

        let mut pass = begin(&mut encoder, &self.shadow_map, None);
        pass.set_bind_group(0, &self.view.bindings, &[]);
        if opaque_bones > 0 {
            pass.set_pipeline(&self.passes.shadow);
            pass.set_vertex_buffer(0, self.bones.slice(..));
            pass.draw(0..4, 0..opaque_bones);
        }
        pass.set_pipeline(&self.passes.outline);
        self.draw_meshes(&mut pass, scene, 1.0);
        drop(pass);

        let mut pass = begin(&mut encoder, &self.targets.multisampled, Some(&self.targets));
        pass.set_pipeline(&self.passes.floor);
        pass.set_bind_group(0, &self.floor, &[]);
        pass.draw(0..4, 0..1);
        pass.set_pipeline(&self.passes.mesh);
        pass.set_bind_group(0, &self.view.bindings, &[]);
        self.draw_meshes(&mut pass, scene, 0.0);
        if bones > 0 {
            pass.set_pipeline(&self.passes.bone);
            pass.set_vertex_buffer(0, self.bones.slice(..));
            self.capsule.draw(&mut pass, 1, bones);
        }
        drop(pass);

        self.gpu.queue.submit([encoder.finish()]);
    }

    fn draw_meshes(&self, pass: &mut wgpu::RenderPass<'_>, scene: &[Instance], least_opacity: f32) {
        for (instance, uniform) in scene.iter().zip(&self.instances) {
            let own = self.meshes.iter().find(|(of, _)| Some(of) == instance.mesh.as_ref());
            if let Some((_, geometry)) = own.filter(|_| instance.opacity >= least_opacity) {
                pass.set_bind_group(1, &uniform.bindings, &[]);
                geometry.draw(pass, 0, 1);
            }
        }
    }

    fn resize(&mut self, pixels: UVec2) {
        let device = &self.gpu.device;
        let largest = device.limits().max_texture_dimension_2d;
        let pixels = pixels.clamp(UVec2::ONE, UVec2::splat(largest));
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

    fn upload_view(&self, camera: &Camera, scene: &[Instance]) {
        let focus = camera.focus;
        let pixels = self.targets.pixels.as_vec2();
        let clip_from_focus = camera.clip_from_focus(pixels.x / pixels.y);
        let distance = |it: &Instance| (it.pose.body_pos[0] - focus).truncate().length();
        let opaque = scene.iter().filter(|instance| instance.opacity == 1.0);
        let shadow_reach = SHADOW_REACH * camera.height + opaque.map(distance).fold(0.0, f32::max);
        let view = View {
            clip_from_focus,
            focus_from_clip: clip_from_focus.inverse(),
            eye: camera.eye(),
            height: camera.height,
            focus: (focus % FLOOR_PERIOD).with_z(focus.z),
            pixel_angle: 2.0 / (clip_from_focus.row(1).truncate().length() * pixels.y),
            shadow_reach: Vec4::splat(shadow_reach),
        };
        self.gpu.queue.write_buffer(&self.view.buffer, 0, bytes_of(&view));
    }

    fn upload_poses(&self, camera: &Camera, scene: &[Instance]) {
        for (instance, uniform) in scene.iter().zip(&self.instances) {
            let selected = instance.selected.map_or(-1.0, |body| body as f32);
            let mut vectors = vec![instance.tint, Vec4::new(instance.opacity, selected, 0.0, 0.0)];
            for (&pos, &rot) in instance.pose.body_pos.iter().zip(&instance.pose.body_rot) {
                vectors.extend([(pos - camera.focus).extend(0.0), rot.into()]);
            }
            self.gpu.queue.write_buffer(&uniform.buffer, 0, cast_slice(&vectors));
        }
    }

    fn upload_meshes(&mut self, scene: &[Instance]) {
        let wanted = Vec::from_iter(scene.iter().flat_map(|instance| &instance.mesh));
        self.meshes.retain(|(of, _)| wanted.contains(&of));
        for mesh in wanted {
            if !self.meshes.iter().any(|(of, _)| of == mesh) {
                let geometry = Geometry::new(&self.gpu.device, &mesh.vertices, &mesh.triangles);
                self.meshes.push((Rc::clone(mesh), geometry));
            }
        }
    }

    /// Returns the number of opaque bones, which come first and cast shadows, and of all bones.
    fn upload_bones(&mut self, camera: &Camera, scene: &[Instance]) -> (u32, u32) {
        let mut bones = Vec::new();
        for Instance { pose, capsules, tint, opacity, selected, .. } in scene {
            bones.extend(capsules.iter().map(|capsule| {
                let is_selected = *selected == Some(capsule.body());
                let own = if is_selected { theme::HELD } else { theme::colour(capsule.paint) };
                let colour = linear(own).lerp(tint.truncate(), tint.w).extend(*opacity).into();
                let [start, end] = capsule.ends(pose).map(|end| end - camera.focus);
                let rot = pose.body_rot[capsule.body()].into();
                Bone { rot, start, end, radii: capsule.radii, taper: capsule.taper, colour }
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
