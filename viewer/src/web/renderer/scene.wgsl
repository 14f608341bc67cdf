// Positions are in metres from the camera's focus, Z up. Colours are linear until written.

struct View {
    clip_from_focus: mat4x4f,
    focus_from_clip: mat4x4f,
    eye: vec3f,
    // The robot's height.
    height: f32,
    // The focus in the world, less whole periods of the floor's pattern.
    focus: vec3f,
    // What one pixel spans at the centre of the view, in radians.
    pixel_angle: f32,
    // From the shadow map's centre to its edge.
    shadow_reach: vec4f,
}

// One robot. Its bodies' positions and rotations alternate.
struct Instance {
    // A colour, and how much of the robot's own it replaces.
    tint: vec4f,
    // The robot's opacity, and the index of the body to highlight.
    style: vec4f,
    bodies: array<vec4f, 512>,
}

struct Vertex {
    @location(0) point: vec3f,
    @location(1) normal: vec4f,
    @location(2) colour_and_body: vec4u,
}

struct Capsule {
    @location(0) rot: vec4f,
    @location(1) start: vec3f,
    @location(2) end: vec3f,
    @location(3) radii: vec3f,
    @location(4) taper: f32,
    @location(5) colour: vec4f,
}

@group(0) @binding(0) var<uniform> view: View;
@group(0) @binding(1) var shadow_map: texture_2d<f32>;
@group(0) @binding(2) var shadow_sampler: sampler;
@group(1) @binding(0) var<uniform> instance: Instance;

const TO_SUN = vec3f(0.44, 0.13, 0.89);
const SKY = vec3f(0.016, 0.022, 0.038);
const HAZE = vec3f(0.052, 0.068, 0.102);
const FLOOR = vec3f(0.115, 0.145, 0.200);
const SELECTED = vec3f(0.06, 0.67, 0.38);

fn encode(colour: vec3f) -> vec4f {
    return vec4f(pow(colour, vec3f(1.0 / 2.2)), 1.0);
}

fn rotate(q: vec4f, v: vec3f) -> vec3f {
    return v + 2.0 * cross(q.xyz, cross(q.xyz, v) + q.w * v);
}

// The corners of a triangle strip, from -1 to 1.
fn corner(index: u32) -> vec2f {
    return vec2f(f32(index & 1u), f32(index >> 1u)) * 2.0 - 1.0;
}

fn above_floor(point: vec3f) -> f32 {
    return point.z + view.focus.z;
}

// Where a point's shadow falls, measured from the focus's.
fn along_sunlight(point: vec3f) -> vec2f {
    return point.xy - TO_SUN.xy / TO_SUN.z * point.z;
}

// The shadow: each capsule as seen from the sun, softer the higher it is.

struct Shade {
    @builtin(position) clip: vec4f,
    @location(0) point: vec2f,
    // Each end's position, radius and blur.
    @location(1) start: vec4f,
    @location(2) end: vec4f,
}

fn shadow_of(centre: vec3f, radius: f32) -> vec4f {
    let blur = 0.012 * view.height + 0.035 * clamp(above_floor(centre), 0.0, 2.0 * view.height);
    return vec4f(along_sunlight(centre), radius, blur);
}

@vertex
fn shadow_vertex(capsule: Capsule, @builtin(vertex_index) index: u32) -> Shade {
    let radius = 0.5 * (capsule.radii.x + capsule.radii.y);
    let start = shadow_of(capsule.start, radius);
    let end = shadow_of(capsule.end, radius * capsule.taper);
    let margin = max(start.z, end.z) + max(start.w, end.w);
    let point = 0.5 * (start.xy + end.xy) + corner(index) * (0.5 * abs(end.xy - start.xy) + margin);
    return Shade(vec4f(point / view.shadow_reach.x, 0.0, 1.0), point, start, end);
}

@fragment
fn shadow_fragment(shade: Shade) -> @location(0) vec4f {
    let axis = shade.end.xy - shade.start.xy;
    let along = saturate(dot(shade.point - shade.start.xy, axis) / max(dot(axis, axis), 1e-8));
    let nearest = mix(shade.start, shade.end, along);
    return vec4f(1.0 - smoothstep(-nearest.w, nearest.w, distance(shade.point, nearest.xy) - nearest.z));
}

// A mesh's shadow is its outline, which the floor blurs.

fn placed(vertex: Vertex) -> vec3f {
    let body = 2u * vertex.colour_and_body.w;
    return instance.bodies[body].xyz + rotate(instance.bodies[body + 1u], vertex.point);
}

@vertex
fn outline_vertex(vertex: Vertex) -> @builtin(position) vec4f {
    return vec4f(along_sunlight(placed(vertex)) / view.shadow_reach.x, 0.0, 1.0);
}

@fragment
fn outline_fragment() -> @location(0) vec4f {
    return vec4f(1.0);
}

// The floor and the sky, traced for each pixel: the floor has no edge, and hides nothing.

struct Ray {
    @builtin(position) clip: vec4f,
    @location(0) direction: vec3f,
}

@vertex
fn floor_vertex(@builtin(vertex_index) index: u32) -> Ray {
    let clip = vec4f(corner(index), 0.5, 1.0);
    let point = view.focus_from_clip * clip;
    return Ray(clip, point.xyz / point.w - view.eye);
}

@fragment
fn floor_fragment(ray: Ray) -> @location(0) vec4f {
    let direction = normalize(ray.direction);
    let descent = max(-direction.z, 1e-4);
    let range = max(above_floor(view.eye), 1e-2) / descent;
    let point = view.eye + range * direction;

    // Squares of half a metre, their edges blurred over the floor that a pixel covers.
    let pixel = range * view.pixel_angle * (1.0 + abs(direction.xy) / descent);
    let wave = abs(fract(point.xy + view.focus.xy - 0.25) - 0.5) - 0.25;
    let square = clamp(2.0 * wave / pixel, vec2f(-1.0), vec2f(1.0));
    // A line every metre, which fades where it would be thinner than a pixel.
    let to_line = abs(fract(point.xy + view.focus.xy - 0.5) - 0.5);
    let line = saturate((0.006 + 0.5 * pixel - to_line) / pixel) * saturate(0.012 / pixel);
    var colour = FLOOR * (1.0 + 0.09 * square.x * square.y + 0.55 * max(line.x, line.y));

    let on_map = along_sunlight(point) / view.shadow_reach.x;
    var shadow = 0.0;
    for (var tap = 0u; tap < 4u; tap++) {
        let at = on_map * vec2f(0.5, -0.5) + 0.5 + corner(tap) / vec2f(textureDimensions(shadow_map));
        shadow += 0.25 * textureSampleLevel(shadow_map, shadow_sampler, at, 0.0).r;
    }
    colour *= 1.0 - 0.68 * shadow * saturate(8.0 * (1.0 - length(on_map)));

    let spread = 2.0 * view.height + 0.4 * length(view.eye);
    let lit = 1.0 / (1.0 + dot(point.xy, point.xy) / (spread * spread));
    let backdrop = mix(HAZE, SKY, saturate(4.0 * direction.z + 0.3));
    return encode(mix(backdrop, colour, lit * lit));
}

// The robot.

struct Surface {
    @builtin(position) clip: vec4f,
    @location(0) point: vec3f,
    @location(1) normal: vec3f,
    @location(2) colour: vec4f,
}

@vertex
fn mesh_vertex(vertex: Vertex) -> Surface {
    let body = vertex.colour_and_body.w;
    let point = placed(vertex);
    // Black would hide a part's form, so the darkest colours are lifted.
    var colour = 0.025 + 0.975 * pow(vec3f(vertex.colour_and_body.rgb) / 255.0, vec3f(2.2));
    colour = mix(colour, instance.tint.rgb, instance.tint.a);
    colour = select(colour, SELECTED, f32(body) == instance.style.y);
    let normal = rotate(instance.bodies[2u * body + 1u], vertex.normal.xyz);
    return Surface(view.clip_from_focus * vec4f(point, 1.0), point, normal, vec4f(colour, instance.style.x));
}

@vertex
fn bone_vertex(capsule: Capsule, @location(6) vertex: vec4f) -> Surface {
    // Where the ellipsoid is a unit sphere, turn the mesh's poles towards the ends.
    let axis = rotate(capsule.rot * vec4f(-1.0, -1.0, -1.0, 1.0), capsule.end - capsule.start);
    let pole = normalize(axis / capsule.radii + vec3f(0.0, 0.0, 1e-4));
    let side = normalize(cross(pole, select(vec3f(1.0, 0.0, 0.0), vec3f(0.0, 1.0, 0.0), abs(pole.x) > 0.7)));
    let on_sphere = mat3x3f(side, cross(pole, side), pole) * vertex.xyz;

    let radii = capsule.radii * mix(1.0, capsule.taper, vertex.w);
    let point = mix(capsule.start, capsule.end, vertex.w) + rotate(capsule.rot, on_sphere * radii);
    let normal = rotate(capsule.rot, normalize(on_sphere / radii));
    return Surface(view.clip_from_focus * vec4f(point, 1.0), point, normal, capsule.colour);
}

fn lit(surface: Surface, normal: vec3f) -> vec4f {
    let to_eye = normalize(view.eye - surface.point);
    let facing = saturate(dot(normal, to_eye));
    let ambient = mix(vec3f(0.07, 0.08, 0.11), vec3f(0.24, 0.27, 0.33), 0.5 + 0.5 * normal.z);
    let sun = vec3f(0.66, 0.62, 0.56) * saturate(0.8 * dot(normal, TO_SUN) + 0.2);
    let gloss = 0.16 * pow(saturate(dot(normal, normalize(TO_SUN + to_eye))), 40.0);
    let rim = vec3f(0.05, 0.065, 0.09) * pow(1.0 - facing, 3.0);
    let colour = surface.colour.rgb * (ambient + sun + 0.36 * facing * facing) + gloss + rim;
    // What has sunk through the floor shows faintly, since that is a fault worth seeing.
    let sunk = saturate(-200.0 * above_floor(surface.point));
    return vec4f(encode(mix(colour, 0.6 * FLOOR, 0.85 * sunk)).rgb, surface.colour.a);
}

@fragment
fn bone_fragment(surface: Surface) -> @location(0) vec4f {
    return lit(surface, normalize(surface.normal));
}

// Files do not mark sharp edges, so use the face's normal wherever the smooth one strays far from it.
@fragment
fn mesh_fragment(surface: Surface) -> @location(0) vec4f {
    var face = normalize(cross(1e3 * dpdx(surface.point), 1e3 * dpdy(surface.point)));
    face *= sign(dot(face, view.eye - surface.point));
    let rounded = normalize(surface.normal + 1e-6 * face);
    let agreement = dot(rounded, face);
    return lit(surface, normalize(mix(face, sign(agreement) * rounded, smoothstep(0.8, 0.95, abs(agreement)))));
}
