"""A pseudo-terminal with an emulated screen behind it."""

import fcntl
import os
import select
import struct
import termios

import pyte

from tests.support.conditions import eventually


def _take_the_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Screen:
    def __init__(self, columns=80, lines=24):
        self.master, self.slave = os.openpty()
        self.emulated = pyte.Screen(columns, lines)
        self._stream = pyte.ByteStream(self.emulated)
        self.raw = b""
        self.resize(columns, lines)

    def attach(self):
        """Popen keywords that make this the child's controlling terminal."""
        return {
            "stdin": self.slave,
            "stdout": self.slave,
            "stderr": self.slave,
            "start_new_session": True,
            "preexec_fn": _take_the_terminal,
        }

    def resize(self, columns, lines):
        self.emulated.resize(lines, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def type(self, text):
        os.write(self.master, text.encode())

    def text(self):
        while select.select([self.master], [], [], 0)[0]:
            data = os.read(self.master, 65536)
            self.raw += data
            self._stream.feed(data)
        return "\n".join(line.rstrip() for line in self.emulated.display).rstrip()

    def await_text(self, wanted):
        eventually(lambda: wanted in self.text())
        return self.text()

    def close(self):
        os.close(self.master)
        os.close(self.slave)
