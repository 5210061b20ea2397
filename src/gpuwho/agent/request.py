"""A request as the launcher writes it, in ext/agent/client.c: one message, of fields parted by NUL."""

from gpuwho.errors import GpuwhoError

REQUEST_LIMIT = 8192
_ARGUMENT_LIMIT = 64
# The first byte of a reply. The rest is the output, or the reason.
OUTPUT, DECLINED = b"O", b"D"


class Declined(GpuwhoError):
    """The caller is to go alone."""


class Request:
    """Only `uid` is the kernel's word. A caller that lies about the rest gets another's output, and no more rights."""

    def __init__(self, message: bytes, uid: int) -> None:
        fields = message.split(b"\0")
        try:
            self.process, self.files, first_mount, capabilities, columns, *texts = fields
            term, no_color, self.time_zone, *self.arguments = [text.decode() for text in texts]
            self.first_mount, self.capabilities, width = int(first_mount), int(capabilities), int(columns)
        except ValueError:
            raise Declined("the request makes no sense") from None
        if len(message) > REQUEST_LIMIT or len(self.arguments) > _ARGUMENT_LIMIT or not -1 <= width < 1 << 16:
            raise Declined("the request is too large")
        self.uid, self.variables = uid, {"TERM": term, "NO_COLOR": no_color}
        self.columns = None if width < 0 else width
        """None: the caller's stdout is no terminal."""
