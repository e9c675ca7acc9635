#!/bin/sh
# A stand-in for nvidia-cuda-mps-control: -d starts a daemon, and "quit" on stdin stops it.
# The daemon leaves a line in the user's folder for each of its start and its orderly end.
pid_file=$CUDA_MPS_PIPE_DIRECTORY/nvidia-cuda-mps-control.pid
diary=$(getent passwd "$(id -u)" | cut -d: -f6)/mps.diary

case ${1:-} in
-d)
    if [ -e "$diary.refuse" ]; then
        echo "An instance of this daemon is already running"
        exit 1
    fi
    setsid "$0" --daemon </dev/null >"$CUDA_MPS_LOG_DIRECTORY/control.log" 2>&1 &
    until [ -s "$pid_file" ]; do sleep 0.05; done
    ;;
--daemon)
    trap 'echo quit >>"$diary"; exit' USR1
    echo "start $CUDA_VISIBLE_DEVICES $CUDA_MPS_PIPE_DIRECTORY" >>"$diary"
    echo $$ >"$pid_file"
    while sleep 0.1; do :; done
    ;;
*)
    read -r command
    [ "$command" = quit ] && [ ! -e "$diary.deaf" ] && kill -USR1 "$(cat "$pid_file")"
    ;;
esac
