# bash completion for vramlet(1). It needs the bash-completion package.

# An option that takes a value ends in "=".
_vramlet_options() {
    case $1 in
    run)
        echo --vram= --gpu= --gpus= --name= --priority= --service --parkable --park-when-idle= \
            --timeout= --no-wait --lease-length=
        ;;
    submit) echo "$(_vramlet_options run)" --after= --file= ;;
    env) echo --off --shell= ;;
    logs) echo --follow ;;
    wait) echo --all --timeout= ;;
    history) echo --json --last= ;;
    cancel) echo --all --grace= ;;
    status) echo --json --gpu= ;;
    top) echo --gpu= --interval= ;;
    serve) echo --listen= --gpu= --allow-host= --idle-timeout= ;;
    park | wake) echo --timeout= ;;
    keep-free) echo --for= --gpu= --timeout= ;;
    replay) echo --json --svg= --gpu= --blocks= --block-tokens= --policy= ;;
    doctor) echo --json --measure --gpu= ;;
    esac
}

_vramlet_offer() {
    mapfile -t COMPREPLY < <(compgen -W "$*" -- "$cur")
}

# Only digits are taken from the table: a job's name is another user's text.
_vramlet_ids() {
    "${words[0]}" status 2>/dev/null | sed -n 's/^  \([0-9][0-9]*\)  .*/\1/p'
}

# Where the job's own command begins in COMP_WORDS, which bash also splits at "=" and ":".
_vramlet_find_job() {
    local at rest=${COMP_LINE#*" $subcommand"} takes_value=
    for ((at = 2; at <= COMP_CWORD; at++)); do
        local word=${COMP_WORDS[at]} gap=${rest%%[![:space:]]*}
        rest=${rest#"$gap$word"}
        if [[ -z $gap ]]; then
            takes_value=
        elif [[ $takes_value ]]; then
            takes_value=
        elif [[ $word == -- ]] && ((at < COMP_CWORD)); then
            job=$((at + 1))
            return
        elif [[ $word != -* ]]; then
            job=$at
            return
        elif [[ $options == *" $word= "* ]]; then
            takes_value=1
        fi
    done
}

_vramlet() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword split job=
    _init_completion -s -n : || return
    if ((cword == 1)); then
        _vramlet_offer run env submit logs wait history rerun status top serve cancel priority park wake \
            keep-free replay doctor --help --version
        return
    fi

    local subcommand=${words[1]} options
    options=" $(_vramlet_options "$subcommand") --help "
    [[ $subcommand != run && $subcommand != submit ]] || _vramlet_find_job
    if [[ $job ]]; then
        _command_offset "$job"
    elif [[ $options == *" $prev= "* ]]; then
        case $prev in
        --vram) _vramlet_offer all ;;
        --shell) _vramlet_offer sh bash zsh fish none ;;
        --policy) _vramlet_offer lru ;;
        --svg | --file) _filedir ;;
        esac
    elif [[ $cur == -* ]]; then
        _vramlet_offer "${options//=/}"
    else
        case $subcommand in
        cancel | priority | park | wake | logs | wait) _vramlet_offer "$(_vramlet_ids)" ;;
        keep-free) _vramlet_offer default ;;
        replay)
            if [[ " ${words[*]:2:cword-2} " =~ \ (heap|kv)\  ]]; then
                _filedir
            else
                _vramlet_offer heap kv
            fi
            ;;
        esac
    fi
}

complete -F _vramlet vramlet
