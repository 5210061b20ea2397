"""A /proc made of files, for what real processes cannot be made to do."""

import shutil

BOOT_TIME = 1_790_000_000


class FakeProc:
    def __init__(self, root):
        self.root = root
        (root / "sys/kernel/random").mkdir(parents=True, exist_ok=True)
        self.boot(BOOT_TIME, "boot-1")

    def boot(self, boot_time, boot_id):
        (self.root / "stat").write_text(f"cpu  1 2 3\nbtime {boot_time}\nprocesses 7\n")
        (self.root / "sys/kernel/random/boot_id").write_text(f"{boot_id}\n")

    def add(self, pid, uid=0, argv=(b"python", b"train.py"), ticks=100, name=b"python", state="S", ppid=1, **files):
        folder = self.root / str(pid)
        folder.mkdir(exist_ok=True)
        fields = f" {state} {ppid} {'0 ' * 17}{ticks} 4096 12\n"
        files = {
            "stat": b"%d (%s)%s" % (pid, name, fields.encode()),
            "status": f"Name:\tx\nUmask:\t0022\nPPid:\t{ppid}\nUid:\t{uid}\t7\t7\t7\nGid:\t9\t9\t9\t9\n",
            "cmdline": b"".join(word + b"\0" for word in argv),
        } | files
        for file_name, content in files.items():
            (folder / "draft").write_bytes(content if isinstance(content, bytes) else content.encode())
            (folder / "draft").replace(folder / file_name)
        return folder

    def remove(self, pid):
        shutil.rmtree(self.root / str(pid))
