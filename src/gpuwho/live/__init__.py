"""Who is on the GPUs now, and when one is free. The only package that touches the driver or /proc."""
