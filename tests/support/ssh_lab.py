"""Simulated servers behind one real sshd on loopback. The client's config says which of them a name stands for."""

import contextlib
import os
import shlex
import socket
import subprocess

from tests.support.conditions import eventually
from tests.support.programs import free_port, program
from tests.support.server import Server


class SshLab:
    def __init__(self, client):
        self.client, self.folder, self.hosts, self.port = client, client.folder / "ssh", {}, free_port()
        self.folder.mkdir()
        for name in ("host_key", "key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name], check=True)
        (self.folder / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {self.folder}/host_key
            AuthorizedKeysFile {self.folder}/key.pub
            PidFile none
            StrictModes no
            PermitRootLogin yes
            MaxStartups 100
            AcceptEnv LAB_LOGIN
            ForceCommand . "$LAB_LOGIN"
        """)
        if not os.geteuid():
            os.makedirs("/run/sshd", exist_ok=True)  # which sshd demands of root, and only its unit makes
        client.spawn(program("sshd"), "-D", "-f", self.folder / "sshd_config", "-E", self.folder / "sshd.log")
        eventually(self._listens)
        # ssh finds ~/.ssh through the user database, not through $HOME.
        (self.folder / "ssh").write_text(f'#!/bin/sh\nexec {program("ssh")} -F {self.folder}/config "$@"\n')
        (self.folder / "ssh").chmod(0o755)
        (self.folder / "config").write_text(f"""
            Include {self.folder}/*.host
            Host *
            HostName 127.0.0.1
            Port {self.port}
            IdentityFile {self.folder}/key
            IdentityAgent none
            UserKnownHostsFile /dev/null
            StrictHostKeyChecking no
            KexAlgorithms curve25519-sha256
            LogLevel ERROR
        """)
        client.variables["PATH"] = f"{self.folder}:{os.environ['PATH']}"

    def _listens(self):
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def add(self, name, *scenario, login='eval "$SSH_ORIGINAL_COMMAND"', config=""):
        (self.folder / name).mkdir()
        self.hosts[name] = host = Server(self.folder / name)
        host.play(*scenario or ["gpu"])
        variables = host.variables | {"PATH": f"{os.path.dirname(self.client.command)}:/usr/bin:/bin"}
        exports = "".join(f"export {key}={shlex.quote(value)}\n" for key, value in variables.items())
        (host.folder / "login").write_text(f"{exports}echo $$ >>{host.folder}/logins\n{login}\n")
        (self.folder / f"{name}.host").write_text(f"Host {name}\nSetEnv LAB_LOGIN={host.folder}/login\n{config}\n")
        return host

    def add_sayer(self, name, content):
        """A host that sends these bytes, whatever it is asked."""
        host = self.add(name, login=f"cat {self.folder}/{name}/says")
        (host.folder / "says").write_bytes(content)

    def logins(self, name):
        """The pid of each login's shell."""
        path = self.hosts[name].folder / "logins"
        return list(map(int, path.read_text().split())) if path.exists() else []

    def close(self):
        for host in self.hosts.values():
            host.close()
