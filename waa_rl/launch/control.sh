#!/usr/bin/env bash
# Looks after the job in one folder. Usage: control.sh FOLDER COMMAND [ARGUMENTS]
set -euo pipefail
mkdir -p -- "$1"
cd -- "$1"
command=$2
shift 2

# The job holds this lock, so it is free however the job ended.
running() { ! flock --shared --nonblock lock true; }

case $command in
status) # whether it runs, its exit code, its log's size, and its newest checkpoint
    running && state=running || state=idle
    step=$(find run/checkpoints -maxdepth 1 -name 'step_*' 2>/dev/null | sed 's/.*_//' | sort -n | tail -1) || true
    echo "waa_rl $state $(cat exit 2>/dev/null || echo -1) $(stat -c %s log 2>/dev/null || echo 0) ${step:--1}"
    ;;
start) # the arguments in a session of their own, with the variables that arrive on standard input
    while IFS= read -r -d '' variable; do export "${variable?}"; done
    exec 9>lock
    flock --wait 2 9 || exit 0
    rm -f exit pid
    setsid bash -c 'trap : TERM; echo $$ >pid; "$@" 9>&-; echo $? >exit' bash "$@" </dev/null >>log 2>&1 &
    until [ -s pid ]; do sleep 0.05; done
    ;;
follow) # the log from byte $1, until the job ends
    touch log
    if running; then
        tail -c "+$(($1 + 1))" -f -s 0.2 --pid "$(cat pid)" log
    else
        tail -c "+$(($1 + 1))" log
    fi
    ;;
stop) # and wait while it saves
    if running; then
        pkill -TERM -P "$(cat pid)" || true
        flock --shared --wait 600 lock true
    fi
    ;;
esac
