# Usage: launch.sh NAME PROGRAM ARGUMENT...
# Runs an application, and leaves a mark if it crashes. The file manager starts the others through this too.
name=$1
shift
"$@"
status=$?
if [ $status = 81 ]; then  # LibreOffice asks to be started again
    "$@"
    status=$?
fi
[ $status = 0 ] || : >"/run/crashed/$name exited with status $status"
