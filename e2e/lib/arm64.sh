# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# Builds the programs and images of an emulated arm64 node, on x86-64.

arm=$cache/arm64
target=aarch64-unknown-linux-gnu

# Rust with the source of its standard library, and a Go that builds the kubelet.
install_cross_tools() {
  hash qemu-system-aarch64 qemu-aarch64-static aarch64-linux-gnu-gcc dpkg-source 2>/dev/null ||
    apt_install qemu-system-arm qemu-user-static gcc-aarch64-linux-gnu libc6-dev-arm64-cross dpkg-dev
  conda_install "$arm/tools" "Installing Rust and Go from conda-forge" rust=1.96 rust-src=1.96 go-nocgo=1.16
}

# with_arm64 COMMAND...: lets the command run arm64 programs, until it ends.
with_arm64() {
  local handlers status=0
  handlers=$(mktemp -d)
  mount --types binfmt_misc binfmt_misc "$handlers"
  [[ -e $handlers/qemu-aarch64 ]] || cat /usr/lib/binfmt.d/qemu-aarch64.conf >"$handlers/register"
  (set -e && "$@") &
  wait $! || status=$?
  umount "$handlers"
  rmdir "$handlers"
  return "$status"
}

# No kubelet for arm64 could be installed from a package, but Debian 12 has the source of 1.20.
build_kubelet() {
  local work=$arm/kubernetes apt
  rm -rf "$work"
  mkdir -p "$work/lists/partial"
  cd "$work" || return
  # shellcheck disable=SC2016 # apt fills it in.
  apt-get indextargets --format 'deb-src $(REPO_URI) bookworm main' 'Origin: Debian' 'Label: Debian' | sed -n 1p >sources.list
  apt=(apt-get -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$work/lists"
    -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
  "${apt[@]}" update
  "${apt[@]}" source kubernetes
  cd kubernetes-*/ || return
  GOROOT=$arm/tools/go GOCACHE=$work/cache GOARCH=arm64 CGO_ENABLED=0 "$arm/tools/go/bin/go" build -mod vendor -tags 'providerless dockerless' \
    -ldflags '-s -X k8s.io/component-base/version.gitVersion=v1.20.2' -o "$arm/kubelet" ./cmd/kubelet
  rm -rf "$work"
}

cross_compile() {
  PATH=$arm/tools/bin:$PATH RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$arm/target CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    cargo build --manifest-path "$repo/Cargo.toml" --locked -Zbuild-std --target "$target" -p germline -p germline-cloner
}

# Runs the Dockerfile, but for the stage that compiles Germline.
build_arm64_product() {
  mkdir -p "$arm/build/out"
  cp "$arm/target/$target/debug"/germline{,-cloner} "$arm/build/out"
  build_dockerfile "arm64/germline:$1" arm64/debian:trixie --build-arg CRIU_ARCH=arm64 --build-context "build=$arm/build"
}

# Each image is named like the cluster's own, under `arm64/`.
prepare_arm64() {
  local tag
  tag=$(product_tag)
  install_cross_tools
  [[ -x $arm/kubelet ]] || step "Building a kubelet for arm64" build_kubelet
  step "Compiling for arm64" cross_compile
  has_image arm64/debian:trixie || step "Making a Debian 13 base image for arm64" with_arm64 bootstrap arm64/debian:trixie arm64
  archive arm64/pause:1 1 "Building the pause image for arm64" build_pause arm64/pause:1 arm64
  archive "arm64/germline:$tag" "$tag" "Building Germline's image for arm64" with_arm64 build_arm64_product "$tag"
}
