# shellcheck shell=bash disable=SC2154 # common.sh sets the paths.
# The cgroup under which the local cluster's pods run, on either cgroup version.

cgroup_root=germline-e2e-$(printf %s "$state" | sha256sum | cut -c 1-6)

hierarchies() {
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    echo /sys/fs/cgroup
  else
    find /sys/fs/cgroup -mindepth 1 -maxdepth 1 -type d
  fi
}

make_cgroup() {
  local hierarchy folder controller setting
  for hierarchy in $(hierarchies); do
    for folder in "$hierarchy/$cgroup_root" "$hierarchy/$cgroup_root/$1"; do
      mkdir -p "$folder"
      if [[ $hierarchy == /sys/fs/cgroup ]]; then
        for controller in $(<"$folder/../cgroup.controllers"); do echo "+$controller" >"$folder/../cgroup.subtree_control"; done
      elif [[ -e $folder/cpuset.cpus ]]; then
        for setting in cpuset.cpus cpuset.mems; do cat "$folder/../$setting" >"$folder/$setting"; done
      fi
    done
  done
}

remove_cgroups() {
  local hierarchy
  for hierarchy in $(hierarchies); do
    [[ ! -d $hierarchy/$cgroup_root ]] || find "$hierarchy/$cgroup_root" -depth -type d -exec rmdir {} + || return 1
  done
}
