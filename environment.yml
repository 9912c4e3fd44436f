# All that `make demo`, `make test`, `make wheel` and `pip install .` need, with no root:
#   conda env create --file environment.yml && conda activate vramlet
name: vramlet
channels: [conda-forge, nodefaults]
dependencies:
  - c-compiler
  - cxx-compiler
  - cmake
  - make
  - python=3.13
  - pip
  - xxhash
  - jansson
  - libevent
  - ncurses
  - libsqlite
  - cmocka
  - micromamba
  # The tests drive these.
  - curl
  - fish
  - git
  - openssl
  - tmux
  - zsh
