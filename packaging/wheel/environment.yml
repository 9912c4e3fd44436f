# What scripts/build-wheel builds with. The sysroot decides the oldest glibc that the wheel runs on.
channels: [conda-forge, nodefaults]
dependencies:
  - sysroot_linux-64=2.28
  - gcc_linux-64=14
  - cmake
  - ninja
  - python=3.10
  - python-build
  - scikit-build-core
  - auditwheel
  - patchelf
  - xxhash
  - jansson
  - libevent
  - ncurses
  - libsqlite=3.53.3 # a build without ICU, which the wheel would otherwise have to carry
