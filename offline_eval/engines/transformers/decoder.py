"""Runs a batch of requests through a transformers model, one token at a time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from offline_eval.config.validation import as_list
from offline_eval.core.messages import ChatRequest, Completion
from offline_eval.engines import heartbeat
from offline_eval.engines.chat.prompts import Prompter
from offline_eval.engines.chat.templating import Prompt
from offline_eval.engines.launch import PREFILL_TOKENS, USUAL_CONTEXT, Launch
from offline_eval.engines.torch_models import update_threads, upload
from offline_eval.engines.transformers.kv_batch import SPARE_COLUMNS, KVBatch
from offline_eval.engines.transformers.prefixes import BLOCK, Prefixes, keys_of
from offline_eval.engines.transformers.rows import BatchRow, Ended, Inputs, Lane, advance, collate
from offline_eval.engines.transformers.tiles import known_tiles, tile_keys
from offline_eval.util.errors import InputError
from offline_eval.util.memory import free_ram

_CACHE_SHARE = 0.5  # on a CPU, of the memory that is free once the model is loaded
_SPARE_SHARE = 0.25  # of the cache (on a GPU, past one context), kept for later prompts
_WITH_SPARE_ROWS = 1.5  # what a small batch's cache can take, against what its rows need
_KEPT = {"cpu": 1, "cuda": 1 / 8}  # of a batch's most tokens, kept for later prompts
_RESTORED_SHARE = 1 / 8  # on a CPU, of the cache, restored at once; that holds three copies of it
_MIN_SHARED = 3  # blocks in common, for a row to wait for another row's prefill
_MAX_SUFFIX = 8192  # tokens after a cached prefix; their mask grows quadratically
_OF_THE_PROMPT = ChatRequest.model_fields.keys() - {"sampling", "seed", "logprobs", "look_ahead"}


class TransformersDecoder:
    def __init__(self, model: Any, prompter: Prompter, launch: Launch) -> None:
        self._model = model
        self._prompter = prompter
        self._launch = launch
        self._tokenizer = prompter.tokenizer
        self._context = min(prompter.context, launch.max_context or USUAL_CONTEXT)  # as estimated
        ends = [self._tokenizer.eos_token_id, *as_list(model.generation_config.eos_token_id)]
        self._end_tokens = list(dict.fromkeys(token for token in ends if token is not None))
        self._lanes: list[Lane] = []
        self._batch: KVBatch | None = None
        self._prepared = WeakValueDictionary[str, BatchRow]()  # rows that have not ended
        names = ("image_token", "audio_token")
        marks = filter(None, (getattr(prompter.processor, name, None) for name in names))
        self._marks = {self._tokenizer.convert_tokens_to_ids(str(mark)) for mark in marks}
        crosses = getattr(model.config.get_text_config(), "cross_attention_layers", None)
        probe = self._probe()
        self._stackable = probe.stackable and not crosses
        self._token_bytes = max(1, probe.token_bytes)
        self._cache_tokens, kept = self._budget(self._token_bytes)
        kept = min(kept, launch.max_batch_tokens * _KEPT[launch.device])
        shapes = probe.shapes if self._stackable else []
        self._prefixes = Prefixes(model, shapes, int(kept) if shapes and launch.reuse else 0)

    def _budget(self, token_bytes: int) -> tuple[float, float]:
        """The tokens of cache for the batch, and for the prompts that are kept.

        Going over restarts the batch on a GPU, and gets the process killed on a CPU.
        """
        launch = self._launch
        if launch.device == "cpu":
            free = free_ram() * _CACHE_SHARE * launch.cpu_share
            return free / token_bytes / _WITH_SPARE_ROWS, free / token_bytes * _SPARE_SHARE
        if launch.cache_bytes is None:
            return math.inf, math.inf
        tokens = max(self._context, launch.cache_bytes / token_bytes)
        kept = (tokens - self._context) * _SPARE_SHARE
        return (tokens - kept) / _WITH_SPARE_ROWS, kept

    def prepare(self, request: ChatRequest) -> BatchRow:
        """Samples of one request differ only in their seed, and so are prepared once."""
        asked = request.model_dump_json(include=_OF_THE_PROMPT)
        twin = self._prepared.get(asked) if self._launch.reuse else None
        row = replace(twin, request=request, known=0) if twin else self._read(request)
        self._prepared[asked] = row
        row.lanes = self._lanes_for(row)
        return row

    def _lanes_for(self, row: BatchRow) -> int:
        """A look-ahead is narrowed to what fits. It is then as true, and less precise."""
        if not (sought := row.request.look_ahead):
            return 1
        by_batch = self._launch.max_batch_tokens / row.prompt_tokens
        by_cache = self._cache_tokens / (row.prompt_tokens + row.max_new_tokens + SPARE_COLUMNS)
        return max(1, int(min(sought.width, self._launch.batch_limit, by_batch, by_cache)))

    def _read(self, request: ChatRequest) -> BatchRow:
        prompt = self._prompter.render(request)
        inputs = self._encode(prompt)
        ids = inputs.tensors["input_ids"][0].tolist()
        bare = replace(prompt, images=[], audio=[])  # decoded photographs would fill the memory
        row = BatchRow(request, bare, ids, len(ids), self._prompter, inputs, layout=inputs.layout)
        if prompt.images or prompt.audio:
            items = (item for said in request.messages for item in (*said.images, *said.audio))
            row.media = " ".join(item.digest for item in items).encode()
            # Without its media, a prompt has one token in place of each, and the same text after.
            plain = self._prompter.tokenize(prompt.text)
            pairs = zip(ids[::-1], plain[::-1], strict=False)
            same = (a == b and a not in self._marks for a, b in pairs)
            row.media_end = len(ids) - (sum(takewhile(bool, same)) if self._marks else 0)
        return row

    def width(self, row: BatchRow) -> int:
        return len(row.prompt_ids)

    def room_for(self, waiting: Sequence[BatchRow]) -> int:
        if self._lanes and not self._stackable:
            return 0
        running = {lane.row: len(lane.tokens) for lane in self._lanes}
        lanes = sum(row.lanes for row in running)
        width = self._batch.width if self._batch else 0
        growth = max((row.max_new_tokens - said for row, said in running.items()), default=0)
        most, tokens = self._launch.max_batch_tokens, self._cache_tokens
        if self._launch.device == "cpu":  # other programs may have taken memory since the start
            tokens = min(tokens, len(self._lanes) * width + self._budget(self._token_bytes)[0])
        elif not self._stackable:  # all are read at once, and the estimate covers one context
            most = min(most, max(self._context, PREFILL_TOKENS["cuda"]))
        for count, row in enumerate(waiting):
            width = max(width, len(row.prompt_ids))
            lanes += row.lanes
            growth = max(growth, row.max_new_tokens)
            needed = lanes * (width + growth + SPARE_COLUMNS)
            widest = max(self._launch.batch_limit, len(running) + count + 1)
            is_full = lanes > widest or lanes * width > most or needed > tokens
            too_big = is_full and lanes > row.lanes
            if too_big or (row.layout != waiting[0].layout and not self._stackable):
                return count
        return len(waiting)

    @torch.inference_mode()
    def step(self, joining: Sequence[BatchRow]) -> Ended:
        update_threads()
        if joining:
            return self._admit(joining)
        assert self._batch is not None
        logits = self._batch.decode(self._model, [lane.tokens[-1] for lane in self._lanes])
        return self._extend(0, list(enumerate(self._lanes)), logits)

    def reset(self) -> None:
        self._lanes, self._batch = [], None
        self._prefixes.clear()
        torch.cuda.empty_cache()

    def check(self) -> None:
        self._probe()

    @torch.inference_mode()
    def _probe(self) -> KVBatch:
        batch, _ = self._prefill([self._encode(Prompt("Hello there", []))])
        batch.decode(self._model, [0])
        if batch.stackable and batch.cache.get_seq_length() != batch.width:
            source = self._launch.checkpoint.source
            raise InputError(f"{source} does not use the cache that it is given")
        return batch

    def _admit(self, joining: Sequence[BatchRow]) -> Ended:
        """Prefill each distinct prompt once. `_extend` then copies its cache for its other rows."""
        twins: dict[object, list[BatchRow]] = defaultdict(list)
        for row in joining:
            twins[(*row.prompt_ids, row.media) if self._launch.reuse else row].append(row)
        sharing = {rows[0]: rows for rows in twins.values()}
        first, left = len(self._lanes), list(sharing)
        batches, logits = [self._batch] if self._batch else [], []
        starting: list[tuple[int, Lane]] = []
        while left:
            group = self._next_group(left) if self._stackable else left
            left = [row for row in left if row not in group]
            for row in group:
                lanes = [self._start(twin) for twin in sharing[row]]
                starting += [(len(self._lanes), lane) for lane in lanes]
                self._lanes.append(lanes[0])
            update_threads()
            heartbeat.beat()
            batch, group_logits = self._prefill_group(group)
            for index, row in enumerate(group):
                self._prefixes.keep(batch, index, row.keys)
                for twin in sharing[row]:
                    twin.inputs = None
            batches.append(batch)
            logits.append(group_logits)
        self._batch = KVBatch.stack(batches) if self._stackable else batches[0]
        of_each = upload([slot - first for slot, _ in starting], logits[0].device, np.int64)
        return self._extend(first, starting, torch.cat(logits)[of_each])

    def _start(self, row: BatchRow) -> Lane:
        row.start(lambda: self._vocabulary)
        if not row.request.look_ahead:
            return Lane(row, row.sampler)
        row.looking = row.walk(self._prompter.tokenize, self._end_tokens, row.lanes)
        (root,) = row.looking.branches
        row.sampler.random.seed(root.seed)
        return Lane(row, row.sampler, root)

    def _next_group(self, rows: Sequence[BatchRow]) -> list[BatchRow]:
        """The rows to prefill next. One that shares a prefix with them waits to reuse it."""
        for row in rows:
            row.known = self._prefixes.known(row.keys, row.media_end)
            if row.unread > _MAX_SUFFIX:
                row.known = 0
        group: list[BatchRow] = []
        pending: set[bytes] = set()
        on_card = self._launch.device == "cuda"
        for row in sorted(rows, key=lambda row: (row.kind, row.unread)):
            # On a card memory is the limit, and a cached prefix is copied for each of its rows.
            longest = max(map(self.width, [*group, row])) if on_card else row.unread
            padded = (len(group) + 1) * longest
            restored = (len(group) + 1) * max(member.known for member in (*group, row)) * BLOCK
            too_big = padded > PREFILL_TOKENS[self._launch.device]
            too_big |= not on_card and restored > self._cache_tokens * _RESTORED_SHARE
            if group and (too_big or row.kind != group[0].kind):
                break
            ahead = max(row.known + _MIN_SHARED, row.media_end // BLOCK + 1)
            if pending.isdisjoint(row.keys[ahead - 1 : ahead]):
                group.append(row)
                pending.update(row.keys[row.known :])
        return group

    def _prefill_group(self, group: Sequence[BatchRow]) -> tuple[KVBatch, Tensor]:
        if not group[0].known:
            # A row that starts over, after its batch has failed, is prepared again.
            render = self._prompter.render
            return self._prefill([row.inputs or self._encode(render(row.request)) for row in group])
        known = [row.keys[: row.known] for row in group]
        rests = [row.prompt_ids[row.known * BLOCK :] for row in group]
        return self._prefixes.prefill(known, rests, self._tokenizer.pad_token_id)

    def _encode(self, prompt: Prompt) -> Inputs:
        tensors = {
            name: value.to(self._model.dtype) if value.is_floating_point() else value
            for name, value in self._prompter.encode([prompt]).items()
        }
        return Inputs(tensors, tile_keys(self._model, tensors))

    def _prefill(self, inputs: Sequence[Inputs]) -> tuple[KVBatch, Tensor]:
        with known_tiles([key for prompt in inputs for key in prompt.tiles]):
            return KVBatch.prefill(self._model, collate(inputs, self._tokenizer.pad_token_id))

    def _extend(self, first: int, placed: Sequence[tuple[int, Lane]], logits: Tensor) -> Ended:
        """Give a token to these lanes, each with its cache row. Rows before `first` wait."""
        old, batch = self._lanes, self._batch
        assert batch is not None
        grown, ended = advance([lane for _, lane in placed], logits, self._end_tokens)
        answered = {row for row, outcome in ended if isinstance(outcome, Completion)}
        for slot, (row, _, branch) in placed:
            if row in answered and not branch:  # a later turn starts with it all
                said = [*row.prompt_ids, *row.tokens[:-1]]
                self._prefixes.keep(batch, slot, keys_of(said, row.media))

        def differing(one: int, other: int) -> int | None:
            return len(old[one].tokens) if old[one].row is old[other].row else None

        lanes = [*old[:first], *(lane for _, lane in grown)]
        sources = [*range(first), *(placed[index][0] for index, _ in grown)]
        if not lanes:
            self._batch = None
        elif sources != list(range(len(old))):
            lanes = [lanes[index] for index in batch.keep(sources, logits.device, differing)]
        self._lanes = lanes
        return ended

    @cached_property
    def _vocabulary(self) -> Any:
        import llguidance.hf

        size = max(self._model.config.get_text_config().vocab_size, len(self._tokenizer))
        return llguidance.hf.from_tokenizer(self._tokenizer, size, self._end_tokens)
