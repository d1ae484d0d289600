#!/bin/sh
# Install or upgrade streamrec in /opt/streamrec, with its kernels compiled.
#
#     deploy/install.sh [PLUGIN...]     such as `factors metrics`, or `all`
#
# EXTRAS=cluster adds Dask.
set -eu
umask 022
cd "$(dirname "$0")/.."
prefix=/opt/streamrec

projects=
for name in "$@"; do
    if [ "$name" = all ]; then
        projects="$projects ./plugins/streamrec-*"
    elif [ -d "plugins/streamrec-$name" ]; then
        projects="$projects ./plugins/streamrec-$name"
    else
        echo "unknown plugin '$name'; name NAME of a folder plugins/streamrec-NAME, or all" >&2
        exit 2
    fi
done

"${PYTHON:-python3}" -m venv "$prefix"
# This numba knows a source file by its content. Older ones go by its time, which images round.
# shellcheck disable=SC2086
"$prefix/bin/pip" install --no-cache-dir 'numba>=0.68' ".${EXTRAS:+[$EXTRAS]}" $projects
install -m 755 deploy/streamrec-start "$prefix/bin/"

# numba would keep a kernel whose own file is unchanged, even if one that it calls is not.
rm -rf "$prefix/kernels"
NUMBA_CACHE_DIR="$prefix/kernels" "$prefix/bin/python" deploy/precompile.py
