"""What /proc and the kernel say of processes and of this machine."""
