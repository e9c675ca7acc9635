#!/bin/sh
# Runs a command with no network, and with mounts and processes that vanish when it ends.
set -eu
if [ "$(id -u)" != 0 ]; then
    echo "$0: only root can make the namespaces" >&2
    exit 2
fi
export RES_DISCOVERY_SANDBOX=1
# The shell stays as process 1, to reap the daemons.
exec unshare --net --uts --ipc --mount --pid --fork --kill-child --mount-proc \
    sh -c '"$@"; exit $?' sandbox "$@"
