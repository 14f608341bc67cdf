"""Drop-in replacements for other projects' motion libraries, one module each. They need torch.

Each class has its original's name and signature, and takes three more keywords:

- `budget`: the cache's hard limit, as in `motiondeck.open`. The default is `MOTIONDECK_BUDGET`, or
  else what the slots need, or a quarter of the device for a class that loads clips on demand.
- `layout`: `"compact"` for the original's numbers from joints and 16-bit velocities, `"bodies"` for
  float32 tables, or `"joints"` for the least memory and other velocities. The default is
  `MOTIONDECK_LAYOUT`, or else `"compact"`.
- `deck`: an open or connected deck, whose sources and cache to use in place of the config's files.

A library that is not being read gives its memory to another, and loads again at its next read.
"""
