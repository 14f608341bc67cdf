"""One rank of a job that trains from a server: ADDRESS FOLDER RUN. It writes what it saw there."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import motiondeck

address, folder, run = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
dist.init_process_group("gloo")
rank, checkpoint = dist.get_rank(), folder / "checkpoint.pt"
deck = motiondeck.connect(address)
sampler = deck.sampler(32, "adaptive", seed=3)

# It learns the root's second coordinate from the time.
torch.manual_seed(rank)
policy = torch.nn.Linear(1, 1)
if checkpoint.exists():
    saved = torch.load(checkpoint, weights_only=True)
    policy.load_state_dict(saved["policy"])
    sampler.load_state_dict(saved["sampler"])
seen = {"draws": [], "losses": [], "first": sampler.probabilities.tolist()}
for parameter in policy.parameters():
    dist.broadcast(parameter.data, 0)

envs = torch.arange(32)
for _ in range(30):
    clips, times = sampler.reset(envs)
    root = sampler.sample(times, fields="root_pos")["root_pos"]
    assert torch.equal(root[:, 0].round().long(), clips)
    loss = (policy(times[:, None])[:, 0] - root[:, 1]).square().mean()
    for parameter, slope in zip(
        policy.parameters(), torch.autograd.grad(loss, policy.parameters()), strict=True
    ):
        dist.all_reduce(slope)
        parameter.data -= 0.3 * slope / dist.get_world_size()
    # Each rank finds another clip hard, and the others say nothing of it.
    sampler.report((clips == rank) | (clips >= 3), sampler.durations, clips == rank)
    sampler.sync()
    seen["draws"] += [draw for draw in zip(clips.tolist(), times.tolist(), strict=True) if draw[1]]
    seen["losses"].append(loss.item())

seen["last"] = sampler.probabilities.tolist()
seen["policy"] = [parameter.item() for parameter in policy.parameters()]
seen["holders"] = len(
    {holder["owner"] for holder in deck.stats()["holders"] if "ahead" not in holder["owner"]}
)
try:
    deck.sampler(1, bin_seconds=1 + rank).sync()
except motiondeck.QueryError as refusal:
    seen["refusal"] = str(refusal)
if rank == 0:
    torch.save({"policy": policy.state_dict(), "sampler": sampler.state_dict()}, checkpoint)
(folder / f"{run}{rank}.json").write_text(json.dumps(seen))
dist.destroy_process_group()
