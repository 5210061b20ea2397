"""Who is on the GPUs now, and when one is free."""
