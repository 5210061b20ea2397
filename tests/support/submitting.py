"""Submitting real jobs, which note that they ran and can be held until a test lets them go."""

import os
import shutil

from tests.support.conditions import eventually
from tests.support.queueing import as_user

NOTE = 'echo "${0:-}$GPUWHO_TASK" >>ran'
# The FIFO is opened for writing too, so that only a line ends the wait.
HELD = f"{NOTE}; read -r code <>gate; exit $code"


class Desk:
    """A working folder. A script's `$0` is the job's mark in `ran`, before the task's number."""

    def __init__(self, server):
        self.server, self.folder = server, server.folder / "work"
        self.folder.mkdir()
        (self.folder / "ran").touch()
        os.mkfifo(self.folder / "gate")
        for path in (self.folder, *self.folder.iterdir()):
            path.chmod(0o777)

    def keywords(self, uid):
        if uid is None:
            return {"cwd": self.folder}
        home = self.server.folder / f"home-{uid}"
        home.mkdir(0o700, exist_ok=True)
        os.chown(home, uid, uid)
        return as_user(uid) | {"cwd": self.folder, "env": self.server.env | {"HOME": str(home), "XDG_STATE_HOME": ""}}

    def submit(self, *flags, script=NOTE, mark="", uid=None, **keywords):
        words = "submit", *flags, "--", "sh", "-c", script, mark
        return self.server.output(*words, **self.keywords(uid) | keywords).strip()

    def ran(self):
        return (self.folder / "ran").read_text().split()

    def await_ran(self, count):
        eventually(lambda: len(self.ran()) >= count)
        return self.ran()

    def let_go(self, code=0):
        """Ends one held job."""
        with (self.folder / "gate").open("w") as gate:
            gate.write(f"{code}\n")

    def wait(self, *ids):
        return self.server.run("wait", "--job", ",".join(ids), "--timeout", 80).returncode

    def done(self, *flags, **keywords):
        return {job["id"]: job for job in self.server.json("status", "--done", *flags, **keywords)["jobs"]}

    def exits(self, *flags):
        return {job_id: job["exit"] for job_id, job in self.done(*flags).items()}

    def waiting(self):
        return [job for job in self.server.json("status")["jobs"] if job["state"] == "waiting"]

    def stored(self):
        return sorted(path.name for path in self.server.state_dir.glob("spool/submitted.*/**/*") if path.is_file())

    def reboot(self):
        self.server.kill_detached()
        shutil.rmtree(self.server.runtime_dir)
