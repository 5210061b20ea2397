import os
import pwd

import pytest

from tests.support.compiling import preload
from tests.support.conditions import needs_root
from tests.support.server import holds

CID = "3f2a9c" * 10 + "beef"
DOCKER = f"0::/system.slice/docker-{CID}.scope"
OWN_TREE = "0::/user.slice/user-61001.slice/user@61001.service"
UID, OTHER_UID = 61_001, 61_002  # no accounts, so their names are their digits
ALICE, BO, DYNAMIC_UID = 71_001, 71_002, 63_000
LXC = "0::/lxc.payload.lab7"
SESSION = "user.slice/user-71001.slice/session-4.scope"
ACCOUNTS = {
    "alice": (ALICE, "/home/alice"),
    "bo": (BO, "/home/bo"),
    "cy": (71_003, "/home/cy/"),
    "dana": (71_004, "/home/corp.example/dana"),
    "ops": (71_005, "/home/ops"),
    "ana-maria": (71_006, "/data/people/a/ana-maria"),
    "fay@corp.example": (71_007, "/home/corp.example/fay"),
    "student": (71_008, "/home/ops/class/student"),
    "jupyter": (71_009, "/srv/hub"),
    "jupyter-tess": (71_010, "/home/jupyter-tess"),
    "jupyter-wolfgang.amadeus.m-0a1b2": (71_011, "/home/jupyter-wolfgang.amadeus.m-0a1b2"),
    "jupyter-uma@uni.example": (71_012, "/home/jupyter-uma@uni.example"),
    "jupyter-vic-singleuser": (DYNAMIC_UID + 1, "/"),
    "gateway": (990, "/home/gateway"),
}


@pytest.fixture(scope="module")
def directory_library(tmp_path_factory):
    return preload(tmp_path_factory.mktemp("nss"), "directory_server.c")


@pytest.fixture(autouse=True)
def accounts(server, directory_library):
    server.variables |= {"DIRECTORY": str(server.folder), "LD_PRELOAD": directory_library}
    lines = [f"{name}:x:{uid}:{uid}::{home}:/bin/sh\n" for name, (uid, home) in ACCOUNTS.items()]
    (server.folder / "passwd").write_text("".join(lines))


@pytest.fixture(autouse=True)
def subordinate_uids(server, proc):
    (server.folder / "subuid").write_text(
        "# note\r\nalice:100000:65536\r\ndockremap:200000:65536\r\n61002:300000:9\r\nbad\r\n"
        "cy:1000000:65536\nroot:1000000:1000000000\n"
    )
    server.settings.write_text(f'[owners]\nsubuid_file = "{server.folder}/subuid"\n')
    server.play("gpu", "process pid=50 mem=1G")


def found(server, *keys):
    process = server.gpus()[0]["procs"][0]
    assert process["evidence"].startswith("guess: ") == process["guess"]
    return tuple(process[key] for key in keys or ("owner", "guess"))


@pytest.mark.parametrize(
    ("cgroup", "access", "job", "owner"),
    [
        ("0::/user.slice/user-61001.slice/session-7.scope", "shell", None, "61001"),
        ("0::/user.slice/user-61002.slice/session-7.scope", "shell", None, "61001"),
        (
            "1:name=systemd:/system.slice/slurmd.service\n9:memory:/slurm/uid_61001/job_4242/step_0/task_0",
            "slurm",
            "4242",
            "61001",
        ),
        ("4:cpu,cpuacct:/slurm_node-07/uid_61001/job_9/step_batch\n0::/", "slurm", "9", "61001"),
        ("0::/system.slice/slurmstepd.scope/job_4242/step_0/user/task_0", "slurm", "4242", "61001"),
        ("0::/system.slice/gpu03_slurmstepd.scope/job_7/step_extern/user", "slurm", "7", "61001"),
        ("0::/system.slice/slurmstepd.scope/s7ABCDE12FGH00/step_batch", "slurm", "s7ABCDE12FGH00", "61001"),
        ("0::/system.slice/jupyter-alice-singleuser.service", "jupyter", None, "61001"),
        ("0::/system.slice/jupyter-lab.service", "jupyter", None, "61001"),
        ("1:name=systemd:/system.slice/jupyterhub.service", "jupyter", None, "61001"),
        ("0::/system.slice/ollama.service", "service", None, "61001"),
        (DOCKER, "container", None, "unknown"),
        (f"8:memory:/docker/{CID}", "container", None, "unknown"),
        (f"0::/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{CID}.scope", "container", None, "unknown"),
        (f"0::/system.slice/containerd.service/kubepods-x.slice:cri-containerd:{CID}", "container", None, "unknown"),
        (f"{DOCKER}/user.slice/user-1000.slice/user@1000.service/x.scope", "container", None, "unknown"),
        (f"{OWN_TREE}/user.slice/libpod-{CID}.scope", "container", None, "61001"),
        (f"3:memory:/slurm/uid_61002/job_5/step_0/{CID}", "container", "5", "61002"),
        (f"{OWN_TREE}/system.slice/slurmstepd.scope/job_1/step_0", "shell", None, "61001"),
        (f"{OWN_TREE}/app.slice/jupyter-bo.service", "shell", None, "61001"),
        (f"{OWN_TREE}/user-61002.slice/user@61002.service/libpod-{CID}.scope", "container", None, "61001"),
        ("0::/", "unknown", None, "61001"),
        ("nonsense\n::\n0::/a:b/\udcff", "unknown", None, "61001"),
    ],
)
def test_cgroups(server, proc, cgroup, access, job, owner):
    proc.add(50, uid=UID, cgroup=os.fsencode(f"{cgroup}\n"))
    container = CID if access == "container" else None
    keys = "access", "job", "container", "owner", "guess", "uid", "user"
    assert found(server, *keys) == (access, job, container, owner, False, UID, "61001")


@pytest.mark.parametrize(
    ("uid", "unit", "owner"),
    [
        (ALICE, "jupyter-lab@alice", "alice"),
        (ALICE, "jupyter-alice-singleuser", "alice"),
        (BO, "jupyter-lab@alice", "bo"),
        (BO, "jupyter-alice", "bo"),
        (BO, "jupyter-gpu", "bo"),
        (BO, "jupyter-lab@8888", "bo"),
        (0, "jupyter-alice", "alice"),
        (0, "jupyter-alice-singleuser", "alice"),
        (0, "jupyter-alice-singleuser-thesis", "alice"),
        (0, "jupyter-lab@alice", "alice"),
        (0, "jupyter@alice", "alice"),
        (0, "jupyter@jim-bo", "root"),
        (0, "jupyterhub-singleuser@alice", "alice"),
        (0, "jupyter-notebook-alice", "alice"),
        (0, "jupyter-ana\\x2dmaria", "ana-maria"),
        (0, "jupyter-lab@ana\\x2dmaria", "ana-maria"),
        (0, "jupyter-fay\\x40corp.example-singleuser", "fay@corp.example"),
        (0, "jupyter-gpu", "root"),
        (0, "jupyter-gateway", "root"),
        (0, "jupyter-lab@nonesuch", "root"),
        (0, "jupyter-a\\x00\\xff", "root"),
        (0, "jupyter-a\\x00", "root"),
        (71_009, "jupyter-alice-singleuser", "alice"),
        (71_009, "jupyter-nonesuch", "jupyter"),
        (71_010, "jupyter-tess", "tess"),
        (0, "jupyter-tess", "tess"),
        (71_010, "jupyter-alice", "jupyter-tess"),
        (71_011, "jupyter-wolfgang.amadeus.mozart", "wolfgang.amadeus.mozart"),
        (71_012, "jupyter-uma@uni.example", "uma@uni.example"),
        (DYNAMIC_UID + 1, "jupyter-vic-singleuser", "vic"),
        (DYNAMIC_UID, "jupyter-wen-singleuser", "wen"),
        (DYNAMIC_UID, "jupyter-lab@alice", "alice"),
        (DYNAMIC_UID, "jupyter-gpu", str(DYNAMIC_UID)),
    ],
)
def test_a_unit_names_an_owner_only_where_an_account_bears_it_out(server, proc, uid, unit, owner):
    proc.add(50, uid=uid, cgroup=f"0::/system.slice/system-jupyter\\x2dlab.slice/{unit}.service\n")
    assert found(server, "owner", "guess", "access") == (owner, False, "jupyter")


@pytest.mark.parametrize(
    ("cgroup", "container", "owner"),
    [
        (f"{LXC}/{SESSION}", "lab7", "unknown"),
        (f"{LXC}/.lxc", "lab7", "unknown"),
        (f"{LXC}/system.slice/jupyter-alice.service", "lab7", "unknown"),
        (f"{LXC}/system.slice/slurmstepd.scope/job_1/step_0", "lab7", "unknown"),
        (f"{LXC}/system.slice/docker-{CID}.scope", "lab7", "unknown"),
        (f"{LXC}/lxc.payload.inner/{SESSION}", "lab7", "unknown"),
        (f"{DOCKER}/lxc.payload.inner", CID, "unknown"),
        ("0::/lxc.payload.vision_a-long.name.service", "vision_a-long.name.service", "unknown"),
        (f"4:memory:/lxc.payload/lab7\n1:name=systemd:/lxc.payload/lab7/{SESSION}\n0::/", "lab7", "unknown"),
        (f"5:pids:/{SESSION}\n4:memory:/lxc/lab7/{SESSION}", "lab7", "unknown"),
        (f"0::/lxc/106/ns/{SESSION}", "106", "unknown"),
        (f"4:memory:/user/alice/0/lxc/c1\n1:name=systemd:/{SESSION}/lxc/c1", "c1", "alice"),
        (f"{OWN_TREE}/app.slice/run-r1.scope/lxc.payload.c1/{SESSION}", "c1", "61001"),
        (f"0::/machine.slice/systemd-nspawn@lab\\x2d7.service/payload/{SESSION}", "lab-7", "unknown"),
        (f"4:memory:/machine.slice/systemd-nspawn@lab7.service/{SESSION}", "lab7", "unknown"),
        (f"0::/machine.slice/machine-lab\\x2d7.scope/payload/{SESSION}", "lab-7", "unknown"),
        (f"4:memory:/machine.slice/machine-lab7.scope/{SESSION}", "lab7", "unknown"),
        ("0::/machine.slice/lab7.scope/payload", "lab7", "unknown"),
        (f"0::/system.slice/sandbox@lab7.service/payload/{SESSION}", "lab7", "unknown"),
        (f"0::/machine.slice/machine-lxc\\x2d4711\\x2dlab\\x2d7.scope/libvirt/{SESSION}", "lab-7", "unknown"),
        ("4:memory:/machine.slice/machine-ml.slice/machine-lxc\\x2dlab7.scope", "lab7", "unknown"),
        (f"4:memory:/machine/ml.partition/lxc-4711-lab7.libvirt-lxc/{SESSION}", "lab7", "unknown"),
        ("4:memory:/system/libvirtd.service/libvirt/lxc/lab7", "lab7", "unknown"),
        (f"0::/machine.slice/libpod-{CID}.scope/container", CID, "unknown"),
        (f"0::/system.slice/jupyter-bo.service/libpod-payload-{CID}", CID, "bo"),
        ("0::/lxc.monitor.lab7", None, "alice"),
        ("4:memory:/lxc.monitor/lab7", None, "alice"),
        ("0::/lxc.pivot", None, "alice"),
        ("0::/system.slice/lxc@lab7.service", None, "alice"),
        ("0::/machine.slice/systemd-nspawn@lab7.service/supervisor", None, "alice"),
        ("0::/machine.slice/machine-qemu\\x2d1\\x2dvm1.scope/libvirt/emulator", None, "alice"),
        ("0::/system.slice/machine-learning.scope", None, "alice"),
    ],
)
def test_the_outermost_container_counts_and_nothing_named_inside_it(server, proc, cgroup, container, owner):
    proc.add(50, uid=ALICE, cgroup=f"{cgroup}\n")
    assert found(server, "container", "owner", "guess", "job") == (container, owner, False, None)
    assert (found(server, "access") == ("container",)) == bool(container)


@pytest.mark.parametrize("cgroup", [LXC, DOCKER])
def test_a_login_inside_a_container_is_nobody_on_the_host(server, proc, cgroup):
    proc.add(20, cgroup="0::/lxc.monitor.lab7")
    proc.add(30, ppid=20, name=b"sshd", cgroup=f"{cgroup}/init.scope", loginuid="4294967295")
    for pid in (40, 50):
        proc.add(pid, uid=ALICE, ppid=pid - 10, cgroup=f"{cgroup}/{SESSION}", loginuid=str(ALICE))
    assert found(server, "owner", "access") == ("unknown", "container")
    proc.add(20, uid=BO)
    assert found(server) == ("bo", False)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ('container = "vision-lab-gpu-7"', ("team", False)),
        ('container = "vision-*"', ("team", False)),
        ('container = "vision-lab-g"', ("unknown", False)),
        ('cgroup = "/lxc.payload.vision-lab-gpu-7"', ("team", False)),
        ('cgroup = "/lxc.payload.vision-lab-gpu-7/*"', ("team", False)),
        ('cgroup = "*/ollama.service"', ("team", True)),
        ('user = "alice"', ("team", True)),
    ],
)
def test_a_rule_is_certain_only_of_what_the_host_named(server, proc, rule, expected):
    server.settings.write_text(f'[[owners.rules]]\n{rule}\nowner = "team"\n')
    inside = "user.slice/user-1000.slice/user@1000.service/app.slice/ollama.service"
    proc.add(50, uid=ALICE, cgroup=f"0::/lxc.payload.vision-lab-gpu-7/{inside}")
    assert found(server) == expected


def test_the_text_gives_a_containers_name_whole_and_inert(server, proc):
    server.settings.write_text('[[owners.rules]]\ncontainer = "x*"\nowner = "team"\n')
    proc.add(50, cgroup="0::/machine.slice/machine-vision\\x2dlab\\x2dgpu7\\x1b\\x00.scope")
    assert "container:vision-lab-gpu7\\x1b\\x00 " in server.output()


def mountinfo(*mounts):
    """Each mount is `DEVICE ROOT MOUNT_POINT OPTIONS TYPE SOURCE`."""
    rows = [mount.split() for mount in mounts]
    return "".join(f"9 1 {' '.join(row[:4])},relatime shared:1 - {' '.join(row[4:])} rw\n" for row in rows)


def contain(proc, host, inside, **files):
    proc.add(1, mountinfo=mountinfo("8:1 / / rw ext4 /dev/sda1", *host))
    proc.add(50, cgroup=DOCKER, mountinfo=mountinfo("0:99 / / rw overlay overlay", *inside), **files)


def bind(path, options="rw"):
    return f"8:1 {path} /mnt/{len(path)} {options} ext4 /dev/sda1"


AUTOFS = "0:40 / /home rw autofs auto.home"
MANY_HOMES = [f"0:50 / /home/{name} rw nfs nas:/vol/{name}" for name in [*(f"u{n}" for n in range(40)), "bo"]]
HOMES = {
    "nfs4": (["0:50 / /home rw nfs4 nas:/export"], ["0:50 / /w rw nfs4 nas:/export/bo/proj"], "bo"),
    "nfs4 root": (["0:50 / /home rw nfs4 [fd00::1]:/"], ["0:50 / /w rw nfs4 [fd00::1]://bo"], "bo"),
    "nfs, one superblock": ([AUTOFS, *MANY_HOMES], ["0:50 / /w rw nfs nas:/vol/bo/my\\040data"], "bo"),
    "nfs, no home": (MANY_HOMES[-1:], ["0:50 / /w rw nfs nas:/vol/datasets"], "unknown"),
    "nfs, a longer name": (MANY_HOMES[-1:], ["0:50 / /w rw nfs nas:/vol/bob"], "unknown"),
    "autofs expired": ([AUTOFS], ["0:50 / /w rw nfs4 nas:/export/home/bo/cy"], "bo"),
    "autofs expired, no home": ([AUTOFS], ["0:50 / /w rw nfs4 nas:/datasets/ops"], "unknown"),
    "cifs": (["0:51 / /home rw cifs //nas/staff"], ["0:51 /bo/proj /w rw cifs //nas/staff"], "bo"),
    "cifs, own mount": (["0:51 /bo /home/bo rw cifs //nas/s/bo"], ["0:51 /bo/x /w rw cifs //nas/s/bo"], "bo"),
    "lustre": (["9:7 / /home rw lustre a@tcp:b@tcp:/fs/h"], ["9:7 /bo /w rw lustre a@tcp:b@tcp:/fs/h"], "bo"),
    "ceph": (["0:52 / /home rw ceph a:6789,b:6789:/h"], ["0:52 /bo /w rw ceph a:6789,b:6789:/h"], "bo"),
    "ceph, new syntax": (["0:52 / /home rw ceph u@id.fs=/h"], ["0:52 /bo /w rw ceph u@id.fs=/h"], "bo"),
    "zfs": (["0:53 / /home rw zfs t/h", "0:54 / /home/bo rw zfs t/h/bo"], ["0:54 / /w rw zfs t/h/bo"], "bo"),
    "btrfs": (["0:30 /@home /home rw btrfs /dev/sdb"], ["0:30 /@home/bo/x /w rw btrfs /dev/sdb"], "bo"),
    "btrfs, no home": (["0:30 /@home /home rw btrfs /dev/sdb"], ["0:30 /@c/home/bo /w rw btrfs /dev/sdb"], "unknown"),
    "the container's own disk": ([], ["0:99 /home/bo /w rw overlay overlay"], "unknown"),
    "below a domain": ([], [bind("/home/corp.example/dana/proj")], "dana"),
    "a qualified name": ([], [bind("/home/corp.example/fay")], "fay@corp.example"),
    "outside /home": ([], [bind("/data/people/a/ana-maria/x")], "ana-maria"),
    "in another home": ([], [bind("/home/ops/class/student/x")], "student"),
    "a folder named like a user": ([], [bind("/home/ops/bo")], "ops"),
    "named like a user, in no home": ([], [bind("/data/bo")], "unknown"),
    "no user": ([], [bind("/home/shared/x"), bind("/home/corp.example")], "unknown"),
    "a system account": ([], [bind("/home/gateway"), bind("/bin"), bind("/root")], "unknown"),
    "a home and no user": ([], [bind("/home/shared"), bind("/home/cy")], "cy"),
    "one home twice": ([], [bind("/home/bo/a"), bind("/home/bo/bc")], "bo"),
    "two homes": ([], [bind("/home/bo"), bind("/home/ops")], "unknown"),
    "one of two is read-only": ([], [bind("/home/bo"), bind("/home/ops/datasets", "ro")], "bo"),
    "only read-only": ([], [bind("/home/ops/datasets", "ro")], "unknown"),
    "all of /home": ([AUTOFS, MANY_HOMES[-1]], [AUTOFS, MANY_HOMES[-1]], "unknown"),
    "the engine's files": ([], ["8:1 /home/ops/docker/containers/1/hosts /etc/hosts rw ext4 /dev/sda1"], "unknown"),
}


@pytest.mark.parametrize(("host", "inside", "owner"), HOMES.values(), ids=HOMES)
def test_a_mounted_home(server, proc, host, inside, owner):
    contain(proc, host, inside)
    assert found(server) == (owner, owner != "unknown")


def test_a_folder_named_after_an_account_counts_below_owners_homes(server, proc):
    server.settings.write_text('[owners]\nhomes = ["/scratch/"]\n')
    contain(proc, [], [bind("/scratch/bo/run1"), bind("/scratch/tmp")])
    assert found(server) == ("bo", True)


@needs_root
def test_a_home_behind_a_link_and_under_another_name_is_found_by_its_owner(server, proc):
    home = server.folder / "u4711"
    home.mkdir()
    os.chown(home, 71_020, 71_020)
    (server.folder / "link").symlink_to(home)
    (server.folder / "passwd").write_text(f"gus:x:71020:71020::{server.folder}/link:/bin/sh\n")
    contain(proc, [], [bind(f"{home}/proj")])
    assert found(server) == ("gus", True)


def test_a_mount_rule_sees_network_and_read_only_folders(server, proc):
    server.settings.write_text('[[owners.rules]]\nmount = "/data/vision/*"\nowner = "vision"\n')
    contain(proc, ["0:50 / /data rw nfs4 nas:/d"], ["0:50 / /w ro nfs4 nas:/d/vision/coco"])
    assert found(server) == ("vision", True)


@pytest.mark.parametrize(
    ("hub_user", "mount", "owner"),
    [
        ("dana", bind("/home/ops/datasets", "ro"), "dana"),
        ("dana", bind("/home/ops/datasets"), "dana"),
        ("eve", bind("/home/ops/datasets", "ro"), "eve"),
        ("bo.b@uni.example", bind("/home/bo"), "bo"),
    ],
)
def test_the_hubs_user_against_a_mounted_home(server, proc, hub_user, mount, owner):
    contain(proc, [], [mount], environ=f"JUPYTERHUB_USER={hub_user}\0")
    assert found(server) == (owner, True)


def test_a_hung_directory_is_asked_once_delays_one_snapshot_and_is_repaired(server, proc):
    contain(proc, [], [bind("/home/bo")])
    for pid in range(51, 59):
        proc.add(pid, cgroup=f"0::/system.slice/jupyter-user{pid}.service")
    server.play("gpu", *(f"process pid={pid} mem=1G" for pid in range(50, 59)))
    (server.folder / "slow").touch()
    out = server.python(f"""
import gpuwho, pathlib, time
from gpuwho.procs import table
table._REFRESH_S = table._ATTRIBUTION_LIFE_S = 0
folder = pathlib.Path({str(server.folder)!r})
owner = lambda: next(p.owner for p in gpuwho.snapshot().gpus[0].procs if p.pid == 50)
began = time.monotonic()
print(owner(), time.monotonic() - began < 8)
while len(folder.joinpath("lookups").read_text()) < 17: pass
print({{owner() for _ in range(3)}}, len(folder.joinpath("lookups").read_text()))
folder.joinpath("slow").unlink()
while owner() != "bo": pass
""")
    assert out == "unknown True\n{'unknown'} 17\n"


def test_nothing_a_user_can_set_overrides_an_ordinary_uid(server, proc):
    with server.settings.open("a") as settings:
        settings.write('[[owners.rules]]\ncommand = "*"\nowner = "x"\n[[owners.rules]]\ncgroup = "*"\nowner = "y"\n')
    environ = "JUPYTERHUB_USER=bo\0SLURM_JOB_ID=9\0"
    proc.add(40, uid=UID, name=b"slurmstepd", argv=[b"slurmstepd: [9.0]"])
    proc.add(50, uid=UID, ppid=40, cgroup=f"{OWN_TREE}/x.scope", environ=environ, loginuid=str(OTHER_UID))
    assert found(server, "owner", "access", "job") == ("61001", "shell", None)


@pytest.mark.parametrize(
    ("uid", "cgroup", "expected"),
    [
        (100_999, "0::/", ("alice", False)),
        (300_008, "0::/", ("61002", False)),
        (300_009, "0::/", ("300009", False)),
        (100_999, DOCKER, ("alice", True)),
        (100_999, f"{OWN_TREE}/libpod-{CID}.scope", ("alice", False)),
        (200_000, DOCKER, ("unknown", False)),
        (1_001_000, LXC, ("unknown", False)),
        (1_001_000, "0::/", ("cy", False)),
        (100_999, f"0::/{SESSION}/lxc.payload.c1", ("alice", False)),
        (100_999, f"3:memory:/slurm/uid_{BO}/job_5/step_0/{CID}", ("bo", False)),
    ],
)
def test_subordinate_uids(server, proc, uid, cgroup, expected):
    proc.add(50, uid=uid, cgroup=cgroup)
    assert found(server) == expected


def test_root_under_sudo_is_the_one_who_logged_in(server, proc):
    proc.add(50, cgroup="0::/user.slice/user-61001.slice/session-7.scope", loginuid=str(UID))
    assert found(server, "owner", "user") == ("61001", "root")
    proc.add(50, loginuid="4294967295")
    assert found(server, "owner") == ("root",)


def test_a_worker_with_no_telling_cgroup_is_placed_by_its_ancestors(server, proc):
    proc.add(30, name=b"slurmstepd", argv=[b"slurmstepd: [4242.batch]"])
    proc.add(40, uid=UID, ppid=30)
    proc.add(50, uid=UID, ppid=40, argv=[b"ray::IDLE"], environ="", cgroup="0::/system.slice/slurmd.service")
    assert found(server, "access", "job") == ("slurm", "4242")
    proc.add(30, name=b"jupyterhub")
    proc.add(50, uid=UID, ppid=40, cgroup="0::/user.slice/user-61002.slice/session-1.scope")
    assert found(server, "access", "owner") == ("jupyter", "61001")


def test_the_evidence_for_a_container_from_weakest_to_strongest(server, proc):
    proc.add(1, mountinfo="20 1 8:1 / / rw - ext4 a rw\n21 20 8:2 / /home rw - ext4 b rw\n")
    proc.add(30)
    proc.add(40, ppid=30, cgroup=DOCKER, environ="TOKEN=hunter2\0JUPYTERHUB_USER=eve\x1b\0")
    proc.add(50, ppid=40, cgroup=DOCKER, environ="")
    assert found(server) == ("eve\x1b", True)
    assert "eve\\x1b?" in server.output()
    assert f"container:{CID[:12]}" in server.output()
    assert "hunter2" not in server.output("--json")

    two_homes = "7 1 8:2 /bo/my\\040data /data rw - ext4 b rw\n8 1 8:2 /cy /c rw - ext4 b rw\n"
    proc.add(50, ppid=40, mountinfo=two_homes)
    assert found(server) == ("eve\x1b", True)
    proc.add(50, ppid=40, mountinfo=two_homes.splitlines()[0])
    assert found(server) == ("bo", True)
    proc.add(50, ppid=40, loginuid=str(OTHER_UID))
    assert found(server) == ("61002", True)

    with server.settings.open("a") as settings:
        settings.write('[[owners.rules]]\nmount = "/home/*/my data"\ncommand = "python *"\nowner = "nlp"\n')
    assert found(server) == ("nlp", True)
    proc.add(30, uid=UID)
    assert found(server) == ("61001", False)
    with server.settings.open("a") as settings:
        settings.write(f'[[owners.rules]]\ncontainer = "{CID[:12]}"\nowner = "vision"\n')
    assert found(server, "owner", "guess", "evidence") == ("vision", False, "rule 2 of the settings")


def test_the_log_names_the_same_owner_as_the_snapshot(server, proc):
    proc.add(50, cgroup=DOCKER, environ="JUPYTERHUB_USER=eve\0")
    server.output("collect")
    keys = "owner", "guess", "evidence", "access", "container", "uid", "user"
    assert tuple(server.events()[0][key] for key in keys) == found(server, *keys)
    assert list(server.rows()) == ["eve"]


def test_a_real_process_belongs_to_someone_real(server):
    server.variables["GPUWHO_PROC_ROOT"] = ""
    server.play("gpu", holds(server.job()))
    access, owner = found(server, "access", "owner")
    assert access == "container" or pwd.getpwnam(owner)


@pytest.mark.parametrize(
    ("rule", "named"),
    [
        ('owner = "x"', "at least one of"),
        ('owner = "x"\ncomand = "y"', "command?"),
        ('owner = 1\nuser = "y"', "string"),
    ],
)
def test_a_bad_rule_is_named(server, rule, named):
    server.settings.write_text(f"[[owners.rules]]\n{rule}\n")
    assert "owners.rules: item 1: " in server.error()
    assert named in server.error()
