#!/usr/bin/env bash
# Runs inside the guest: upgrades from the last release while its jobs run and wait. The driver is the simulated one.
# shellcheck disable=SC2016
set -eE
cd /opt/check
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; tail -n 20 jobs/*.log; journalctl -n 40 --no-pager -u "gpuwho*"; systemctl poweroff' ERR
# shellcheck source=tests/guest/steps.sh
. ./steps.sh

# It holds 60 GiB until it is told to end. Its lock on the card's name shows a lane that is granted twice.
JOB='exec 9>>"jobs/$CUDA_VISIBLE_DEVICES"; flock -n 9 || echo "$0" >>jobs/intruders
    echo "process gpu=$1 pid=$$ mem=60G util=50 tied=1" >>scenario
    echo "$$ $(date +%s)" >"jobs/$0.began"; read -r _ <"jobs/$0.go"'
# queue USER NAME CARD FLAG...
queue() {
    mkfifo -m 666 "jobs/$2.go"
    (umask 0 && as "$1" sh -c '"$@"; echo $? >"$0"' "jobs/$2.exit" gpuwho run --gpu "$3" "${@:4}" -- sh -c "$JOB" "$2" "$3" &>"jobs/$2.log") &
}
waits() { soon "grep -q 'is waiting' jobs/$1.log"; }
pid_of() { cut -d ' ' -f 1 "jobs/$1.began"; }
runs() {
    soon "[ -s jobs/$1.began ] || [ -s jobs/$1.exit ]"
    [ ! -e "jobs/$1.exit" ]
    soon "grep -q '\"pid\":$(pid_of "$1"),' /var/lib/gpuwho/events-*.jsonl"
}
ends_with() { soon "[ -s jobs/$1.exit ]"; has "^$2\$" <"jobs/$1.exit"; }
finish() { date +%s >"jobs/$1.ended"; echo >"jobs/$1.go"; ends_with "$1" 0; }
running() { for file in jobs/*.began; do [ -e "${file%.*}.ended" ] || { basename "$file" .began; return; }; done; false; }
id_of() { basename "$(tr '\0' '\n' <"/proc/$(pid_of "$1")/environ" | grep ^GPUWHO_TICKET=)" .ticket; }
earlier_bill() { gpuwho report --bill --csv --day --until "$before" | cut -d , -f 1-8; }

useradd -m ana && useradd -m bo && useradd -m cy
printf 'gpu accounting=1\ngpu accounting=1\n' >scenario && chmod 666 scenario
mkdir -m 777 jobs

step 'the release, with edited settings, a finished job, two that run and three that wait'
dpkg-deb -x released.deb unpacked && cp "$(find unpacked -name libnvidia-ml.so.1)" /usr/lib/ && ldconfig
dpkg -i released.deb
echo 'billing.rate = 100' >>/etc/gpuwho/gpuwho.toml
queue bo finished 0 && runs finished
queue ana windowed 0 --job train && waits windowed
finish finished && runs windowed
queue cy cancelled 1 && runs cancelled
queue bo plain 0 && waits plain
queue cy watched 0 --job eval --stall 1h --vram-max 70G && waits watched
queue ana behind 1 && waits behind
before=$(date -d '+1 minute' '+%F %R')
soon '[ "$(date +%s)" -gt "$(($(date -d "$before" +%s) + 10))" ]'
earlier_bill | tee bill.before | has '^ana,'
cp -r /var/lib/gpuwho history.before
collector=$(systemctl show -P MainPID gpuwho.service)

step 'the upgrade asks nothing, and keeps the settings, the jobs and the earlier bill'
dpkg -i new.deb </dev/null
gpuwho --version | has " $(dpkg-deb -f new.deb Version)\$"
[ "$(systemctl show -P MainPID gpuwho.service)" != "$collector" ]
for unit in gpuwho.service gpuwho-collect.timer gpuwho-agent.socket; do systemctl -q is-active $unit; done
has '^billing.rate = 100$' </etc/gpuwho/gpuwho.toml >/dev/null
as bo gpuwho doctor
earlier_bill | diff bill.before -
queue ana new 0 && waits new
queue bo last 1 && waits last
gpuwho status
echo jobs/*.began jobs/*.exit | has '^jobs/cancelled.began jobs/finished.began jobs/windowed.began jobs/finished.exit$'

step 'the jobs of both versions take their turns'
finish windowed
has 'peak memory +61440 MiB' <jobs/windowed.log
date +%s >jobs/cancelled.ended
as cy gpuwho cancel "$(id_of cancelled)"
ends_with cancelled 124
[ ! -e "/proc/$(pid_of cancelled)" ]
for _ in plain behind watched last new; do
    soon running
    job=$(running)
    runs "$job"
    # Long enough for a job that is recorded twice, or not at all, to show.
    soon "[ \$((\$(date +%s) - \$(stat -c %Y jobs/$job.began))) -gt 20 ]"
    finish "$job"
done
has 'peak memory +61440 MiB' <jobs/watched.log
[ ! -e jobs/intruders ]
if grep Traceback jobs/*.log || journalctl -u 'gpuwho*' | grep Traceback; then false; fi

step 'the history is whole, and the bill agrees with the clocks of the jobs'
soon '[ "$(cat /var/lib/gpuwho/events-*.jsonl | grep -c \"ev\":\"end\")" -ge 8 ]'
systemctl stop gpuwho-collect.timer gpuwho.service
for log in history.before/*.jsonl; do cmp -n "$(stat -c %s "$log")" "$log" "/var/lib/gpuwho/${log##*/}"; done
gpuwho report --bill --day
gpuwho report --bill --day --json | python3 upgrade_history.py

step 'a purge leaves nothing of either version'
dpkg --purge gpuwho
[ -z "$(find /etc /var/lib /usr/lib /usr/share /usr/bin -name '*gpuwho*' -not -name 'stamp-*' | tee /dev/stderr)" ]
echo 'ALL CHECKS PASSED'
systemctl poweroff
