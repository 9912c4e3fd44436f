# fish completion for vramlet(1).

# The words of the job's own command so far, after a "--". It fails while run's options go on.
function __vramlet_job
    set -l words (commandline -opc)
    contains -- "$words[2]" run submit; or return
    set -e words[1..2]
    while string match -q -- '-*' $words[1]
        set -l option $words[1]
        set -e words[1]
        if test $option = --
            string join \n -- -- $words
            return 0
        else if not string match -qr -- '=|^--(service|parkable|no-wait|help)$' $option
            set -q words[1]; or return 1
            set -e words[1]
        end
    end
    if not set -q words[1]; and string match -q -- '-*' (commandline -ct)
        return 1
    end
    string join \n -- -- $words
    return 0
end

function __vramlet_complete_job
    set -l words (__vramlet_job)
    complete -C (string join ' ' -- (string escape -- $words[2..]) (commandline -ct))
end

function __vramlet_in
    set -l words (commandline -opc)
    contains -- "$words[2]" $argv; and not __vramlet_job >/dev/null
end

# Only digits are taken from the table: a job's name is another user's text.
function __vramlet_ids
    set -l words (commandline -opc)
    $words[1] status 2>/dev/null | string replace -rf '^  (\d+)  .*' '$1'
end

complete -c vramlet -f

set -l first complete -c vramlet -n 'test (count (commandline -opc)) = 1'
$first -a run -d 'Run a program, in turns with others or within a size'
$first -a env -d 'Share the card from this shell, with no prefix'
$first -a submit -d 'Queue a program, to run after this terminal has gone'
$first -a logs -d "Print a submitted job's output"
$first -a wait -d 'Wait for jobs to end'
$first -a history -d 'List your past jobs'
$first -a rerun -d 'Submit a past job again'
$first -a priority -d "Change a job's priority"
$first -a status -d 'Show who holds what, and who waits'
$first -a top -d 'Show the status live in a terminal'
$first -a serve -d 'Serve a dashboard, an HTTP API and metrics'
$first -a cancel -d 'Drop a waiter, or end a running job'
$first -a park -d "Move a job's memory to host RAM"
$first -a wake -d "Bring a parked job's memory back"
$first -a keep-free -d 'Keep room for programs outside the ledger'
$first -a replay -d 'Run a trace through the heap or the KV cache'
$first -a doctor -d 'Check this machine'
$first -l version -d 'Show the version'

complete -c vramlet -n 'not __vramlet_job >/dev/null' -l help -d 'Show the usage'
complete -c vramlet -n '__vramlet_in run submit status top serve keep-free replay doctor' -l gpu -x -d 'The device'
complete -c vramlet -n '__vramlet_in history status replay doctor' -l json -d 'Print JSON, for programs'
complete -c vramlet -n '__vramlet_in run submit wait park wake keep-free' -l timeout -x -d 'Stop waiting after this long'
complete -c vramlet -n '__vramlet_in cancel priority park wake logs wait' -a '(__vramlet_ids)'
complete -c vramlet -n '__vramlet_in cancel wait' -l all -d 'All of your jobs'
complete -c vramlet -n '__vramlet_in cancel' -l grace -x -d 'How long until SIGKILL'
complete -c vramlet -n '__vramlet_in env' -l off -d 'Undo it'
complete -c vramlet -n '__vramlet_in env' -l shell -x -a 'sh bash zsh fish none' -d 'Whose syntax'
complete -c vramlet -n '__vramlet_in logs' -l follow -d 'Go on until the job has ended'
complete -c vramlet -n '__vramlet_in history' -l last -x -d 'Only that many'
complete -c vramlet -n '__vramlet_in submit' -l after -x -a '(__vramlet_ids)' -d 'Start when those have succeeded'
complete -c vramlet -n '__vramlet_in submit' -l file -rF -d 'A job for each line'

set -l run complete -c vramlet -n '__vramlet_in run submit'
$run -l vram -x -a all -d 'The budget on each card'
$run -l gpus -x -d 'How many cards'
$run -l name -x -d 'What status calls the job'
$run -l priority -x -d 'Higher goes first'
$run -l service -d 'The job is not expected to end'
$run -l parkable -d 'The job can be parked'
$run -l park-when-idle -x -d 'Park for any waiter once idle for this long'
$run -l no-wait -d 'Give up at once if there is no room'
$run -l lease-length -x -d 'How long the lease lasts while the job is stopped'
complete -c vramlet -n '__vramlet_job >/dev/null' -a '(__vramlet_complete_job)'

complete -c vramlet -n '__vramlet_in top' -l interval -x -d 'The time between two looks'

set -l serve complete -c vramlet -n '__vramlet_in serve'
$serve -l listen -x -d 'Where to listen'
$serve -l allow-host -x -d 'Another name by which clients reach it'
$serve -l idle-timeout -x -d 'How long a connection may take to send a request'

complete -c vramlet -n '__vramlet_in keep-free' -a default -d 'Clear the setting'
complete -c vramlet -n '__vramlet_in keep-free' -l for -x -d 'Clear it after this long'

set -l replay complete -c vramlet -n '__vramlet_in replay'
$replay -n 'not __fish_seen_subcommand_from heap kv' -a 'heap kv'
$replay -n '__fish_seen_subcommand_from heap kv' -F
$replay -l svg -rF -d 'Also draw a chart'
$replay -l blocks -x -d 'The sizes of the KV cache'
$replay -l block-tokens -x -d 'The tokens of a block'
$replay -l policy -x -a lru -d 'Another policy of eviction'

complete -c vramlet -n '__vramlet_in doctor' -l measure -d 'Also time copies and an allocation'
