"""The choreography. Each function is one clip, and names its file."""

import numpy as np

from .curves import Array, cosine, curve, cycle
from .take import SIDES, Take

GRAVITY = 9.81
GUARD = {
    "*_shoulder_pitch": 0.55,
    "*_shoulder_roll": 0.15,
    "*_shoulder_yaw": -0.4,
    "*_elbow": 2.15,
    "*_wrist": 0.0,
}


def leg_phases(phase: Array) -> list[tuple[str, int, Array]]:
    """Each side, its sign and its own phase, in a gait whose left foot lands at phase 0."""
    return [("left", 1, phase), ("right", -1, phase + 0.5)]


def footprints(phase: Array, own: Array, keys: dict[float, float], stride: float) -> Array:
    """A foot's X, from its progress through each stride."""
    return stride * (cycle(own, keys, gain=1) - (own - phase))


def walk() -> Take:
    period, stride = 1.1, 1.24
    take = Take(4 * period)
    phase = take.t / period
    take["pelvis_x"] = stride * phase - 0.27
    take["pelvis_y"] = 0.018 * cosine(phase, 0.28)
    take["pelvis_z"] = 0.928 + 0.012 * cosine(2 * phase, 0.5)
    take["pelvis_roll"] = 0.03 * cosine(phase, 0.17)
    take["pelvis_yaw"] = -0.09 * cosine(phase)
    take["waist_roll"] = -take["pelvis_roll"]
    take["waist_yaw"] = -1.8 * take["pelvis_yaw"]
    take["neck_yaw"] = 0.8 * take["pelvis_yaw"]
    take["waist_pitch"] = 0.05
    for side, sign, own in leg_phases(phase):
        progress = {0: 0, 0.61: 0, 0.8: 0.53, 0.99: 1}
        take[f"{side}_foot_x"] = footprints(phase, own, progress, stride)
        take[f"{side}_foot_y"] = 0.075 * sign
        take[f"{side}_foot_lift"] = cycle(own, {0: 0, 0.6: 0, 0.69: 0.035, 0.9: 0.022})
        roll = {0: -0.27, 0.11: 0, 0.25: 0, 0.38: 0.08, 0.5: 0.3, 0.65: 1.05, 0.82: 0.2, 0.96: -0.3}
        take[f"{side}_foot_pitch"] = cycle(own, roll)
        take[f"{side}_shoulder_pitch"] = -0.08 + 0.32 * cosine(own, 0.5)
        take[f"{side}_elbow"] = 0.42 + 0.2 * cosine(own, 0.55)
    return take


def run() -> Take:
    period, stride, stance = 22 / 30, 2.2, 0.32
    take = Take(5 * period)
    phase = take.t / period
    # A cubic with these slopes, in metres a step, is the parabola of free fall.
    launch = GRAVITY * (0.5 - stance) * period / 2 * period / 2
    heights = {0: 0.897, stance: 0.853, 2 * stance: 0.897}
    take["pelvis_z"] = cycle(2 * phase, heights, {0: -launch, 2 * stance: launch})
    take["pelvis_x"] = stride * phase - 0.24
    take["pelvis_y"] = 0.01 * cosine(phase, 0.16)
    take["pelvis_yaw"] = -0.1 * cosine(phase, 0.88)
    take["pelvis_pitch"], take["waist_pitch"], take["neck_pitch"] = 0.14, 0.05, -0.12
    take["waist_yaw"] = -3 * take["pelvis_yaw"]
    take["neck_yaw"] = 2 * take["pelvis_yaw"]
    take["*_shoulder_roll"], take["*_shoulder_yaw"] = 0.2, -0.3
    for side, sign, own in leg_phases(phase):
        progress = {0: 0, stance: 0, 0.45: 0.04, 0.6: 0.26, 0.75: 0.63, 0.9: 0.925}
        lift = {0: 0, stance: 0, 0.45: 0.15, 0.6: 0.28, 0.75: 0.18, 0.9: 0.07}
        roll = {0: -0.05, 0.05: 0, 0.1: 0, stance: 0.68, 0.54: 1.75, 0.75: 0.85, 0.93: -0.1}
        take[f"{side}_foot_x"] = footprints(phase, own, progress, stride)
        take[f"{side}_foot_y"], take[f"{side}_foot_yaw"] = 0.06 * sign, 0.04 * sign
        take[f"{side}_foot_lift"] = cycle(own, lift)
        take[f"{side}_foot_pitch"] = cycle(own, roll)
        take[f"{side}_shoulder_pitch"] = -0.1 + 0.6 * cosine(own, 0.38)
        take[f"{side}_elbow"] = 1.6 + 0.25 * cosine(own, 0.4)
    return take


def march() -> Take:
    period, stride = 1.2, 0.6
    take = Take(4 * period)
    phase = take.t / period
    take["pelvis_x"] = stride * phase - 0.14
    take["pelvis_y"] = 0.03 * cosine(phase, 0.28)
    take["pelvis_z"] = 0.934 + 0.008 * cosine(2 * phase, 0.56)
    take["waist_yaw"] = 0.1 * cosine(phase, 0.78)
    take["neck_yaw"] = -take["waist_yaw"]
    for side, sign, own in leg_phases(phase):
        take[f"{side}_foot_x"] = footprints(
            phase, own, {0: 0, 0.56: 0, 0.79: 0.88, 0.92: 1}, stride
        )
        take[f"{side}_foot_y"], take[f"{side}_foot_yaw"] = 0.09 * sign, 0.04 * sign
        take[f"{side}_foot_lift"] = cycle(own, {0: 0, 0.54: 0, 0.78: 0.33})
        take[f"{side}_foot_pitch"] = cycle(own, {0.06: 0, 0.4: 0, 0.64: 0.6, 0.8: 0.4})
        take[f"{side}_shoulder_pitch"] = 0.2 + 0.75 * cosine(own, 0.28)
        take[f"{side}_elbow"] = 0.55 + 0.4 * cosine(own, 0.3)
    return take


def jump() -> Take:
    take = Take(2.8)
    crouch, off, land, absorb, upright = 0.85, 1.1, 1.6, 1.85, 2.6
    rise, speed, distance = GRAVITY * (land - off) / 2, 1.1, 0.85
    take.move(
        "pelvis_z",
        {0.2: 0, crouch: -0.27, off: 0.03, land: 0.03, absorb: -0.26, upright: 0},
        {off: rise, land: -rise},
    )
    landing = 0.2 + speed * (land - off)
    take.move(
        "pelvis_x",
        {0.2: 0, crouch: -0.06, off: 0.2, land: landing, absorb: 0.79, upright: distance},
        {off: speed, land: speed},
    )
    lean = {0.2: 0, crouch: 1, off + 0.1: 0.1, land: 0.2, absorb + 0.05: 0.85, upright: 0}
    take.blend(curve(take.t, lean), {"pelvis_pitch": 0.6, "waist_pitch": 0.25, "neck_pitch": -0.45})
    take.move("*_foot_x", {off: 0, land: distance}, {off: 0.6})
    take.move("*_foot_lift", {off: 0, 1.36: 0.5, land: 0}, {off: rise, land: -rise})
    take.move("*_foot_pitch", {0.95: 0, off: 0.75, 1.25: 0.8, land: 0.35, land + 0.1: 0})
    take.move("*_shoulder_pitch", {0.2: 0, 0.75: -0.85, 1.25: 2.5, absorb: 1.2, upright: 0})
    take.move("*_shoulder_roll", {crouch: 0, 1.3: 0.15, upright: 0})
    take.move("*_elbow", {0.8: 0, off: 0.6, 1.3: 0.2, absorb: 0.5, upright: 0})
    return take


def jumping_jacks() -> Take:
    period, flight = 1.0, 0.2
    take = Take(4 * period)
    # A hop takes half a period, and starts at the bottom of the last landing.
    phase, hop = take.t / period, period / 2
    off, land = (1 - flight / hop) / 2, (1 + flight / hop) / 2
    launch = GRAVITY * flight / 2 * hop
    slopes = {off: launch, land: -launch}
    take["pelvis_z"] = cycle(2 * phase, {0: 0.875, off: 0.945, land: 0.945}, slopes)
    take["*_foot_lift"] = cycle(2 * phase, {off: 0, 0.5: 0.055, land: 0})
    take["*_foot_pitch"] = cycle(2 * phase, {0: 0, 0.4: 0.55, 0.6: 0.55})
    apart = cycle(phase, {off / 2: 0, land / 2: 1, (1 + off) / 2: 1, (1 + land) / 2: 0})
    for side, sign in SIDES.items():
        take[f"{side}_foot_y"] = sign * (0.09 + 0.22 * apart)
        take[f"{side}_foot_yaw"] = sign * (0.08 + 0.2 * apart)
    raised = (1 + cosine(phase, 0.5)) / 2
    take["*_shoulder_roll"] = 0.15 + 2.55 * raised
    take["*_shoulder_yaw"] = 1.4 * np.sin(raised * np.pi / 2)
    take["*_elbow"] = 0.2 + 0.5 * raised**2
    return take


def squat() -> Take:
    take = Take(4.8)
    for side, sign in SIDES.items():
        take[f"{side}_foot_y"], take[f"{side}_foot_yaw"] = 0.16 * sign, 0.3 * sign
    depth = cycle(take.t / 2.4, {0.04: 0, 0.5: 1, 0.96: 0})
    lean = np.sin(depth * np.pi / 2)
    take.blend(depth**1.3, {"pelvis_z": 0.53})
    take.blend(lean, {"pelvis_x": -0.16, "pelvis_pitch": 0.45, "waist_pitch": 0.2})
    take.blend(lean, {"neck_pitch": -0.45, "*_shoulder_pitch": 2.1, "*_shoulder_roll": 0.03})
    return take


def wave() -> Take:
    take = Take(4)
    raised = curve(take.t, {0.2: 0, 1: 1, 3: 1, 3.85: 0})
    arm = {"shoulder_pitch": 0.5, "shoulder_roll": 1.6, "shoulder_yaw": 1.05, "elbow": 1.3}
    take.blend(raised, {f"right_{joint}": angle for joint, angle in arm.items()})
    take.blend(raised, {"pelvis_y": 0.025, "waist_roll": -0.05, "neck_yaw": -0.15})
    take.add("right_elbow", 0.7 * np.sin(np.pi * raised))
    waving = curve(take.t, {0.7: 0, 1.1: 1, 2.8: 1, 3.2: 0})
    take.add("right_elbow", 0.42 * waving * cosine(1.9 * take.t))
    take.add("right_wrist", 0.3 * waving * cosine(1.9 * take.t, 0.12))
    take.add("right_shoulder_roll", 0.07 * waving * cosine(1.9 * take.t))
    return take


def bow() -> Take:
    take = Take(3.6)
    bent = {"pelvis_pitch": 0.65, "waist_pitch": 0.35, "pelvis_x": -0.11, "pelvis_z": 0.917}
    take.blend(curve(take.t, {0.4: 0, 1.4: 1, 2: 1, 3.2: 0}), bent)
    take.move("neck_pitch", {0.3: 0, 1.2: 0.3, 2.2: 0.3, 3.4: 0})
    # One hand crosses the waist and the other goes behind the back.
    right = {"right_shoulder_pitch": 0.45, "right_shoulder_yaw": -1.3, "right_elbow": 1.6}
    left = {"left_shoulder_pitch": -0.7, "left_shoulder_yaw": -1.5, "left_elbow": 1.4}
    take.blend(curve(take.t, {0.1: 0, 1.1: 1, 2.4: 1, 3.5: 0}), right | left)
    # The left arm swings out, so that its hand passes the hip.
    swing = curve(take.t, {0.1: 0, 0.55: 1, 1.1: 0, 2.4: 0, 3: 1, 3.5: 0})
    take.blend(swing, {"left_shoulder_roll": 0.5})
    return take


def turn() -> Take:
    """A full turn to the left, on the spot."""
    pairs, start, beat = 5, 0.4, 0.48
    end = start + 2 * pairs * beat
    take = Take(end + 0.4)
    for count in range(2 * pairs):
        side, sign = list(SIDES.items())[count % 2]
        heading = 2 * np.pi * (count // 2 + 1) / pairs
        x, y = -0.12 * sign * np.sin(heading), 0.12 * sign * np.cos(heading)
        lift_off = start + count * beat
        take.step(side, lift_off, lift_off + 0.8 * beat, x, y, heading + 0.1 * sign)
    between_feet = (take["left_foot_yaw"] + take["right_foot_yaw"]) / 2
    steady = curve(take.t, {start - 0.2: 0, start + beat: 0.1, end - beat: 0.92, end + 0.1: 1})
    facing = take["pelvis_yaw"] = (between_feet + 2 * np.pi * steady) / 2
    turning = curve(take.t, {0: 0, start + 0.2: 1, end - beat: 1, end + 0.3: 0})
    phase = (take.t - start) / (2 * beat)
    sway = -0.035 * turning * cosine(phase, 0.2)
    take["pelvis_x"], take["pelvis_y"] = -sway * np.sin(facing), sway * np.cos(facing)
    take.blend(turning, {"pelvis_z": 0.933, "waist_yaw": 0.2, "neck_yaw": 0.45, "*_elbow": 0.4})
    for side, _, own in leg_phases(phase):
        take.add(f"{side}_shoulder_pitch", 0.12 * turning * cosine(own, 0.8))
    return take


def sidestep() -> Take:
    """Two steps to the left, and two back."""
    start, beat, width = 0.4, 0.55, 0.32
    take = Take(2 * start + 8 * beat)
    moves = [("left", 1), ("right", 1), ("left", 2), ("right", 2)]
    moves += [("right", 1), ("left", 1), ("right", 0), ("left", 0)]
    pelvis_y = {0.0: 0.0, take.t[-1]: 0.0}
    places = dict.fromkeys(SIDES, 0)
    for count, (side, place) in enumerate(moves):
        sign, lift_off = SIDES[side], start + count * beat
        y = 0.11 * sign + width * place
        take.step(side, lift_off, lift_off + 0.75 * beat, 0, y, 0.1 * sign)
        # The weight is near the other foot while this one is in the air.
        support = places["right" if side == "left" else "left"]
        pelvis_y[lift_off + 0.3 * beat] = width * support - 0.03 * sign
        places[side] = place
    take["pelvis_y"] = curve(take.t, pelvis_y)
    apart = (take["left_foot_y"] - take["right_foot_y"] - 0.22) / width
    ready = {"pelvis_z": 0.905, "pelvis_pitch": 0.1, "*_elbow": 0.8, "*_shoulder_roll": 0.2}
    take.blend(curve(take.t, {0: 0, 0.5: 1, take.t[-1] - 0.6: 1, take.t[-1]: 0}), ready)
    take.blend(apart, {"pelvis_z": 0.868, "*_shoulder_roll": 0.45})
    return take


def fighting_stance(seconds: float) -> Take:
    """Left foot forward, fists up."""
    take = Take(seconds)
    take["left_foot_x"], take["left_foot_yaw"] = 0.2, 0
    take["right_foot_x"], take["right_foot_yaw"] = -0.22, -0.4
    take["pelvis_x"], take["pelvis_z"], take["pelvis_yaw"] = 0, 0.885, -0.3
    take["waist_pitch"], take["neck_yaw"] = 0.1, 0.3
    take.blend(np.ones_like(take.t), GUARD)
    return take


def kick() -> Take:
    """A front kick off the back leg."""
    take = fighting_stance(2.8)
    off, chamber, hit, back, down = 0.65, 0.98, 1.22, 1.5, 1.95
    on_one_leg = {"pelvis_x": 0.21, "pelvis_y": 0.07, "pelvis_z": 0.925, "pelvis_yaw": 0.05}
    take.blend(curve(take.t, {0.2: 0, chamber: 1, back: 1, 2.5: 0}), on_one_leg | {"neck_yaw": 0})
    thrust = {"pelvis_pitch": -0.35, "waist_pitch": 0.15, "neck_pitch": 0.2}
    thrust |= {"right_shoulder_pitch": -0.6, "right_shoulder_roll": 0.35, "right_elbow": 0.9}
    take.blend(curve(take.t, {off: 0, hit: 1, down: 0}), thrust)
    take.move("right_foot_x", {off + 0.04: 0, chamber: 0.62, hit: 1.275, back: 0.7, down - 0.04: 0})
    take.move("right_foot_lift", {off: 0, chamber: 0.42, hit: 0.92, back: 0.46, down: 0})
    take.move("right_foot_yaw", {off + 0.04: 0, chamber: 0.4, back: 0.4, down - 0.04: 0})
    take.move("right_foot_y", {off + 0.04: 0, chamber: 0.09, back: 0.09, down - 0.04: 0})
    roll = {0.35: 0, 0.8: 0.95, chamber: 0.7, hit: -1.15, back: 0.5, 1.8: 0.75, 2.3: 0}
    take.move("right_foot_pitch", roll)
    return take


def punch() -> Take:
    """Jab, jab, cross; then jab, cross."""
    take = fighting_stance(4)
    take.add("pelvis_z", 0.008 * cosine(1.5 * take.t))
    jab = {"waist_yaw": -0.35, "neck_yaw": 0.65, "pelvis_x": 0.04, "left_shoulder_roll": 0.6}
    cross = {"pelvis_yaw": 0.1, "waist_yaw": 0.55, "neck_yaw": -0.6, "pelvis_x": 0.09}
    cross |= {"waist_pitch": 0.2, "right_foot_pitch": 0.5, "right_shoulder_roll": 0.55}
    for side, body, times in [("left", jab, (0.55, 1.1, 2.6)), ("right", cross, (1.65, 3.15))]:
        arm = {f"{side}_shoulder_pitch": 1.68, f"{side}_elbow": 0.12}
        for hit in times:
            take.blend(curve(take.t, {hit - 0.26: 0, hit: 1, hit + 0.36: 0}), body)
            take.blend(curve(take.t, {hit - 0.2: 0, hit: 1, hit + 0.3: 0}), arm)
    return take


CLIPS = [bow, jump, jumping_jacks, kick, march, punch, run, sidestep, squat, turn, walk, wave]
