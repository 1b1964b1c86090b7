# shellcheck shell=bash
# Sourced by `run` and `lint`: installs what both need and leaves the shell in this directory.

cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")" || exit
cache=${TAILRACE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/tailrace}
export PYTHONDONTWRITEBYTECODE=1

# need PACKAGE COMMAND...: installs the Debian package unless the command succeeds.
need() {
  local package=$1 sudo=()
  shift
  "$@" >/dev/null 2>&1 && return
  if ! command -v apt-get >/dev/null; then
    echo "The interop suite needs $package; install it and run this again." >&2
    exit 1
  fi
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  if [ -z "${apt_updated:-}" ]; then
    "${sudo[@]}" apt-get update -qq >&2
    apt_updated=1
  fi
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "$package" >&2
}

for tool in cc go javac mvn node npm python3; do
  if ! command -v "$tool" >/dev/null; then
    echo "The interop suite needs a C compiler, Go, a JDK, Maven, Node.js and Python; $tool is missing." >&2
    exit 1
  fi
done
need librdkafka-dev cc -E -include librdkafka/rdkafka.h -x c /dev/null
need python3-venv python3 -c 'import ensurepip'

venv=$cache/venv-$(sha256sum <requirements.txt | cut -c1-12)
if [ ! -e "$venv/complete" ]; then
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check -r requirements.txt >&2
  touch "$venv/complete"
fi

modules=clients/kafkajs/node_modules
if ! cmp -s clients/kafkajs/package-lock.json "$modules/.installed"; then
  npm ci --prefix clients/kafkajs --ignore-scripts --no-audit --no-fund --loglevel=error >&2
  cp clients/kafkajs/package-lock.json "$modules/.installed"
fi
