import os
import pwd

import pytest

from tests.support.server import holds

CID = "3f2a9c" * 10 + "beef"
DOCKER = f"0::/system.slice/docker-{CID}.scope"
OWN_TREE = "0::/user.slice/user-61001.slice/user@61001.service"
UID, OTHER_UID = 61_001, 61_002  # no accounts, so their names are their digits


@pytest.fixture(autouse=True)
def subordinate_uids(server, proc):
    (server.folder / "subuid").write_text(
        "# note\r\nalice:100000:65536\r\ndockremap:200000:65536\r\n61002:300000:9\r\nbad\r\n"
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
        ("0::/system.slice/jupyter-alice-singleuser.service", "jupyter", None, "alice"),
        ("0::/system.slice/jupyter-alice.service", "jupyter", None, "alice"),
        ("0::/system.slice/jupyter-ana\\x2dmaria.service", "jupyter", None, "ana-maria"),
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
