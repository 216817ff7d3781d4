# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Builds every image from packages, on a base that is made here. Nothing is pulled from a registry.

images=$cache/images
cargo_home=${CARGO_HOME:-$HOME/.cargo}

# In a mount namespace of its own, so that a failed build leaves no mount.
buildah() { unshare --mount buildah --root "$cache/buildah" --runroot "$cache/buildah-run" --storage-driver overlay "$@"; }

# build NAME CONTEXT [OPTION...]
build() {
  local name=$1 context=$2
  shift 2
  buildah bud --pull-never --isolation chroot --network host --format docker --layers --force-rm \
    --ulimit nofile=4096:4096 --ulimit nproc=4096:4096 \
    --tag "localhost/$name" "$@" "$context"
}

# archive NAME:TAG KEY TEXT FUNCTION [ARGUMENT...]: prints the path of the image's archive. Unless the cache has one
# for this key, the function builds the image first.
archive() {
  local name=$1 stem=$images/${1%:*} key=$2 text=$3
  shift 3
  if [[ ! -f $stem.$key.tar ]]; then
    make_base
    step "$text" export_image "$name" "$stem" "$key" "$@"
  fi
  echo "$stem.$key.tar"
}

export_image() {
  local name=$1 stem=$2 key=$3
  shift 3
  "$@"
  mkdir -p "$(dirname "$stem")"
  rm -f "$stem".*
  buildah push "localhost/$name" "docker-archive:$stem.part:localhost/$name"
  mv "$stem.part" "$stem.$key.tar"
}

has_image() { buildah inspect --type image "localhost/$1" >/dev/null 2>&1; }

make_base() { has_image debian:trixie || step "Making a Debian 13 base image" bootstrap debian:trixie amd64; }

# bootstrap NAME:TAG ARCHITECTURE
bootstrap() {
  local context
  context=$(mktemp -d)
  mmdebstrap --arch="$2" --skip=check/qemu --variant=apt --keyring=/usr/share/keyrings/debian-archive-keyring.gpg trixie "$context/root.tar"
  printf 'FROM scratch\nADD root.tar /\n' >"$context/Containerfile"
  build "$1" "$context" --arch "$2"
  rm -r "$context"
}

# build_pause NAME:TAG ARCHITECTURE
build_pause() {
  local context
  context=$(mktemp -d)
  "$built/germline-pause" "$2" >"$context/pause"
  chmod 755 "$context/pause"
  printf 'FROM scratch\nCOPY pause /\nUSER 65535\nENTRYPOINT ["/pause"]\n' >"$context/Containerfile"
  build "$1" "$context" --arch "$2"
  rm -r "$context"
}

pause_archive() { archive pause:1 1 "Building the pause image" build_pause pause:1 amd64; }

# build_dockerfile NAME:TAG BASE [OPTION...]
build_dockerfile() {
  # A package mirror can lag behind Debian's testing suite. The build accepts that only if this machine's apt does.
  apt-config dump Acquire::Check-Valid-Until >"$cache/apt.conf"
  build rust:local "$repo/e2e/images/rust" --build-arg "CARGO_HOME=$cargo_home"
  build "$1" "$repo" --file "$repo/operator/Dockerfile" --label "germline.dev/build=${1#*:}" --build-arg "PROFILE=$profile" \
    --build-arg BUILD_IMAGE=localhost/rust:local --build-arg "BASE_IMAGE=localhost/$2" \
    --volume "$cache/apt.conf:/etc/apt/apt.conf.d/90machine:ro" "${@:3}"
}

# Runs all of the Dockerfile. Its build stage borrows this machine's Rust toolchain, and sees its crates and build
# folder through overlays, so cargo finds its work done and can change nothing. Cargo remembers the profiles by their
# absolute path.
build_product() {
  build_dockerfile "germline:$1" debian:trixie --volume "$(rustc --print sysroot):/opt/rust:ro" --volume "$cargo_home:$cargo_home:O" \
    --volume "${built%/*}:/src/target:O" --volume "$repo/profiles:$repo/profiles:ro"
}

product_tag() { fingerprint "$built"/germline{,-cloner} "$repo/operator/Dockerfile"; }

product_archive() { archive "germline:$1" "$1" "Building Germline's image with operator/Dockerfile" build_product "$1"; }

# Node and npm from the tools, with the libraries that they find beside themselves.
copy_node() {
  mkdir -p "$1"/{bin,lib/node_modules}
  cp -P "$tools"/bin/{node,npm,npx} "$1/bin"
  cp -r "$tools/lib/node_modules/npm" "$1/lib/node_modules"
  ldd "$tools/bin/node" | grep -o "$tools/[^ ]*" | xargs cp -L -t "$1/lib"
}

# The published servers, as their lock files name them. The tests' package server offers the wheels and npm's cache.
fetch_servers() {
  local source=$repo/e2e/images/servers pip=("$tools/bin/python" -m pip) exact=(--only-binary :all: --no-deps)
  rm -rf "$cache/servers"
  "${pip[@]}" download "${exact[@]}" --requirement "$source/requirements.txt" --dest "$cache/servers/wheels"
  "${pip[@]}" install "${exact[@]}" --no-compile --target "$cache/servers/python" "$cache/servers/wheels"/*
  "${pip[@]}" install "${exact[@]}" --no-compile --target "$cache/servers/redis" --requirement "$source/requirements-redis.txt"
  npm_install "$source" "$cache/servers/node" --omit optional --cache "$cache/servers/npm"
  copy_node "$cache/servers/nodejs"
  echo "$1" >"$cache/servers/key"
}

# build_fixture NAME: the context is the image's folder, and during the build the published servers are in /packages
# and what its own package.json and requirements.txt name is in /extra.
build_fixture() {
  local source=$repo/e2e/images/servers context=$repo/e2e/images/$1 key
  key=$(fingerprint "$source"/{requirements*.txt,package-lock.json})
  [[ $(cat "$cache/servers/key" 2>/dev/null) == "$key" ]] || fetch_servers "$key"
  go build -buildvcs=false -ldflags=-s -o "$cache/servers/dice" "$source/dice.go"
  go build -buildvcs=false -ldflags=-s -o "$cache/servers/keeper" "$source/keeper/main.go"
  mkdir -p "$cache/$1"
  [[ $1 == servers || ! -f $context/package.json ]] || npm_install "$context" "$cache/$1/node" --cache "$cache/$1/npm"
  [[ $1 == servers || ! -f $context/requirements.txt ]] || "$tools/bin/python" -m pip install --only-binary :all: --no-deps \
    --no-compile --upgrade --target "$cache/$1/python" --requirement "$context/requirements.txt"
  build "germline-test/$1:1" "$context" --volume "$cache/servers:/packages:ro" --volume "$cache/$1:/extra:ro"
}

# fixture_archive NAME. The others are made from `servers`, so that comes first.
fixture_archive() {
  archive "germline-test/$1:1" "$(fingerprint "$repo/e2e/images/"{servers,"$1"})" "Building the test image $1" build_fixture "$1"
}
