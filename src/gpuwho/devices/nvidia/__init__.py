"""NVIDIA's cards, through libnvidia-ml.so.1."""
