"""Tell the administrator of faults, and owners of idle holds.

The faults are a failing card, a dead collector and a full disk.
Each finding is sent once, through Apprise, and tried again at the next run if that fails. Nothing is ever killed.
"""

import os

from gpuwho.alerts import recipients, sent_file
from gpuwho.alerts.delivery import Message, deliver, due_messages, send
from gpuwho.alerts.findings import Finding, Survey
from gpuwho.cli.options import GlobalOptions, flag, switch
from gpuwho.cli.terminal import warn, write
from gpuwho.errors import InputError
from gpuwho.text import inert


class Options(GlobalOptions):
    dry_run: bool = switch("-n --dry-run", "show what is due, and send and record nothing", group="optional")
    test: bool = switch("--test", "send a test message to the administrator, and nothing else", group="optional")
    urls: str | None = flag("--urls", "the file of Apprise URLs (default: /etc/gpuwho/alert-urls)", type="file")
    sent_file: str | None = flag(
        "--sent-file", "the record of what was sent (default: ~/.local/state/gpuwho/alerts-sent.json)", type="file"
    )


def _recipients(options: Options) -> list[recipients.Recipient]:
    path = options.urls or recipients.default_path()
    if options.dry_run and not options.urls and not os.access(path, os.R_OK):
        warn(f"{path} is missing or closed to you, so this supposes that everyone has a URL")
        return recipients.stand_ins()
    return recipients.read_recipients(path)


def _show(verb: str, message: Message) -> None:
    write("".join(inert(f"{verb} {message.recipient.name}: {each.text}") + "\n" for each in message.findings))


def _report(message: Message, failure: str | None) -> bool:
    """Whether it failed."""
    if failure:
        warn(f"cannot tell {message.recipient.name} (line {message.recipient.line} of the URLs): {failure}")
    else:
        _show("told", message)
    return bool(failure)


def main(options: Options) -> int:
    if options.simulated and not options.dry_run:
        raise InputError("the demo sends nothing: add --dry-run")
    # A mistake in the settings must not silence the alarms. The collector complains of it, which is a finding.
    everyone, snapshotter = _recipients(options), options.lenient_snapshotter()
    title = inert(f"gpuwho on {snapshotter.settings.server_name or os.uname().nodename}")
    if options.test:
        messages = [Message(each, [Finding("test", "This is a test.")]) for each in recipients.choose(everyone, None)]
        return max(_report(message, send(message, title)) for message in messages)
    record = sent_file.SentFile(options.sent_file or sent_file.default_path(), warn)
    with record.opened(for_writing=not options.dry_run) as sent:
        survey = Survey(snapshotter, options.state_dir, sent.cards)
        if not options.dry_run:
            failures = [_report(*outcome) for outcome in deliver(survey, sent, everyone, title, record.save)]
            return int(any(failures) or record.has_failed)
        for message in (messages := due_messages(survey, sent, everyone)):
            _show("would tell", message)
        write("nothing is due\n" * (not messages))
    return 0
