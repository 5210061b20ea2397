import subprocess


def smi(query):
    """nvidia-smi's rows for the first GPU."""
    out = subprocess.check_output(["nvidia-smi", "-i", "0", query, "--format=csv,noheader,nounits"], text=True)
    return [line.split(", ") for line in out.splitlines()]
