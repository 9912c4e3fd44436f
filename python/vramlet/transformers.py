"""A paged KV cache under the models of transformers 5, and generation that reuses prefixes."""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from transformers import Cache, CacheLayerMixin

from ._errors import InvalidError, UnsupportedError
from ._kv import KvCache, KvSequence, KvStep

__all__ = ["PagedCache", "generate", "kv_cache_for"]

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
# With these, keys depend on more than the tokens, or transformers would run a hit's tokens again.
_OPTIONS_AGAINST_REUSE = (
    "custom_generate",
    "token_healing",
    "prefill_chunk_size",
    "assistant_model",
    "prompt_lookup_num_tokens",
    "assistant_early_exit",
)

_model_names: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()


def kv_cache_for(model: Any, **options: Any) -> KvCache:
    """One of the model's shape and type, on its card. The options are those of `KvCache`."""
    config = model.config.get_text_config(decoder=True)
    kinds = set(getattr(config, "layer_types", None) or ()) - _ATTENTION_LAYERS
    if (
        kinds
        or model.config.is_encoder_decoder
        or any(getattr(config, name, 0) for name in ("num_kv_shared_layers", "kv_lora_rank"))
    ):
        raise UnsupportedError(
            f"{type(model).__name__} is not a decoder whose layers all keep plain keys and values"
        )
    if model.device.type == "cuda" and not options.get("lease"):
        options.setdefault("gpu", f"GPU-{torch.cuda.get_device_properties(model.device).uuid}")
    heads = config.num_attention_heads
    return KvCache(
        config.num_hidden_layers,
        getattr(config, "num_key_value_heads", None) or heads,
        getattr(config, "head_dim", None) or config.hidden_size // heads,
        model.dtype,
        **options,
    )


class _Layer(CacheLayerMixin):  # type: ignore[misc]
    """What transformers asks of a layer. The cache holds all of the state."""

    is_sliding = False
    is_croppable = True
    supports_early_init = False

    def __init__(self, cache: PagedCache, index: int) -> None:
        super().__init__()
        self._cache = weakref.proxy(cache)  # so that its blocks return as soon as it is dropped
        self._index = index

    def lazy_initialization(self, key_states: Any, value_states: Any) -> None:
        self.is_initialized = True

    def update(self, key_states: Any, value_states: Any, *rest: Any, **named: Any) -> Any:
        self.is_initialized = True
        return self._cache._update(key_states, value_states, self._index)

    def get_seq_length(self) -> int:
        return int(self._cache._length)

    def get_mask_sizes(self, query_length: int) -> tuple[int, int]:
        return self.get_seq_length() + query_length, 0

    def get_max_length(self) -> int:
        return -1


class PagedCache(Cache):  # type: ignore[misc]
    """For `past_key_values`, in place of `DynamicCache`. Each row of the batch is a sequence.

    `sequences` are rows that exist already, all of one length. Between two passes of the model,
    `kv` may shrink and the rows may be swapped out.
    """

    def __init__(self, kv: KvCache, sequences: Iterable[KvSequence] = ()) -> None:
        super().__init__(layers=[_Layer(self, index) for index in range(kv.layers)])
        self.kv = kv
        self.sequences = list(sequences)
        lengths = {each.length for each in self.sequences} or {0}
        if len(lengths) > 1:
            raise InvalidError(f"the rows of a batch have one length, not {sorted(lengths)}")
        self._length = lengths.pop()
        self._step: KvStep | None = None
        self._next_layer = 0
        with torch.inference_mode(False):
            self._vectors = [
                torch.from_dlpack(kv.layer(index)).view(-1, kv.head_size)
                for index in range(kv.layers)
            ]

    def _check(self, keys: Any, values: Any, layer: int) -> None:
        kv, pool = self.kv, self._vectors[layer]
        for each in (keys, values):
            found = (each.shape[1], each.shape[3], each.device)
            if (
                found != (kv.heads, kv.head_size, pool.device)
                or torch.promote_types(each.dtype, pool.dtype) != pool.dtype
            ):
                raise InvalidError(
                    f"the KV cache is for {kv.heads} heads of {kv.head_size} {pool.dtype} "
                    f"on {pool.device}, but layer {layer} has {found[0]} of {found[1]} "
                    f"{each.dtype} on {found[2]}"
                )
        if layer not in (0, self._next_layer):
            raise InvalidError(f"layer {layer} came where layer {self._next_layer} was due")
        if (
            pool.is_cuda
            and not layer
            and torch.cuda.current_stream(pool.device).cuda_stream != kv._stream
        ):
            raise InvalidError("the model must run on the stream that the KV cache was made with")

    def _begin_step(self, rows: int, new_tokens: int) -> None:
        self.crop(0)
        if not self.sequences:
            self.sequences = [self.kv.open() for _ in range(rows)]
        if rows % len(self.sequences):
            raise InvalidError(
                f"a cache of {len(self.sequences)} rows cannot serve a batch of {rows}"
            )
        self.batch_repeat_interleave(rows // len(self.sequences))  # generate() expands for beams
        for each in self.sequences:
            each.swap_in()
            each.append(new_tokens)
        self._step = self.kv.step(self.sequences, new_tokens)

        # The place of each vector, as [K,V][row][head][token].
        device, block_tokens = self._vectors[0].device, self.kv.layout.block_tokens
        tables = torch.frombuffer(self._step.tables, dtype=torch.int32).to(device, torch.int64)
        slots = (tables[:, None] * block_tokens + torch.arange(block_tokens, device=device)).view(
            rows, -1
        )
        within = torch.arange(2 * self.kv.heads, device=device).view(2, 1, -1, 1)
        places = slots[None, :, None, : self._length + new_tokens] * (2 * self.kv.heads) + within
        self._all_places, self._new_places = places.flatten(), places[..., self._length :].flatten()

    def _update(self, keys: Any, values: Any, layer: int) -> tuple[Any, Any]:
        self._check(keys, values, layer)
        rows, heads, new_tokens, head_size = keys.shape
        if layer == 0:
            self._begin_step(rows, new_tokens)
        pool = self._vectors[layer]
        fresh = torch.stack([keys, values]).detach().to(pool.dtype).reshape(-1, head_size)
        pool.index_copy_(0, self._new_places, fresh)
        both = pool.index_select(0, self._all_places).view(2, rows, heads, -1, head_size)
        self._next_layer = layer + 1
        if self._next_layer == self.kv.layers:
            self._length += new_tokens
            self._end_step()
        return both[0].to(keys.dtype), both[1].to(values.dtype)

    def _end_step(self) -> None:
        if self._step:
            self._step.done()
        self._step, self._next_layer = None, 0

    def crop(self, tokens_to_remove: int) -> None:
        """Drops so many if it is negative, else keeps so many. 0 only undoes a pass that failed."""
        self._end_step()
        kept = tokens_to_remove if tokens_to_remove > 0 else self._length + tokens_to_remove
        self._length = max(min(int(kept), self._length), 0)
        for each in self.sequences:
            each.truncate(self._length)

    def batch_select_indices(self, indices: Any) -> None:
        old = self.sequences
        if not old:
            return
        rows = torch.arange(len(old))[torch.as_tensor(indices).cpu()].tolist()
        self.sequences = [old[row].fork() for row in rows]
        for each in old:
            each.close()

    def reorder_cache(self, beam_idx: Any) -> None:
        self.batch_select_indices(beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        if repeats != 1:
            self.batch_select_indices(torch.arange(len(self.sequences)).repeat_interleave(repeats))

    def swap_out(self) -> None:
        """To the host tier. The next pass brings the rows back."""
        for each in self.sequences:
            each.swap_out()

    def reset(self) -> None:
        """Closes its sequences, as dropping the cache does."""
        self._end_step()
        for each in self.sequences:
            each.close()
        self.sequences, self._length = [], 0

    def __deepcopy__(self, memo: object) -> PagedCache:
        self.crop(0)
        return PagedCache(self.kv, [each.fork() for each in self.sequences])


def _option(model: Any, options: dict[str, Any], name: str) -> Any:
    given = options.get(name, getattr(options.get("generation_config"), name, None))
    return getattr(model.generation_config, name, None) if given is None else given


def _paddings(model: Any, input_ids: Any, options: dict[str, Any]) -> list[int] | None:
    """The masked tokens at the start of each row, or None if prefixes cannot be reused."""
    rope = str(getattr(model.config.get_text_config(decoder=True), "rope_parameters", ""))
    inputs = {name for name, value in options.items() if torch.is_tensor(value)}
    if (
        inputs - {"attention_mask"}
        or any(_option(model, options, name) for name in _OPTIONS_AGAINST_REUSE)
        or "dynamic" in rope
        or "longrope" in rope  # these turn by the whole length
    ):
        return None
    if "attention_mask" in inputs:
        mask = options["attention_mask"]
        is_left_padded = mask.shape == input_ids.shape and mask.equal(mask.cummax(1).values)
        return (mask == 0).sum(1).tolist() if is_left_padded else None
    pad = _option(model, options, "pad_token_id")
    ends = torch.as_tensor(_option(model, options, "eos_token_id") or []).flatten().tolist()
    infers_a_mask = pad is not None and pad not in ends and bool((input_ids == pad).any())
    return None if infers_a_mask else [0] * len(input_ids)


def generate(
    model: Any,
    kv: KvCache,
    input_ids: Any,
    *,
    salt: Hashable = None,
    adapter: Hashable = None,
    **options: Any,
) -> Any:
    """As `model.generate()`, from the longest prefix that `kv` has. It leaves its own there.

    Name the tenant in `salt`, and in `adapter` anything that changes the model's weights.
    """
    if _option(model, options, "use_cache") is False:
        raise InvalidError("generate() needs use_cache=True")
    paddings = _paddings(model, input_ids, options)
    prompts = input_ids.tolist()
    name = _model_names.setdefault(model, object())
    rows = [
        kv.open(prompt[:-1], salt=salt, adapter=(name, adapter, padding))
        for prompt, padding in zip(prompts, paddings or (), strict=False)
    ]
    hit = min((each.length for each in rows), default=0)
    for each in rows:
        each.truncate(hit)
    cache = PagedCache(kv, rows)
    try:
        output = model.generate(input_ids, past_key_values=cache, **options)
        if rows:
            # Beams end in another order than their rows, so only their prompts are known.
            has_beams = (_option(model, options, "num_beams") or 1) > 1
            texts = prompts if has_beams else getattr(output, "sequences", output)[:, :-1].tolist()
            for row, each in enumerate(cache.sequences):
                each.commit(texts[row * len(texts) // len(cache.sequences)][hit : each.length])
        return output
    finally:
        cache.reset()
