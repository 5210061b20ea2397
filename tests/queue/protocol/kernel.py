"""A model of the system calls that the queue's protocol makes. Each is one step, on a world that can be compared."""

from typing import NamedTuple

JUMP_S = 1.3  # One jump leaves a claim alive, and two make it void.
BLOCKED = object()


class Process(NamedTuple):
    job: str
    program: object  # where it is in its code
    has_ticket: bool = False
    has_bell: bool = False
    is_tagged: bool = False
    is_working: bool = False


class World(NamedTuple):
    files: frozenset = frozenset()  # of (path, content)
    processes: frozenset = frozenset()  # of (pid, Process)
    jumps: int = 0
    kills: int = 0

    def jobs_working(self):
        return {process.job for _, process in self.processes if process.is_working}


class Kernel:
    """Carries out one call of one process. Its methods are the calls."""

    def __init__(self, world, pid, shows_tags):
        self.world, self.pid, self.shows_tags = world, pid, shows_tags
        self.files, self.processes = dict(world.files), dict(world.processes)

    def finish(self, program):
        if program:
            self.set(program=program)
        else:
            del self.processes[self.pid]
        return self.world._replace(files=frozenset(self.files.items()), processes=frozenset(self.processes.items()))

    def _of(self, job_id):
        return {pid: process for pid, process in self.processes.items() if process.job == job_id}

    def set(self, **changes):
        self.processes[self.pid] = self.processes[self.pid]._replace(**changes)

    def work(self, is_working):
        self.set(is_working=is_working)

    def keep_ticket(self, has_ticket):
        self.set(has_ticket=has_ticket)

    def keep_bell(self, has_bell):
        self.set(has_bell=has_bell)

    def tag(self):
        self.set(is_tagged=True)

    def clock(self):
        return 100 + self.world.jumps * JUMP_S

    def listdir(self, folder):
        return tuple(sorted(path.rpartition("/")[2] for path in self.files if path.startswith(f"{folder}/")))

    def read(self, path):
        return self.files.get(path)

    def replace(self, path, content):
        self.files[path] = content

    def remove(self, path):
        self.files.pop(path, None)

    def open(self, path):
        """The first line stands for the inode: what is appended to a file that has been replaced is lost."""
        return (path, self.files[path].partition(b"\n")[0]) if path in self.files else None

    def append(self, descriptor, content):
        if self.open(descriptor[0]) == descriptor:
            self.files[descriptor[0]] += content

    def is_locked(self, path, job_id):
        return any(process.has_ticket for process in self._of(job_id).values()) if path in self.files else None

    def unanswered_for(self, job_id):
        """Once time has jumped far enough, everyone may pass over everyone."""
        return self.world.jumps // 2 * 3.0 if any(process.has_bell for process in self._of(job_id).values()) else None

    def exists(self, pid):
        return pid in self.processes

    def search(self, job_id):
        return tuple(pid for pid, process in self._of(job_id).items() if process.is_tagged and self.shows_tags)

    def fork(self, pid, program):
        self.processes[pid] = self.processes[self.pid]._replace(program=program, has_bell=False)

    def wait(self, pid):
        return BLOCKED if pid in self.processes else len(self._of(self.processes[self.pid].job)) > 1

    def wait_for_all(self):
        return BLOCKED if len(self._of(self.processes[self.pid].job)) > 1 else None
