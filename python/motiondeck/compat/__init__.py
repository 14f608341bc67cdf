"""Drop-in replacements for other projects' motion libraries, one module each. They need torch.

Each class has its original's name and signature, and takes three more keywords:

- `budget`: the cache's hard limit, as in `motiondeck.open`.
- `deck`: an open or connected deck, whose sources and cache to use in place of the config's files.
- `layout`: `"bodies"` for the original's numbers, or `"joints"` for a small fraction of the memory.
"""
