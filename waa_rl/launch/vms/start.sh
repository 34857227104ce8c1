#!/bin/bash
# Runs in WAA's container, and starts the VM and the scorer. If either gives up, the container ends and is restarted.

# The container writes beside the disk, so it gets copies of the small files. The disk itself is mounted read-only.
find /golden/ -maxdepth 1 -type f ! -name 'data.*' -size -64M -exec cp -t /storage {} + || exit
rm -f /waa_rl/qmp

(
    cd /client || exit
    WAA_RL_SCORER_TOKEN=$(</waa_rl/token)
    export WAA_RL_SCORER_TOKEN
    # A scorer that was killed finds the snapshot again. Status 1 means that it cannot work at all.
    while python /waa_rl/scorer.py --host 0.0.0.0 --qmp /waa_rl/qmp; [ $? -ne 1 ]; do
        sleep 1
    done
) &
/start_vm.sh &
wait -n
exit 1
