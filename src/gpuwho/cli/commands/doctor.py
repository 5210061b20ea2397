"""Check the driver, collector, directories and settings.

It changes nothing, and says how to mend what it finds.
"""

from gpuwho.cli.options import GlobalOptions, json_flag
from gpuwho.cli.render.columns import Cell, cells, lay_out
from gpuwho.cli.terminal import BOLD, GREEN, RED, YELLOW, Style, write
from gpuwho.doctor import FAILURE, OK, WARNING, examine
from gpuwho.jsonline import encode

_COLORS = {OK: GREEN, WARNING: YELLOW, FAILURE: RED}


class Options(GlobalOptions):
    json: bool = json_flag()


def main(options: Options) -> int:
    findings = examine(options.state_dir, options.ignore_file, options.log_max_size)
    if options.json:
        write(encode({"findings": [finding._asdict() for finding in findings]}) + "\n")
    else:
        rows: list[list[Cell]] = []
        for check, level, found, advice in findings:
            rows.append([(level, _COLORS[level]), (check, BOLD), (found, None)])
            rows += [cells("", "", f"-> {advice}")] * bool(advice)
        write("\n".join(lay_out(rows, "<<<", Style(options.no_color).wrapping())) + "\n")
    return int(any(finding.level == FAILURE for finding in findings))
