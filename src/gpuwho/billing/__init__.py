"""What the use of the GPUs costs."""
