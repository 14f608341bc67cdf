"""Schemathesis loads this. It steers requests past the first check, and notes what came back.

No schema says which ids, names and leases exist, or that a sample's arrays are of one length. So
most cases have most of their parts replaced by sound ones, and what is left does the testing.
"""

import os
import random
import zlib

import numpy as np
import safetensors.numpy
import schemathesis

CLIPS = 12
EDGES = [0, -0.0, -1, 1e-45, 1e9, -1e30, 3e38, np.inf, np.nan]
OPTIONS = {
    "fields": [["root_pos"], ["body_rot", "local_rot", "dof_vel"], []],
    "bodies": [["pelvis"], ["pelvis", "pelvis"], []],
    "dofs": [[]],
    "quat": ["wxyz"],
    "loop": ["true", "clip"],
    "vel_at": ["com"],
}

# Those that outlast the run. The first is never released, so that one can always be used.
LONG_TTL_S = 86_400
leases = []


def arrays(dice, edges):
    count, steps = dice.choice([0, 1, 2, 17]), dice.choice([(), (), (0,), (3,)])

    def numbers(*shape):
        values = [
            dice.choice(edges) if dice.random() < 0.05 else dice.uniform(-1, 6)
            for _ in range(np.prod(shape))
        ]
        return np.reshape(values, shape)

    frames = np.full((count, *steps), dice.choice([0, 7, -1, 2**63 - 1, -(2**63)]))
    return {
        "clips": np.array(dice.choices(range(CLIPS), k=count), np.int64),
        **dice.choice([{"times": numbers(count, *steps)}, {"frames": frames}]),
        **dice.choice([{}, {"yaw": numbers(count), "offset": numbers(count, 3)}]),
    }


def tensors(dice):
    """A safetensors body, which may have an array of another type or shape, or a damaged byte."""
    sound = arrays(dice, EDGES)
    name, harm = dice.choice(list(sound)), dice.randrange(8)
    if harm == 0:
        sound[name] = np.zeros(sound[name].shape, dice.choice(["u1", "f2", "i4", "f4", "?"]))
    if harm == 1:
        sound[name] = np.zeros(dice.choices([0, 1, 3], k=dice.randrange(4)), sound[name].dtype)
    body = bytearray(safetensors.numpy.save(sound))
    if harm == 2:
        body[dice.randrange(len(body))] = dice.choice(b"0129-,\xff")
    return bytes(body)


def options(dice, join=lambda names: names):
    chosen = {name: dice.choice(OPTIONS[name]) for name in dice.sample(list(OPTIONS), 2)}
    chosen = {name: join(it) if isinstance(it, list) else it for name, it in chosen.items()}
    return chosen | ({"lease": dice.choice(leases)} if leases and dice.random() < 0.2 else {})


def blend(dice, generated, sound):
    """The sound parts, and half the time one of the generated ones."""
    keys = list(generated) if isinstance(generated, dict) and dice.random() < 0.5 else []
    return sound | {key: generated[key] for key in dice.sample(keys, min(1, len(keys)))}


def steer(case, dice):
    path, in_query = case.operation.path, {}
    if "{id}" in path:
        case.path_parameters = {"id": dice.randrange(CLIPS) if "clips" in path else 0}
    if "{lease}" in path and (usable := leases[case.method == "DELETE" :]):
        case.path_parameters = {"lease": dice.choice(usable)}
    if path == "/v1/leases":
        clips = dice.sample(range(CLIPS), dice.choice([0, 1, 1, CLIPS]))
        case.body = blend(dice, case.body, {"clips": clips, "ttl_s": LONG_TTL_S})
    elif path == "/v1/sample" and case.media_type == "application/json":
        lists = {name: values.tolist() for name, values in arrays(dice, EDGES[:-2]).items()}
        case.body, case.query = blend(dice, case.body, lists | options(dice)), {}
    elif path == "/v1/sample":
        case.body, in_query = tensors(dice), options(dice, ",".join)
    elif path.endswith("/frames"):
        in_query = options(dice, ",".join)
    case.query = blend(dice, case.query, in_query)
    if dice.random() < 0.3:
        case.headers["Accept"] = "application/json"


@schemathesis.hook
def before_call(context, case, kwargs):
    dice = random.Random(zlib.crc32(repr((case.path_parameters, case.query, case.body)).encode()))
    if dice.random() < 0.7:
        steer(case, dice)


@schemathesis.hook
def after_call(context, case, response):
    if response.status_code == 201 and response.json()["ttl_s"] == LONG_TTL_S:
        leases.append(response.json()["lease"])
    with open(os.environ["ANSWERS_FILE"], "a") as answers:
        print(case.method.upper(), case.operation.path, response.status_code, file=answers)
