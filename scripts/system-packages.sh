#!/usr/bin/env bash
# Install the Debian or Ubuntu packages that are missing. With "test", also those that only the tests need.
set -euo pipefail

# robosuite imports OpenCV (libGL, glib), and one of its dependencies compiles (gcc, kernel and Python headers).
packages=(libgl1 libglib2.0-0 gcc libc6-dev linux-libc-dev python3-dev python3-venv)
if [ "${1:-}" = test ]; then
    packages+=(libegl1 libgl1-mesa-dri iproute2 git texlive-latex-base texlive-latex-recommended)
    command -v chromium >/dev/null || command -v google-chrome >/dev/null || packages+=(chromium)
fi

if ! command -v apt-get >/dev/null; then
    [ "$(uname)" != Linux ] || echo "No apt-get here. If a step fails, install your system's: ${packages[*]}" >&2
    exit 0
fi
present=" $(dpkg-query -W -f='${db:Status-Abbrev} ${Package} ${Provides}\n' | grep '^ii' | tr ',\n' '  ') "
missing=()
for package in "${packages[@]}"; do
    [[ $present == *" $package "* ]] || missing+=("$package")
done
[ ${#missing[@]} -gt 0 ] || exit 0

echo "Installing system packages: ${missing[*]}"
as_root=(env DEBIAN_FRONTEND=noninteractive)
[ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
