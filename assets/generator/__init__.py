"""Plans the demo clips and solves them for the demo robot."""
