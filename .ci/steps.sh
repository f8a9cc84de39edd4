# The steps that the scripts here share. They source it from the repository's root.

step() {
  local start=$SECONDS
  "$@"
  echo "---- $*: $((SECONDS - start)) s"
}

# apt fails if another is running, so checks that run side by side take turns, with a lock on this file.
install_debian_packages() {
  local sudo=()
  [[ $EUID == 0 ]] || sudo=(sudo)
  flock .ci/steps.sh "${sudo[@]}" apt-get update -qq
  flock .ci/steps.sh "${sudo[@]}" apt-get install -y -qq "$@"
}

# once FOLDER COMMAND...: an interrupted install leaves nothing that looks complete.
once() {
  [[ ! -e $1/complete ]] || return 0
  rm -rf "$1"
  "${@:2}"
  touch "$1/complete"
}

# install_conda_packages FOLDER PACKAGE...
install_conda_packages() {
  if ! command -v micromamba >/dev/null; then
    echo "This back end's compiler comes from conda-forge. Install micromamba, and put it on PATH." >&2
    exit 1
  fi
  micromamba create -y -q -p "$1" --override-channels -c conda-forge "${@:2}"
}

# ccache goes by the list of headers alone: HIP would preprocess once for each architecture, and what icpx
# preprocesses names temporary files.
prepare_vendor_build() {
  if command -v ccache >/dev/null; then
    export CCACHE_DEPEND=1 CCACHE_BASEDIR=$PWD CMAKE_CXX_COMPILER_LAUNCHER=ccache
  fi
  export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
  ! command -v ninja >/dev/null || export CMAKE_GENERATOR=Ninja
}

# copy_package FOLDER PLUGIN: a plug-in goes into a copy of the package, so that the installed one stays as it is.
copy_package() {
  mkdir "$1"
  cp -R "$(python -c 'import fp8mm; print(*fp8mm.__path__)')" "$1"
  cp "$2" "$1/fp8mm/lib"
}
