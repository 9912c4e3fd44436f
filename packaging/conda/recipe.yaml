# For rattler-build; `make conda` runs it, and passes the version from include/vramlet/base.h.
package:
  name: vramlet
  version: ${{ env.get("VRAMLET_VERSION") }}

source:
  path: ../..

build:
  # The package is laid out as the wheel is, and uses conda's libraries where the wheel has copies.
  script: python -m pip install . --no-deps --no-build-isolation --verbose
  python:
    version_independent: true

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
  host:
    - python 3.10.*
    - pip
    - scikit-build-core
    - jansson
    - libevent
    - libsqlite
    - ncurses
    - xxhash
  run:
    - python >=3.10
  ignore_run_exports:
    from_package:
      - python # the extension keeps to the stable ABI
      - xxhash # only its header is used
      - ${{ compiler("c") }} # nothing links to libgcc

tests:
  - python:
      imports: [vramlet]
  - script:
      - vramlet env --shell none

about:
  summary: The memory manager for a shared GPU
  license: MIT AND BSD-2-Clause
  license_file: LICENSE
