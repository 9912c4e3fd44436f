# shellcheck shell=bash
# What gpu-check and gpu-bench share. Each defines run_part.
VRAMLET_BUILD=$(realpath -e "${VRAMLET_BUILD:-$(dirname "$0")/../build}") || exit
[ -z "${VRAMLET_BASELINE-}" ] || VRAMLET_BASELINE=$(realpath -e "$VRAMLET_BASELINE") || exit
[ -z "${VRAMLET_LLAMA_SERVER-}" ] || VRAMLET_LLAMA_SERVER=$(realpath -e "$VRAMLET_LLAMA_SERVER") || exit
cd "$(dirname "$0")/.." || exit
readonly SKIPPED=77
export VRAMLET_BUILD PYTHONUNBUFFERED=1
# Where packages came without bytecode, each start would otherwise compile PyTorch's Python again.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PYTHONPYCACHEPREFIX=$scratch/bytecode
unset PYTHONDONTWRITEBYTECODE

# Usage: run_benchmark PART [OPTION]
run_benchmark() {
    local file
    case $1 in
    budgets | six_jobs | step_time | call_cost) file=gpu ;;
    pairs) file=heap ;;
    pool_pairs) file=pools ;;
    training | generation | tight_budget) file=heap_torch ;;
    pinned_bytes | copy_rates | tensors) file=transfer ;;
    resize_cost | hand_over | mixtral) file=elastic ;;
    sequences | swap | first_token) file=kv_gpu ;;
    park_rates | spare_copies | gate_cost) file=park ;;
    torch_switch | first_switch | llama_switch) file=switch ;;
    sweep | server_and_training | two_servers | two_trainings | idle_notebook | above_capacity | alone_speed) file=no_size ;;
    draw) file=picture ;;
    notebook | two_ranks) file=no_prefix ;;
    start | to_waiter | from_cache | capped_pairs | heap_pairs | adapters) file=baseline ;;
    esac
    python3 "bench/$file.py" "$@"
}

# Compiles the frameworks' bytecode and PyTorch's adapter, without using the card.
compile_frameworks() {
    local code
    for code in 'import torch._dynamo, torch._inductor.compile_fx, triton.language' \
        'from transformers import GPT2LMHeadModel, LlamaForCausalLM, MixtralForCausalLM' \
        'import jax.numpy, cupy' \
        'import torch, vramlet.torch._build as adapter; adapter.build_adapter(torch)'; do
        CUDA_VISIBLE_DEVICES='' PYTHONPATH=$VRAMLET_BUILD/python python3 -c "$code" &
    done
    wait
}

# Usage: check_arguments KNOWN_PARTS PART...
check_arguments() {
    local part
    for part in "${@:2}"; do
        [[ " $1 " != *" $part "* ]] || continue
        echo "there is no part $part; there are: $1" >&2
        exit 2
    done
    nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || exit
    limit_capacity
}

# The benchmarks' sizes are for an H100's 81,559 MiB, so a larger card gets that one's capacity.
limit_capacity() {
    export VRAMLET_BENCH_CONFIG=$scratch/settings
    nvidia-smi -i 0 --query-gpu=memory.total --format=csv,noheader,nounits |
        LC_ALL=C awk '$1 > 81559 { printf "reserve_factor = %.6f\n", 0.85 * 81559 / $1 }' > "$VRAMLET_BENCH_CONFIG"
}

# Runs every part, even after a failure, and ends with a line for each.
run_parts() {
    local part began result failed=0 summary=
    for part in "$@"; do
        began=$SECONDS
        run_part "$part"
        case $? in
        0) result=passed ;;
        "$SKIPPED") result=skipped ;;
        *) result=FAILED failed=1 ;;
        esac
        summary+="$part $result in $((SECONDS - began)) s"$'\n'
    done
    printf '\n%sall in %d s\n' "$summary" $SECONDS
    return $failed
}
