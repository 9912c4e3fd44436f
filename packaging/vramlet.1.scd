vramlet(1)

# NAME

vramlet - share a GPU's memory between programs

# SYNOPSIS

*vramlet run* [_OPTIONS_] [--] _COMMAND_ [_ARGUMENTS_]

*vramlet* _SUBCOMMAND_ [_OPTIONS_]

*vramlet* *--help* | *--version*

# DESCRIPTION

vramlet lets unmodified programs share a GPU, each as if it had the card to
itself. Those that do not fit together take turns. A job that asks for a size is
promised that, and held to it. vramlet has no daemon and needs no root. It is cooperation: it stops
accidents, not a user who means to get round it.

# SUBCOMMANDS

Each takes *--help*.

## run [OPTIONS] [--] COMMAND [ARGUMENTS]

Starts _COMMAND_ at once, and charges it as it allocates. When the card is short
it is paused, and its memory is swapped to the host until its turn comes. With
*--vram*, waits until _SIZE_ can be leased, then holds _COMMAND_ to that.
Signals, standard input and job control work as without *run*. A job that
escapes its cap is ended once it takes room that was promised to others.

*--vram* _SIZE_|_FLOOR_.._CEILING_|*all*
	The budget on each card, contexts included. With a range, the job is
	promised _FLOOR_, and may take up to _CEILING_ while there is room. *all*
	takes the whole capacity and lifts the cap.

*--gpu* _ID_
	A device, or a list such as 0,2. The default is *VRAMLET_DEVICE*, else the
	visible card with the least reserved.

*--gpus* _N_
	How many cards. The job gets all of them or none.

*--name* _TEXT_
	What *status* calls the job.

*--priority* _N_
	Higher goes first. The default is 0.

*--service*
	The job is not expected to end, so nobody keeps room waiting for it to.

*--parkable*
	The job can be parked: by *park*, or for a waiter of higher priority.

*--park-when-idle* _TIME_
	It also parks for any waiter, once it has given the GPU no work for this
	long. A job with no size always does, by default after a second.

*--timeout* _TIME_
	Give up after waiting this long. With no size, that holds for each wait for
	new memory.

*--no-wait*
	Give up at once if there is no room.

*--lease-length* _TIME_
	How long the lease keeps its promise while the whole job is stopped. The
	default is 24 hours.

## env [OPTIONS]

Prints the commands that make every CUDA program of this shell a job with no
size, from its first use of a card. Run them with *eval "$(vramlet env)"*. A job
is a process group, and the ranks of a launcher belong to the launcher's.

*--off*
	Print the commands that undo that.

*--shell* _SHELL_
	*sh* (the default), *bash*, *zsh* or *fish*. *none* gives lines of
	_NAME_=_VALUE_, for systemd and docker.

## submit [OPTIONS] [--] COMMAND [ARGUMENTS]

Queues _COMMAND_, prints its id, and returns. The job outlives the terminal, and
runs in the present folder and environment. Jobs with no size start in order, as
the card has room for them. It takes the options of *run*, and these:

*--after* _ID_[,_ID_...]
	Start only when those have succeeded. If one does not, the job is dropped.

*--file* _FILE_
	In place of _COMMAND_: a job for each line, run by *sh*. The name - is
	standard input.

## logs [OPTIONS] ID|NAME

Prints a submitted job's output. A name means your latest job that has it.

*--follow*
	Go on printing until the job has ended.

## wait [OPTIONS] ID|NAME...

Waits for your jobs to end, unless they have, and exits as the first that failed
did.

*--all*
	Every submitted job that no *wait* has reported yet.

*--timeout* _TIME_
	Stop waiting after this long. The jobs go on.

## history [OPTIONS]

Lists your jobs that have ended on this machine, those of *run* too.

*--json*
	Print JSON, for programs.

*--last* _N_
	Only that many.

## rerun ID|NAME

Submits a job again, with its options, folder and environment. Variables that
are named like secrets come from the present shell.

## status [OPTIONS]

Shows each device with its leases, its queue, and the programs that use it with
no lease.

*--json*
	Print JSON, for programs.

*--gpu* _ID_
	Only this device.

## top [OPTIONS]

Shows the same, live in a terminal. Up and down choose a job, *c* cancels it,
*p* parks it, *w* wakes it, *s* sorts, *r* reverses and *q* quits.

*--gpu* _ID_
	Only this device.

*--interval* _TIME_
	The time between two looks. The default is a second.

## serve [OPTIONS]

Serves a dashboard, an HTTP API and Prometheus metrics. No job needs it. A change
needs a token: *VRAMLET_TOKEN*, else one in a file that it names at its start.
Nothing is encrypted. The unit _vramlet-serve.service_ runs it, once enabled.

*--listen* _ADDRESS_:_PORT_
	The default is 127.0.0.1:8726. Port 0 takes a free one.

*--gpu* _ID_
	Only this device.

*--allow-host* _NAME_
	Another name by which clients reach it. It may be repeated.

*--idle-timeout* _TIME_
	How long a connection may take to send a request. The default is 30 seconds.

## cancel [OPTIONS] ID|NAME...

Drops a waiter, or ends a running job: SIGTERM to all of its processes, then
SIGKILL. Only the owner and root may cancel.

*--all*
	All of your own jobs, or all that have one of those names.

*--grace* _TIME_
	The time between the two signals. The default is 10 seconds.

## priority ID|NAME N

Changes the priority of a job that waits or runs.

## park [OPTIONS] ID|NAME

Moves a parkable job's device memory to the host, and returns its VRAM and its
lease, all but its contexts. It stays parked until *wake*. Only the owner and
root may park or wake a job.

*--timeout* _TIME_
	Stop waiting after this long. The job goes on parking.

## wake [OPTIONS] ID|NAME

Waits for a parked job's turn, and brings its memory back.

*--timeout* _TIME_
	Stop waiting after this long. The job keeps its place in the queue.

## keep-free SIZE|default [OPTIONS]

Shrinks elastic holders, and parks idle jobs and those with no size, until _SIZE_
is free, and keeps that for programs outside the ledger. The setting lasts until it is changed, and *default* clears it.
Each user has one, and the largest applies; *status* says whose that is.

*--for* _TIME_
	Clear it after that long.

*--gpu* _ID_
	The device. The default is *VRAMLET_DEVICE*, else the first card.

*--timeout* _TIME_
	How long to wait for the holders. The default is 5 seconds.

## replay heap|kv FILE [OPTIONS]

*heap* runs a trace of allocations through the heap, and shows how much memory
that takes. *kv* runs requests through the KV cache, and shows its hit rate at
each size. The name - is standard input.

*--json*
	Print JSON, for programs.

*--svg* _OUT_
	Also draw live against held bytes, or the hit rate against the size.

*--gpu* _ID_
	For *heap*: the device. A host device takes no memory here.

*--blocks* _N_[,_N_...]
	For *kv*, which needs it: the sizes of the cache.

*--block-tokens* _N_
	For *kv*: the tokens of a block. The default is 16.

*--policy* *lru*
	For *kv*: in place of the default, which remembers evicted blocks.

## doctor [OPTIONS]

Checks this machine, and says what to change.

*--json*
	Print JSON, for programs.

*--measure*
	Also time copies, an allocation and the swap disk, under a lease of 1.5 GiB.

*--gpu* _ID_
	Only this device.

# SIZES, TIMES AND DEVICES

A size is 10G, 10GiB, 1.5G or 512M. Every unit is binary, and a bare number is
refused. 50% is a share of the capacity; for *keep-free*, of the whole device.

A time is 500ms, 90s, 10m, 1h30m or 2d. A bare number is seconds.

A device is an index in CUDA's order, a card's UUID or its start, *any*, or
*host:*_SIZE_ for that much ordinary RAM.

# EXIT STATUS

*run* exits as its command does, or with:

*124*
	No room came in time.

*125*
	An error of its own, such as a request that can never fit.

*126*, *127*
	The command cannot be run, or was not found.

*wait* exits as its job did, with 128 more than a signal's number, with 124 after
*--timeout*, and with 125 for a job that never ran or was cut off.

The other subcommands exit with 1 on failure and 2 on bad usage.

# ENVIRONMENT

*VRAMLET_DEVICE*
	The default device.

*VRAMLET_DIR*
	Another folder for the ledger. Programs see each other only if they use the
	same one.

*VRAMLET_CONFIG*
	Another settings file.

*VRAMLET_VRAM*
	With a preload in *LD_PRELOAD*: the job's size, or *auto* for none.

*VRAMLET_GROUP*, *VRAMLET_NAME*, *VRAMLET_TIMEOUT*
	For such a job: a text that its processes share, its name, and how long it
	waits for room.

*VRAMLET_PRIORITY*, *VRAMLET_SERVICE*
	With *auto*: as *--priority*, and with 1 as *--service*.

*VRAMLET_TOKEN*
	The token that *serve* asks for before a change.

*VRAMLET_LEASE_ID*, *VRAMLET_JOB*, *VRAMLET_CARDS*
	Set by *run*: the job's id, and what the preload needs. The preload passes
	them on. A program that is given an empty *VRAMLET_JOB* is outside the job.

# FILES

_/var/tmp/vramlet_
	The ledger's folder, which all users share. It should be root's, with mode
	1777.

_$XDG_STATE_HOME/vramlet/HOST_
	Your history and logs. The default is under _~/.local/state_.

_/etc/vramlet.conf_
	Optional settings, as lines of _key_ = _value_: *reserve_factor*,
	*patience*, *user_quota*, *max_priority*, *idle_time*, *turn*,
	*swap_dir* and *swap_limit*.

_/etc/default/vramlet-serve_
	Optional variables for the unit: *SERVE_OPTIONS* and *VRAMLET_TOKEN*.

# EXAMPLES

Train beside a server, which pauses the training while it answers:

	vramlet run --priority 1 --service -- ./my-server &

	vramlet run -- python train.py

Wait for 10 GiB, and train within it:

	vramlet run --vram 10G -- python train.py

Lend a notebook's memory to others while it is idle:

	vramlet run --park-when-idle 10s -- jupyter lab

Make room for a game, for two hours:

	vramlet keep-free 8G --for 2h

# SEE ALSO

*nvidia-smi*(1). The Debian package has the full manual in
_/usr/share/doc/vramlet/docs_.
