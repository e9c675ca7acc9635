#!/bin/sh
# Installs or upgrades the hook. Run it as root on the PBS server's host.
# It takes the options of `res-discovery install`.
set -eu
exec "$(dirname "$0")/res-discovery" install "$@"
