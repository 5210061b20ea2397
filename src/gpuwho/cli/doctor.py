"""`gpuwho doctor`."""

from gpuwho import places
from gpuwho.cli.columns import Cell, lay_out
from gpuwho.cli.options import Options
from gpuwho.cli.terminal import BOLD, GREEN, RED, YELLOW, Style, write
from gpuwho.doctor import FAILURE, OK, WARNING, examine
from gpuwho.jsonline import encode

_COLORS = {OK: GREEN, WARNING: YELLOW, FAILURE: RED}


def main(options: Options) -> int:
    findings = examine(options.state_dir or places.state_dir(), options.ignore_file, options.log_max_size)
    if options.json:
        write(encode({"findings": [finding._asdict() for finding in findings]}) + "\n")
    else:
        rows: list[list[Cell]] = []
        for check, level, found, advice in findings:
            rows.append([(level, _COLORS[level]), (check, BOLD), (found, None)])
            rows += [[("", None), ("", None), (f"-> {advice}", None)]] * bool(advice)
        write("\n".join(lay_out(rows, "<<<", Style(options.no_color).wrapping())) + "\n")
    return int(any(finding.level == FAILURE for finding in findings))
