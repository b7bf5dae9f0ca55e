# Outlives the launcher by just long enough to clear up after one job.
#
# $1 is "start" to start a private MPS daemon unless one is running, "use" to use only a running
# one, or "off". The one line of output is "private DIRECTORY", "running", "none", or
# "no-folder REASON" if the daemon has nowhere to live.
#
# Each line of input names something to clear up once the input ends, as it does when the launcher
# finishes or is killed.

mps() { echo "$*" | timeout -s KILL 2 nvidia-cuda-mps-control; }
alive() { [ -e "/proc/$1/exe" ]; }

# Whether a process runs in one of the PEs' sessions. Its id may have passed to a stranger.
ours() {
    alive "$1" && read -r stat <"/proc/$1/stat" || return
    set -- ${stat##*) }
    case "$groups " in *" $4 "*) ;; *) false ;; esac
}

# Gives processes two seconds to end, and then ends them.
see_off() {
    tries=100
    for pid; do
        while alive "$pid" && [ $((tries -= 1)) -gt 0 ]; do sleep 0.02; done
        alive "$pid" && kill -s KILL "$pid"
    done
}

state=none directory= daemon= refusal=
if [ "$1" != off ] && mps get_server_list >/dev/null; then
    state=running
elif [ "$1" != start ]; then
    :
elif ! directory=$(mktemp -d -t nvshmem-mps.XXXXXXXX 2>&1); then
    refusal="no-folder $directory" directory=
else
    export CUDA_MPS_PIPE_DIRECTORY="$directory" CUDA_MPS_LOG_DIRECTORY="$directory"
    if nvidia-cuda-mps-control -d </dev/null >/dev/null; then
        state="private $directory"
    fi
fi
trap '' HUP INT PIPE TERM
printf '%s\n' "${refusal:-$state}"
exec >/dev/null

groups= processes= segments=
while read -r kind value; do
    case $kind in
    group) groups="$groups $value" ;;
    process) processes="$processes $value" ;;
    segment) segments="$segments $value" ;;
    esac
done

running=
for pid in $processes; do ours "$pid" && running="$running $pid"; done

# MPS does not promise to survive a client that is killed in mid-kernel.
servers=
[ "$state" = none ] || servers=$(mps get_server_list)
for server in $servers; do
    for pid in $running; do mps terminate_client "$server" "$pid" & done
done
wait

for group in $groups; do kill -s KILL -- "-$group"; done
for pid in $running; do ours "$pid" && kill -s KILL "$pid"; done

if [ -n "$directory" ]; then
    read -r daemon <"$directory/nvidia-cuda-mps-control.pid"
    mps quit
    see_off $daemon $servers
    rm -rf -- "$directory"
fi

# What NVSHMEM and the driver leave behind.
see_off $running
for pid in $processes; do
    alive "$pid" || rm -f /tmp/nvshmem-socket-*-"$pid" /dev/shm/cuda.shm.*."$(printf %x "$pid")".*
done
for first_pe in $segments; do rm -f "/dev/shm/mps_shm_$first_pe"; done
