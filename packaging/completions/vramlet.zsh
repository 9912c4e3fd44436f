#compdef vramlet

# Only digits are taken from the table: a job's name is another user's text.
_vramlet_ids() {
    local -a ids expl
    ids=(${(f)"$($program status 2>/dev/null | sed -n 's/^  \([0-9][0-9]*\)  .*/\1/p')"})
    _wanted ids expl 'job' compadd -a ids
}

# _arguments leaves the divider among the remaining words.
_vramlet_job() {
    if [[ $words[1] == -- ]] && ((CURRENT > 1)); then
        shift words
        ((CURRENT--))
    fi
    _normal
}

local program=$words[1]
local gpu='--gpu=[the device]:index, UUID or host\:SIZE:'
local json='--json[print JSON, for programs]'
local help='(- *)--help[show the usage]'
local timeout='--timeout=[stop waiting after this long]:time:'

if ((CURRENT == 2)); then
    local -a subcommands=(
        'run:run a program, in turns with others or within a size'
        'env:share the card from this shell, with no prefix'
        'submit:queue a program, to run after this terminal has gone'
        "logs:print a submitted job's output"
        'wait:wait for jobs to end'
        'history:list your past jobs'
        'rerun:submit a past job again'
        "priority:change a job's priority"
        'status:show who holds what, and who waits'
        'top:show the status live in a terminal'
        'serve:serve a dashboard, an HTTP API and metrics'
        'cancel:drop a waiter, or end a running job'
        "park:move a job's memory to host RAM"
        "wake:bring a parked job's memory back"
        'keep-free:keep room for programs outside the ledger'
        'replay:run a trace through the heap or the KV cache'
        'doctor:check this machine'
    )
    if [[ $PREFIX == -* ]]; then
        _arguments $help '(- *)--version[show the version]'
    else
        _describe subcommand subcommands
    fi
    return
fi

shift words
((CURRENT--))
case $words[1] in
run | submit)
    local -a more
    [[ $words[1] == run ]] || more=(
        '--after=[start when those have succeeded]:job:_vramlet_ids'
        '--file=[a job for each line]:file:_files'
    )
    _arguments -S -A '-*' $help $gpu $more "(--no-wait)$timeout" \
        '--vram=[the budget on each card]:size or FLOOR..CEILING:(all)' \
        '--gpus=[how many cards]:count:' \
        '--name=[what status calls the job]:name:' \
        '--priority=[higher goes first]:priority:' \
        '--service[the job is not expected to end]' \
        '--parkable[the job can be parked]' \
        '--park-when-idle=[park for any waiter once idle for this long]:time:' \
        '(--timeout)--no-wait[give up at once if there is no room]' \
        '--lease-length=[how long the lease lasts while the job is stopped]:time:' \
        '*:::command:_vramlet_job'
    ;;
status) _arguments $help $gpu $json ;;
top) _arguments $help $gpu '--interval=[the time between two looks]:time:' ;;
serve)
    _arguments $help $gpu \
        '--listen=[where to listen]:ADDRESS\:PORT:' \
        '*--allow-host=[another name by which clients reach it]:name:' \
        '--idle-timeout=[how long a connection may take to send a request]:time:'
    ;;
env) _arguments $help '--off[undo it]' '--shell=[whose syntax]:shell:(sh bash zsh fish none)' ;;
logs) _arguments $help '--follow[go on until the job has ended]' ':job:_vramlet_ids' ;;
wait) _arguments $help $timeout '--all[all of your jobs]' '*:job:_vramlet_ids' ;;
history) _arguments $help $json '--last=[only that many]:count:' ;;
rerun) _arguments $help ':job:' ;;
priority) _arguments $help ':job:_vramlet_ids' ':priority:' ;;
cancel)
    _arguments $help '--all[all of your jobs]' '--grace=[how long until SIGKILL]:time:' '*:job:_vramlet_ids'
    ;;
park | wake) _arguments $help $timeout ':job:_vramlet_ids' ;;
keep-free)
    _arguments $help $gpu $timeout '--for=[clear it after this long]:time:' ':size:(default)'
    ;;
replay)
    _arguments $help $gpu $json \
        '--svg=[also draw a chart]:file:_files' \
        '--blocks=[the sizes of the KV cache]:counts:' \
        '--block-tokens=[the tokens of a block]:count:' \
        '--policy=[another policy of eviction]:policy:(lru)' \
        ':kind:(heap kv)' ':trace:_files'
    ;;
doctor) _arguments $help $gpu $json '--measure[also time copies and an allocation]' ;;
esac
