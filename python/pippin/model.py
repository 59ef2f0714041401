"""An open model, and all that it can be asked."""

import contextlib
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from ctypes import byref, c_char_p
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from . import _structs, _text, arrays, hub
from ._decisions import Deciders
from ._embeddings import Embedders
from ._interrupt import interruptible
from ._library import (
    DRAFT_QUANTIZATIONS,
    KV_CACHES,
    MATHS,
    QUANTIZATIONS,
    DraftQuantize,
    Handle,
    KVCache,
    Math,
    PathLike,
    Quantize,
    call,
    choose,
    count,
    decode,
    encode,
    library,
    options,
)
from .errors import ArgumentError, FileError
from .generation import Generation, Sampling, Sessions
from .state import State

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CACHED_CONTEXTS = 2
_LEAST_CACHE_BYTES = 64 << 20


class _Open:
    """Everything that holds the C model, so that dropping this closes it."""

    def __init__(self, path: str, settings: _structs.ModelOptions) -> None:
        self.handle = interruptible(lambda: Handle("model_open", "model_close", encode(path), byref(settings)))
        self.info: _structs.ModelInfo = library().pippin_model_describe(self.handle).contents
        cache_bytes = max(_CACHED_CONTEXTS * self.info.state_bytes, _LEAST_CACHE_BYTES)
        self.cache = Handle("cache_create", "cache_destroy", cache_bytes, parent=self.handle)
        self.sessions = Sessions(self.handle, self.cache)
        self.deciders = Deciders(self.handle, self.cache)
        self.embedders = Embedders(self.handle)
        self.tokenizer_lock = threading.Lock()

    def fetch_named_tokenizer(self) -> None:
        """A package may only name its tokenizer. That is fetched when text is first needed, never for `predict`."""
        with self.tokenizer_lock:
            if self.info.tokenizer_folder or not self.info.tokenizer_name:
                return
            try:
                found = hub.pull(os.fsdecode(self.info.tokenizer_name), files="tokenizer")
            except FileError as error:
                path = os.fsdecode(self.info.path)
                raise FileError(
                    f"{path} has no tokenizer.json beside it (see tokenizer=), and names: {error}"
                ) from None
            call("model_set_tokenizer", self.handle, encode(found.path))
            self.sessions = Sessions(self.handle, self.cache)  # The old ones lack the stop ids that came with it.


class Model:
    """A package, a compiled model, a checkpoint folder, a release folder, or `owner/name[@revision]`.

    Threads may share a model. Pickling it keeps where it is and how it was opened, not its weights.

    package    which of a repository's or a folder's packages: its path there, or a part of it
    function   the one that generates, and that predicts by default
    tokenizer  a folder or a hub name, when the tokenizer is not beside the model
    source     the checkpoint behind a package that lacks its embedding, rotation or tokenizer
    base       of a LoRA adapter, in place of the one that it names
    quantize   what to make of a checkpoint's matrices
    kv_cache   "int8" nearly halves a checkpoint's KV cache
    device     "cpu", "vulkan" or "vulkan:N", as `pippin.devices()` lists them
    context    tokens in a conversation
    draft      for speculative decoding: "auto", "lookup", "mtp", a drafter or a small model; `draft_block`,
               `draft_quantize` and `draft_vocabulary` are the command's options
    """

    def __init__(
        self,
        model: PathLike,
        *,
        package: str | None = None,
        function: str | None = None,
        tokenizer: PathLike | None = None,
        source: PathLike | None = None,
        threads: int | None = None,
        math: Math = "fast",
        quantize: Quantize | None = None,
        kv_cache: KVCache | None = None,
        context: int | None = None,
        draft: PathLike | None = None,
        draft_block: int | None = None,
        draft_quantize: DraftQuantize = "auto",
        draft_vocabulary: int | None = None,
        base: PathLike | None = None,
        device: str | None = None,
    ) -> None:
        settings = options(
            _structs.ModelOptions,
            threads=count("threads", threads, least=0),
            math=choose("math", math, MATHS),
            quantize=choose("quantize", quantize, QUANTIZATIONS),
            kv_cache=choose("kv_cache", kv_cache, KV_CACHES),
            context=count("context", context),
            function=encode(function),
            device=encode(device),
            draft_block=count("draft_block", draft_block),
            draft_quantize=choose("draft_quantize", draft_quantize, DRAFT_QUANTIZATIONS),
            draft_vocabulary=count("draft_vocabulary", draft_vocabulary),
        )
        location = hub.locate(model, package=package, base=base)
        settings.tokenizer, settings.base = encode(location.tokenizer), encode(location.base)
        if tokenizer:
            found = hub.locate(tokenizer, "tokenizer")
            settings.tokenizer, tokenizer = encode(found.path), found.reference
        if source:
            found = hub.locate(source, "checkpoint")
            settings.source, source = encode(found.path), found.reference
        if draft in ("auto", "none", "lookup", "mtp"):
            settings.draft = encode(draft)
        elif draft:
            found = hub.locate(draft)
            settings.draft, draft = encode(found.path), found.reference
        self._opened: _Open | None = _Open(location.path, settings)
        self._path = location.path
        self._reopen = functools.partial(
            type(self),
            location.reference if location.repository else location.folder,
            package=location.package,
            function=function,
            tokenizer=tokenizer,
            source=source,
            threads=threads,
            math=math,
            quantize=quantize,
            kv_cache=kv_cache,
            device=device,
            context=context,
            draft=draft,
            draft_block=draft_block,
            draft_quantize=draft_quantize,
            draft_vocabulary=draft_vocabulary,
            base=hub.spell(base) if base else None,
        )

    def _open(self) -> _Open:
        opened = self._opened
        if not opened:
            raise ArgumentError(f"{self._path}: the model is closed")
        opened.handle.check_process()
        return opened

    def _open_for_text(self) -> _Open:
        opened = self._open()
        opened.fetch_named_tokenizer()
        return opened

    def close(self) -> None:
        """Frees the model, once running calls have returned and its states and unfinished generations are gone."""
        self._opened = None

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], "Model"], tuple[()]]:
        return self._reopen, ()

    def __repr__(self) -> str:
        return f"pippin.Model({self._path!r})"

    @property
    def path(self) -> str:
        """Of the package or the checkpoint folder."""
        opened = self._open()
        return os.fsdecode(opened.info.path)

    @property
    def context(self) -> int | None:
        """Tokens in a conversation; None when this is not a known kind of language model."""
        opened = self._open()
        return int(opened.info.context) or None

    @property
    def threads(self) -> int:
        opened = self._open()
        return int(opened.info.threads)

    @property
    def is_decision(self) -> bool:
        """Whether it has a decision head, and so cannot chat."""
        return bool(library().pippin_model_is_decision(self._open().handle))

    @property
    def is_encoder(self) -> bool:
        """Whether it embeds texts, and so cannot chat."""
        return bool(library().pippin_model_is_encoder(self._open().handle))

    @property
    def functions(self) -> list[str]:
        model = self._open().handle
        names = (library().pippin_model_function(model, i) for i in itertools.count())
        return [name.decode() for name in itertools.takewhile(bool, names)]

    @property
    def inputs(self) -> dict[str, arrays.Feature]:
        return arrays.features(self._open().handle, None, "input")

    @property
    def states(self) -> dict[str, arrays.Feature]:
        return arrays.features(self._open().handle, None, "state")

    @property
    def outputs(self) -> dict[str, arrays.Feature]:
        return arrays.features(self._open().handle, None, "output")

    @property
    def overflow(self) -> str | None:
        """Under math="fp16": the name of the first op so far whose result was too large."""
        model = self._open().handle
        return decode(library().pippin_model_overflow(model, byref(c_char_p())))

    def metadata(self, key: str) -> str | None:
        """An entry of a package's user-defined metadata."""
        model = self._open().handle
        return decode(library().pippin_model_metadata(model, encode(key)))

    def inspect(self) -> dict[str, Any]:
        """The report of `pippin inspect --json`."""
        opened = self._open()

        def work() -> Handle:
            with opened.tokenizer_lock:
                return Handle("model_inspect", "free", opened.handle)

        return interruptible(work).json()

    def prepare(self) -> None:
        """Compiles the function and packs its weights now, and not in the first call. An unknown op is named here."""
        model = self._open().handle
        interruptible(lambda: call("model_prepare", model))

    def make_state(self) -> State:
        return State(self._open().handle)

    def predict(
        self, inputs: Mapping[str, ArrayLike], state: State | None = None, *, function: str | None = None
    ) -> dict[str, NDArray[Any]]:
        """Inputs are converted to their declared types; outputs are float32, int32 or bool. Without a `state`, a
        stateful function starts from zeros."""
        if state and state._model is not self._open().handle:
            raise ArgumentError("the state was made by another model")
        return self._predict(inputs, state, function)

    def _predict(
        self, inputs: Mapping[str, ArrayLike], state: State | None, function: str | None = None
    ) -> dict[str, NDArray[Any]]:
        """Like Core ML, this takes any model's state that has the right names, types and shapes."""
        model, given = self._open().handle, arrays.Inputs(inputs)

        def work() -> Handle:
            with state._lock if state else contextlib.nullcontext():
                memory = state._handle if state else None
                return Handle("predict", "ndarrays_free", model, encode(function), memory, given.items, given.count)

        owner = interruptible(work)
        outputs = owner.view(_structs.Arrays)
        return {item.name.decode(): arrays.wrap(item, owner) for item in outputs.items[: outputs.count]}

    def tokenize(self, text: str, *, parse_special: bool = True, add_special: bool = True) -> list[int]:
        """With the defaults, as the `tokenizers` library does."""
        return _text.encode(self._open_for_text().handle, text, parse_special, add_special)

    def detokenize(self, ids: ArrayLike, *, skip_special: bool = False) -> str:
        return _text.decode(self._open_for_text().handle, ids, skip_special)

    def generate(self, prompt: str | ArrayLike, *, text: bool = True, **sampling: "Unpack[Sampling]") -> Generation:
        """Continues a text or a list of token ids, with no template. Ids with `text=False` fetch no tokenizer."""
        opened = self._open_for_text() if text else self._open()
        ids = self.tokenize(prompt) if isinstance(prompt, str) else prompt
        return Generation(opened.sessions, _text.token_ids(ids), sampling, no_text=not text)

    def chat(
        self,
        messages: str | _text.Messages,
        *,
        variables: Mapping[str, Any] | None = None,
        truncate: bool = False,
        parse_special: bool = False,
        **sampling: "Unpack[Sampling]",
    ) -> Generation:
        """Answers a conversation, or one message. `variables` go to the template; `truncate` drops the oldest turns
        until there is room for `max_new_tokens`. Text such as "<|im_end|>" stays text unless `parse_special`."""
        opened = self._open_for_text()
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        context = opened.info.context
        limit = max(context - (sampling.get("max_new_tokens") or 1), 1) if truncate else context
        ids = _text.encode_chat(opened.handle, turns, variables, limit, truncate, parse_special)
        return self.generate(ids, **sampling)

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt: str | None = None,
        prompt_name: str | None = None,
        truncate: bool = False,
        normalize: bool = False,
        parse_special: bool = False,
    ) -> NDArray[Any]:
        """An encoder's float32 embeddings: a row for each text, or one vector for a lone string.

        `prompt`, or the model's prompt of that name, goes before each text. A text past the model's length raises
        unless `truncate`. `normalize` scales to length 1 where the model does not.
        """
        rows = self._open_for_text().embedders.embed(
            [texts] if isinstance(texts, str) else texts,
            prompt=encode(prompt),
            prompt_name=encode(prompt_name),
            truncate=truncate,
            normalize=normalize,
            parse_special=parse_special,
        )
        return rows.reshape(-1) if isinstance(texts, str) else rows

    def system_one(
        self,
        state: object,
        questions: Mapping[str, Any] | None = None,
        *,
        temperature: float | None = None,
        strict: bool = False,
        parse_special: bool = False,
    ) -> dict[str, Any]:
        """Answers choice, yes/no and score questions about `state`, with the reply of `pippin decide`.

        A bad question gets an answer with an "error" code; with `strict` it raises, naming the cause. Text such as
        "<|im_end|>" stays text unless `parse_special`. A model from `pippin fit` needs no `questions`.
        """
        reply, problems = self._open_for_text().deciders.decide(state, questions, temperature, parse_special)
        if strict and problems:
            raise ArgumentError("; ".join(problems))
        return reply
