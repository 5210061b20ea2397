#!/usr/bin/env bash
# matrix.sh PYTHON...: on each, the tests, and then every way of installing, with and without the extras.
# TEST_ARGS goes to pytest.
set -euo pipefail
checkout=$PWD work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for python in "$@"; do
    echo "=== $("$python" -V)"
    # The git URL gives what is committed, so the rest is built from that too.
    rm -rf "${work:?}"/* && git clone -q "$checkout" "$work/source"
    make -s -C "$work/source" test PYTHON="$python" ARGS="-q ${TEST_ARGS-}"
    "$work/source/.venv/bin/pip" -q install build
    "$work/source/.venv/bin/python" -m build -o "$work/dist" "$work/source" >"$work/build.log"
    rm -rf "$work/source"

    for origin in "file://$(echo "$work"/dist/*.whl)" "file://$(echo "$work"/dist/*.tar.gz)" "git+file://localhost$checkout"; do
        "$python" -m venv --clear "$work/venv"
        gpuwho=$work/venv/bin/gpuwho
        cd "$work"
        venv/bin/pip -q install "gpuwho @ $origin"
        "$gpuwho" demo --json 2>/dev/null | grep '"state":"busy"' >/dev/null
        "$gpuwho" demo job show 2>/dev/null | grep 'peak memory' >/dev/null
        test -s venv/share/man/man1/gpuwho.1 -a -x venv/share/gpuwho/slurm/prolog
        if "$gpuwho" demo metrics 2>refusal; then exit 1; fi
        grep -q 'extra' refusal
        venv/bin/pip -q install "gpuwho[web,db] @ $origin"
        "$gpuwho" demo board -o board.html 2>/dev/null
        grep -q 'Chart.js' board.html
        ("$gpuwho" push --state-dir . --db mysql://nobody@127.0.0.1:1/none 2>&1 || true) | grep refused >/dev/null
        cd "$checkout"
        echo "ok: ${origin##*/}"
    done
done
