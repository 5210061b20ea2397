#!/usr/bin/env bash
# Runs inside the guest at each boot. The driver is the simulated one.
# `set -e` passes over a failure inside an && list, hence each `|| false`.
# shellcheck disable=SC2015,SC2016
set -eE
cd /opt/check
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -n 40 --no-pager -u "gpuwho*"; systemctl poweroff' ERR
UNITS='gpuwho.service gpuwho-collect.timer gpuwho-accounting.service gpuwho-agent.socket'
# shellcheck source=tests/guest/steps.sh
. ./steps.sh

starts() { cat /var/lib/gpuwho/events-*.jsonl | grep -c '"ev":"start"'; }
all_run() { for unit in $UNITS; do systemctl -q is-enabled "$unit" && systemctl -q is-active "$unit" || return; done; }
collector() { systemctl show -P MainPID gpuwho.service; }
drained() { as bo gpuwho --json | python3 -c 'import json, sys; print(json.load(sys.stdin)["gpus"][0]["drained"])'; }
agent() { systemctl show -P MainPID gpuwho-agent.service; }
# Going alone, a command loads the driver.
by_agent() { as "$1" env LD_DEBUG=files gpuwho "${@:2}" 2>loaded && ! grep -q libnvidia-ml loaded; }
# A job that shows on the card until it is killed.
JOB='echo "process pid=$$ mem=4G util=50 tied=1" >>/opt/check/scenario; exec sleep 3600'
# A job that notes its pid, and takes 512 MB once it is told to.
GROWER='echo $$ >job.pid; until [ -e grow ]; do sleep 1; done; exec python3 -c "x = bytes(range(256)) * 2_000_000; import signal; signal.pause()"'
manager_has_stopped() { [ "$(systemctl show -P ActiveState "user@$(id -u "$1").service")" = inactive ]; }
# A real login of $1 that leaves the job behind, and logs out once it runs.
log_in_and_out() {
    runuser -l "$1" -w GPUWHO_SIM_SCENARIO -c "test -S \$XDG_RUNTIME_DIR/bus && grep session- /proc/self/cgroup || exit
        nohup gpuwho run --mem-max 150M -- sh -c '$GROWER' >job.log 2>&1 &
        until [ -s job.pid ] || ! kill -0 \$!; do sleep 1; done"
}
outlives_the_login() {
    # A session that still has processes keeps its manager. So cy, who logs out later and leaves none, is the clock.
    runuser -l cy -c 'test -S $XDG_RUNTIME_DIR/bus'
    soon 'manager_has_stopped cy'
    kill -0 "$(cat "/home/$1/job.pid")"
    has "$2" <"/proc/$(cat "/home/$1/job.pid")/cgroup"
    touch "/home/$1/grow"
    soon "grep -q 'stopping job' /home/$1/job.log"
    has "host memory.* $3 the limit of 150" <"/home/$1/job.log"
    soon "[ ! -e /proc/$(cat "/home/$1/job.pid") ]"
}

# With logind killing what a login leaves. The first task waits for a file, and the second for the first one's card.
submit_and_log_out() {
    runuser -l "$1" -w GPUWHO_SIM_SCENARIO -c "rm -f started; nohup sleep 3601 >/dev/null 2>&1 &
        gpuwho submit --name $2 --array 1-2 -- sh -c 'touch started; until [ -e go ]; do sleep 1; done' >/dev/null 2>submit.log
        until [ -e started ]; do sleep 1; done"
    soon "! pgrep -u $1 -f 'sleep 360[1]'"
}
results() { as "$1" gpuwho status --done --me --json | python3 -c 'import json, sys; print(*sorted(j["result"] for j in json.load(sys.stdin)["jobs"] if j["name"] == sys.argv[1]))' "$2"; }

# Starts a job on the simulated libcuda behind the given words, and notes its pid.
start_cuda_job() {
    rm -f orders said && mkfifo -m 666 orders
    behind "$@" sh -c 'exec python3 sim_job.py 100 0<>orders' >said 2>&1
    soon 'grep -q "^[0-9]" said'
    pid=$(grep -o '^[0-9]*' said)
}
computes_and_ends() {
    echo 'print(42 + cuda.cuLaunchKernel(0), flush=True), os._exit(0)' >orders
    soon "grep -qx 42 said && [ ! -e /proc/$pid ]"
}

first_boot() {
    useradd -m ana && useradd -m bo && useradd -m cy
    printf 'gpu accounting=1 metered=1\n' >scenario && chmod 666 scenario

    step 'install with no driver'
    dpkg -i new.deb >install.log 2>&1
    has 'gpuwho: warning: nothing can be recorded yet' <install.log
    gpuwho report --day | has 'no GPU use recorded'
    dpkg --purge gpuwho

    step 'install with a driver, and report at once'
    dpkg-deb -x new.deb unpacked && cp "$(find unpacked -name libnvidia-ml.so.1)" /usr/lib/ && ldconfig
    behind as ana sh -c "$JOB"
    soon 'grep -q process scenario'
    dpkg -i new.deb
    as bo gpuwho report --day | has '^ana '
    all_run
    [ "$(systemctl is-enabled gpuwho-serve.service gpuwho-push.timer | sort -u)" = disabled ]
    as bo gpuwho doctor
    pkill -u ana

    step 'two users take turns'
    behind as ana gpuwho run --job first -- sh -c "$JOB"
    soon 'gpuwho --json | grep -q "sleep 3600"'
    behind as bo gpuwho run -- sh -c "$JOB"
    soon 'gpuwho status | grep -q "every lane is held"'
    soon '[ "$(starts)" = 2 ]'

    step 'a restart, a stop and a kill keep the lease and the history'
    systemctl restart gpuwho.service && systemctl stop gpuwho.service
    systemctl start gpuwho-collect.service gpuwho.service
    killed=$(collector) && kill -9 "$killed"
    soon '[ "$(collector)" != "$killed" ] && systemctl -q is-active gpuwho.service'
    gpuwho status | has 'every lane is held'
    pkill -u ana -x sleep
    soon '[ "$(starts)" = 3 ]'
    gpuwho report --day | has '^bo '
    as ana gpuwho job show first | has 'peak memory +4096 MiB'

    step 'the agent is started by a caller, is not root, answers everyone, and goes when idle'
    systemctl stop gpuwho-agent.socket && systemctl start gpuwho-agent.socket
    [ "$(agent)" = 0 ]
    soon 'by_agent ana >answer' && has '^  bo .*sleep 3600' <answer || false
    soon 'by_agent bo status >answer' && has '^Running' <answer || false
    soon 'by_agent root --json'
    [ "$(ps -o uid= -p "$(agent)")" -gt 60000 ]
    as ana gpuwho doctor | has 'agent +it answers'
    soon '[ "$(agent)" = 0 ]'
    [ "$(systemctl show -P Result gpuwho-agent.service)" = success ]

    step 'under hidepid the agent tells nobody anything, and stopping its socket stops it'
    soon 'by_agent ana'
    mount -o remount,hidepid=2 /proc
    as ana gpuwho doctor | has 'declines: /proc has hidepid'
    as ana gpuwho | has '^  unknown '
    mount -o remount,hidepid=0 /proc
    systemctl stop gpuwho-agent.socket
    as ana gpuwho | has '^  bo '
    [ "$(agent)" = 0 ]
    systemctl start gpuwho-agent.socket

    step 'the prompt'
    as ana bash -c 'eval "$(gpuwho prompt --init bash)"; gpuwho_prompt_update; echo "$GPUWHO_PROMPT"' | has '^0/1 free'

    step 'the watchdog ends a collector that hangs'
    hung=$(collector) && kill -STOP "$hung"
    soon '[ "$(collector)" != "$hung" ]'
    soon 'systemctl -q is-active gpuwho.service'

    step 'the optional units, not as root'
    systemctl start gpuwho-serve.service
    soon 'python3 -c "import urllib.request as r; r.urlopen(\"http://127.0.0.1:9477/\")"'
    python3 -c 'import urllib.request as r; print(r.urlopen("http://127.0.0.1:9477/metrics").read().decode())' | grep -E '^gpuwho_(user_g|queue_u)' | has 'running",user="bo"'
    [ "$(ps -o uid= -p "$(systemctl show -P MainPID gpuwho-serve.service)")" -gt 0 ]
    echo 'database.url = "mysql://g@127.0.0.1:1/x"' >>/etc/gpuwho/gpuwho.toml
    systemctl start gpuwho-push.service || true
    soon 'journalctl -u gpuwho-push | grep -q "Connection refused"'

    step 'alert reads URLs that only root can, and tells once'
    [ "$(systemctl show -P UnitFileState gpuwho-alert.timer)" = disabled ]
    inbox='import http.server as h; h.BaseHTTPRequestHandler.do_POST = lambda r: (print(r.path, r.rfile.read(int(r.headers["Content-Length"])), flush=True), r.send_response(200), r.end_headers())
s = h.HTTPServer(("127.0.0.1", 8099), h.BaseHTTPRequestHandler); print("ready", flush=True); s.serve_forever()'
    behind python3 -c "$inbox" >inbox 2>/dev/null
    soon 'grep -q ready inbox'
    (umask 077 && echo 'admin json://127.0.0.1:8099/admin' >/etc/gpuwho/alert-urls)
    echo 'alert.min_free = "1T"' >>/etc/gpuwho/gpuwho.toml
    systemctl start gpuwho-alert.service
    systemctl start gpuwho-alert.service
    grep -c '^/admin .*disk for history is nearly full' inbox | has '^1$'
    [ "$(stat -c %u /var/lib/gpuwho-alert/sent.json)" -gt 0 ]

    step 'reboot, with a sweep running and waiting, on a drained card'
    runuser -l cy -w GPUWHO_SIM_SCENARIO -c "gpuwho submit --name night --array 1-3 -- sh -c 'echo {i} >>ran; sync; [ {i} != 1 ] || { $JOB; }'"
    pkill -u bo -x sleep
    soon '[ "$(starts)" = 4 ]'
    gpuwho drain 0 --reason x
    touch rebooted && systemctl reboot
}

second_boot() {
    printf 'gpu accounting=1\n' >scenario
    soon 'systemctl -q is-active gpuwho.service' && all_run
    [ "$(starts) $(cat /var/lib/gpuwho/events-*.jsonl | grep -c '"ev":"end"')" = '4 4' ]
    gpuwho report --day | has 'went unobserved'
    as ana gpuwho job list | has '^first '

    step 'a drain survives the reboot, until undrain'
    drained | has '\bx\b'
    ! as bo gpuwho run --timeout 2 -- true || false
    gpuwho undrain 0
    drained | has '^None$'
    as bo gpuwho run --timeout 60 -- true

    step 'what ran at the reboot is lost, and what waited is started by one command'
    results cy night | has '^lost$'
    gpuwho status | has 'gpuwho rerun --waiting'
    runuser -l cy -w GPUWHO_SIM_SCENARIO -c 'gpuwho rerun --waiting && ! gpuwho wait --job night'
    results cy night | has '^exited exited lost$'
    xargs </home/cy/ran | has '^1 2 3$'

    step '--mem-max is a scope, for root and for a user'
    hog='grep -o "gpuwho-.*scope" /proc/self/cgroup; exec python3 -c "x = bytes(range(256)) * 2_000_000"'
    loginctl enable-linger ana && soon 'test -S /run/user/1000/bus'
    for who in '' 'as ana env XDG_RUNTIME_DIR=/run/user/1000'; do
        # As from a login: a service's own cgroup is never left.
        $who systemd-run -q --scope ${who:+--user} -u "login-$RANDOM" sh -c 'gpuwho run --mem-max 150M -- sh -c "$0"; echo "exit $?"' "$hog" >hog.log 2>&1
        has 'gpuwho-.*scope' <hog.log && grep -q 'reached the limit' hog.log && grep -q 'exit 124' hog.log || false
    done

    step 'a job with --mem-max outlives the login: sampled, or in a scope if its user lingers'
    log_in_and_out bo
    outlives_the_login bo 'session-.*scope' passed
    log_in_and_out ana
    outlives_the_login ana 'gpuwho-.*scope' reached

    step 'where a log-out kills, submit says so and names the cure, which works'
    echo KillUserProcesses=yes >>/etc/systemd/logind.conf && systemctl restart systemd-logind
    submit_and_log_out cy doomed
    has 'systemd will kill job .* unless you run .loginctl enable-linger' </home/cy/submit.log
    soon 'manager_has_stopped cy'
    soon 'results cy doomed | grep -x lost'
    as cy gpuwho cancel --all
    loginctl enable-linger cy && soon 'test -S /run/user/1002/bus'
    submit_and_log_out cy saved
    [ ! -s /home/cy/submit.log ]
    touch /home/cy/go && as cy gpuwho wait --job saved --timeout 120

    step 'remove keeps history and settings; purge takes them'
    systemctl start gpuwho-serve.service
    soon 'by_agent ana'
    dpkg -r gpuwho
    [ "$(starts)" = 4 ] && [ -e /etc/gpuwho/ignore.conf ] && [ ! -e /usr/lib/gpuwho ] && ! pgrep -f 'gpuwho.* (collect|serve|agent)' || false
    dpkg --purge gpuwho
    [ -z "$(find /etc /var/lib /run/gpuwho /usr/lib /usr/share /usr/bin -name '*gpuwho*' -not -name 'stamp-*' 2>/dev/null | tee /dev/stderr)" ]

    step 'upgrade from 0.1.2, with edited rules and an open job'
    dpkg -i old.deb
    echo Xorg >>/etc/gpuwho/ignore.conf
    behind as ana sh -c "$JOB"
    soon 'grep -q process scenario'
    now=$(date +%s) pid=$(pgrep -u ana -x sleep)
    job="\"gpu\":0,\"pid\":$pid,\"pst\":$now,\"uid\":1000,\"user\":\"ana\",\"cmd\":\"sleep\""
    mkdir -p /var/lib/gpuwho
    echo "{\"v\":1,\"ev\":\"start\",\"t\":$((now - 7200)),$job}" >"/var/lib/gpuwho/events-$(date -u -d '2 hours ago' +%Y-%m).jsonl"
    echo "{\"schema\":1,\"last_tick\":$now,\"log_warned\":0,\"open\":[{\"t0\":$((now - 7200)),$job}]}" >/var/lib/gpuwho/state.json
    dpkg -i new.deb </dev/null
    all_run && grep -q Xorg /etc/gpuwho/ignore.conf && [ "$(starts)" = 1 ] || false
    gpuwho report --day | has '^ana +2\.0 '

    step 'installing it again restarts what was running'
    systemctl enable --now gpuwho-serve.service
    soon 'by_agent ana'
    before=$(systemctl show -P MainPID gpuwho.service gpuwho-serve.service gpuwho-agent.service | grep .)
    dpkg -i new.deb </dev/null
    [ "$(agent)" != "$(tail -n 1 <<<"$before")" ]
    soon 'by_agent ana'
    systemctl -q is-active gpuwho-serve.service
    ! systemctl show -P MainPID gpuwho.service gpuwho-serve.service gpuwho-agent.service | grep -xF "$before" && all_run || false

    step 'where only ancestors may trace, a job is parked by its wrapper, and an outsider only by root'
    pkill -u ana -x sleep
    cp "$(find unpacked -name libcuda.so.1)" /usr/lib/ && ldconfig && sysctl kernel.yama.ptrace_scope=1 && chmod 666 scenario
    start_cuda_job as ana gpuwho run --preemptible --
    as bo gpuwho run --timeout 200 -- gpuwho --json | has '"step":"parked"'
    soon 'grep -q "is back" said'
    as ana gpuwho park --pid "$pid" && as ana gpuwho unpark --pid "$pid" || false
    computes_and_ends
    start_cuda_job as ana
    (as ana gpuwho park --pid "$pid" 2>&1 || true) | has 'ptrace_scope is 1'
    gpuwho park --pid "$pid" && as ana gpuwho unpark --pid "$pid" || false
    computes_and_ends

    step 'a process whose cgroup has no room is not parked'
    start_cuda_job systemd-run -q --scope -u small -p MemoryMax=300M
    (gpuwho park --pid "$pid" 2>&1 || true) | has 'its cgroup .*small.scope has'
    computes_and_ends
    echo 'ALL CHECKS PASSED'
    systemctl poweroff
}

if [ -e rebooted ]; then second_boot; else first_boot; fi
