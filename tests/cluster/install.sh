#!/usr/bin/env bash
# Installs what the three-host test needs and the machine lacks. Run it as root, on Debian or Ubuntu.
set -euo pipefail
cd "$(dirname "$0")/../.."

if ! command -v ip >/dev/null || ! command -v unshare >/dev/null; then
    apt-get update -q
    DEBIAN_FRONTEND=noninteractive apt-get install -y -q iproute2 util-linux
fi

# Before 4.18, SeaweedFS let several create-only writers win.
if [ ! -x .cache/seaweedfs/bin/weed ]; then
    if ! command -v micromamba >/dev/null; then
        echo "SeaweedFS is installed with micromamba, which is not on the PATH." >&2
        exit 1
    fi
    micromamba create -y -q -p "$PWD/.cache/seaweedfs" --override-channels -c conda-forge "seaweedfs>=4.18"
fi
