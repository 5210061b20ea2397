"""Writing history: observe the GPUs, decide what changed, and append it."""
