"""Free a job's card by moving its GPU state into host memory.

It stands still until `gpuwho unpark`, and then goes on where it was. For its owner and root.
"""

from gpuwho.cli.parking import ParkOptions, Watch, act_for
from gpuwho.cli.terminal import warn, write
from gpuwho.errors import GpuwhoError
from gpuwho.queue import admission
from gpuwho.queue.parking import adoption
from gpuwho.queue.parking.asking import park
from gpuwho.queue.state import QueueReader
from gpuwho.text import inert
from gpuwho.units import format_size

Options = ParkOptions


def main(options: Options) -> None:
    reader = QueueReader(options.lenient_snapshotter())
    job = options.named_job() or adoption.job_for(reader, options.pid or 0)
    admission.prepare_folders(options.given_state_dir)
    by, watch = act_for(job, options, "park it"), Watch(tells_of_waiting=False)
    try:
        parked = park(reader.runtime_dir, job, by, watch.show)
    except GpuwhoError as error:
        raise GpuwhoError(f"{options.subject(job)} cannot be parked: {error}") from None
    finally:
        watch.close()
    if not (parked and parked.parking):
        raise GpuwhoError(f"{options.subject(job)} has ended")
    size, name = format_size(parked.parking.gpu_bytes), inert(job.public_id)
    write(f"parked job {name}, with {size} in host memory: `gpuwho unpark {name}` brings it back\n")
    for card in reader.read(with_names=False).cards:
        if card.outsider and card.id in parked.gpus:
            warn(f"it can come back only once GPU {card.device.label} has no outsider: {card.outsider} is on it")
