#!/usr/bin/env bash
# A job on a machine that will be torn down: under a time cap, and with its run directory kept in a bucket.
# Usage, in the job's folder: rented.sh BUCKET SECONDS JOB_ARGUMENTS...
set -uo pipefail
bucket=$1 seconds=$2
shift 2

# One archive, as a bucket is no file system. `latest` names it only once it is whole.
store() {
    local name
    name=run-$(date +%s%N).tar
    mkdir -p run
    tar -cf "$bucket/$name" --warning=none run || (($? == 1)) || return 1 # 1: a file changed meanwhile
    echo "$name" >"$bucket/latest" || return 1
    find "$bucket" -maxdepth 1 -name 'run-*.tar' ! -name "$name" -delete
}

if ! echo "$$" >"$bucket/writable"; then
    echo "error: The bucket at $bucket cannot be written to, so results would be lost. Check launch.bucket." >&2
    exit 1
fi
# Of the run that was copied here and the one in the bucket, go on with the one that has come further.
newest() { find "$1/checkpoints" -maxdepth 1 -name 'step_*' 2>/dev/null | sed 's/.*_//' | sort -n | tail -1; }
if [ -s "$bucket/latest" ]; then
    rm -rf stored && mkdir stored && tar -xf "$bucket/$(cat "$bucket/latest")" -C stored || exit 1
    here=$(newest run) there=$(newest stored/run)
    ((${there:--1} <= ${here:--1})) || { rm -rf run && mv stored/run run; }
    rm -rf stored
fi

timeout --foreground --kill-after 600 "$seconds" bash "$(dirname "$0")/job.sh" "$@" &
job=$!
trap 'kill -TERM $job' TERM
stored=$SECONDS
while kill -0 $job 2>/dev/null; do
    sleep 1
    if ((SECONDS - stored > 1800)); then
        store
        stored=$SECONDS
    fi
done
wait $job
code=$?
((code != 124)) || echo "Stopped at the time cap (launch.max_hours). The same command resumes the run."

# The machine is not idle, and so stays up, while this goes on.
for _ in $(seq 60); do
    store && exit $code
    sleep 60
done
echo "error: The results could not be stored in the bucket." >&2
exit 1
