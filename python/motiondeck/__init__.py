"""Motion clips in a pinned GPU cache, for people who train humanoids to imitate motion."""
