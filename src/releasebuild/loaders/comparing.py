"""Compares the outputs of a release with those of the model that was trained."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

import torch

from releasebuild.loaders import running
from releasebuild.loaders.models import read_json
from releasebuild.loaders.protocol import Request, Result
from releasebuild.loaders.running import (
    Fingerprint,
    Run,
    Tensors,
    coarsest,
    fingerprints,
    load,
    make_inputs,
    rounded,
    run,
)
from releasebuild.loaders.tokens import check_stopping, compare_tokenizers, load_tokenizer

Compared = Generator[Result, None, list[Tensors]]
"""Yields the results, and returns the inputs."""

_MULTIPLE = 3
"""An honest export differs by about as much as rounding causes. One that rounds twice differs by a little more."""
_FLOAT32_NOISE = 1e-4
"""As a share of a typical output: what another order of the same sums may change."""
_RECORDED_NOISE = 1e-3
"""The same for another machine, and for numbers that went through JSON."""
_SHOWN = 8


def compare(release: Path, request: Request) -> Iterator[Result]:
    """Each model is a temporary, so that only one is in memory at a time."""
    tokenizer = load_tokenizer(release, request)
    theirs = load_tokenizer(Path(request.reference), request) if request.reference else None
    if theirs is not None:
        yield from compare_tokenizers(tokenizer, theirs, request.prompts)
    encoder = tokenizer if theirs is None else theirs
    prompts = [] if encoder is None else [encoder.encode(text) for text in request.prompts]
    if request.reference:
        inputs = yield from _with_reference(release, Path(request.reference), prompts, request)
    elif request.expected:
        inputs = yield from _with_record(release, request.expected, request)
    else:
        inputs = None
        yield Result("note", "not compared: neither reference nor expected is set")
    is_chat = tokenizer is not None and tokenizer.chat_template
    # Users run it in its own type, and float16 overflows where float32 does not.
    if (dtype := running.stored_dtype(release)) == torch.float16 or is_chat or inputs is None:
        model = load(release, request, dtype)
        if not _is_finite(run(model, inputs or make_inputs(model, prompts))):
            yield Result("different-logits", f"its outputs are not finite in {_name(dtype)}")
        elif is_chat and model.can_generate() and not model.config.is_encoder_decoder:
            yield from check_stopping(model, tokenizer, request)


def _with_reference(release: Path, reference: Path, prompts: Sequence[Sequence[int]], request: Request) -> Compared:
    ours, theirs = running.stored_dtype(release), running.stored_dtype(reference)
    model = load(reference, request)
    inputs = make_inputs(model, prompts)
    wanted = run(model, inputs)
    model = rounded(model, ours, merge=not running.is_adapter(release))
    honest, honest_weights = run(model, inputs), fingerprints(model)
    del model
    model = load(release, request)
    got, weights, noise = run(model, inputs), fingerprints(model), _gaps(honest, wanted)
    if coarsest(ours, theirs) != ours:  # the reference is the rounded one
        extra = _gaps(run(rounded(model, theirs, merge=False), inputs), got)
        noise = {name: max(gap, extra.get(name, 0)) for name, gap in noise.items()}
    moved = _moved_weights(weights, honest_weights, coarsest(ours, theirs))
    result = _judge(release, got, wanted, noise, _FLOAT32_NOISE, request, "the reference")
    # Rounding only excuses a difference if the weights do differ, and by no more than rounding.
    if result.name == "note" and request.tolerance is None and (moved or _are_equal(weights, honest_weights)):
        closer = _judge(release, got, honest, {}, _FLOAT32_NOISE, request, f"the reference in {_name(ours)}")
        result = result if closer.name == "note" else closer
    causes = _changed_settings(got.settings, wanted.settings)[:_SHOWN]
    if moved:
        more = f" and {len(moved) - 3:,} more" if len(moved) > 3 else ""
        causes.append(f"weights that differ by more than rounding: {', '.join(moved[:3])}{more}")
    yield result if result.name == "note" else result._replace(message="\n".join([result.message, *causes]))
    return inputs


def _moved_weights(ours: Mapping[str, Fingerprint], theirs: Mapping[str, Fingerprint], dtype: Any) -> list[str]:
    share = max(8 * torch.finfo(dtype).eps, _FLOAT32_NOISE)
    return [
        name
        for name, (shape, _, sample) in theirs.items()
        if name in ours and ours[name].shape == shape
        if (ours[name].sample - sample).abs().max() > share * sample.abs().max() + 1e-6
    ]


def _are_equal(ours: Mapping[str, Fingerprint], theirs: Mapping[str, Fingerprint]) -> bool:
    return {name: each.checksum for name, each in ours.items()} == {name: e.checksum for name, e in theirs.items()}


def _with_record(release: Path, record: Mapping[str, Any], request: Request) -> Compared:
    """The parent has checked the record, and made each field a list of rows."""
    model = load(release, request)
    inputs = make_inputs(model, record["input_ids"], seeded=False)
    got = run(model, inputs)
    del model
    rows = [torch.tensor(row, dtype=torch.float32) for row in record["last_logits"]]
    if not all(logits.shape[-1] == len(rows[0]) for logits in got.outputs.get("logits", [torch.empty(0)])):
        yield Result("different-logits", f"does not give the {len(rows[0]):,} logits that expected has in a row")
        return inputs
    # Logits that were computed in 16 bits fit into 16 bits.
    exact = [half for half in (torch.bfloat16, torch.float16) if all(row.to(half).float().equal(row) for row in rows)]
    dtype = coarsest(running.stored_dtype(release), *exact)
    noise = {} if dtype == torch.float32 else _gaps(run(load(release, request, dtype), inputs), got)
    last = Run({"logits": [logits.flatten(end_dim=-2)[-1] for logits in got.outputs["logits"]]}, {})
    yield _judge(release, last, Run({"logits": rows}, {}), noise, _RECORDED_NOISE, request, "the expected logits")
    return inputs


def _judge(
    release: Path, got: Run, wanted: Run, noise: Mapping[str, float], floor: float, request: Request, other: str
) -> Result:
    if not (gaps := _gaps(got, wanted)):
        return Result("different-logits", f"has no output in common with {other}: {', '.join(got.outputs)}")
    if not _is_finite(got):
        return Result("different-logits", "its outputs are not finite in float32")
    if request.tolerance is not None:  # it is stated for logits, and the states inside have another scale
        gaps = {name: gap for name, gap in gaps.items() if "logits" in name} or gaps
    limits = {
        name: max(_MULTIPLE * _finite(noise.get(name, 0)), floor * _typical(wanted.outputs[name]))
        if request.tolerance is None
        else request.tolerance
        for name in gaps
    }
    name = next((name for name in gaps if gaps[name] > limits[name]), next(iter(gaps)))
    gap, limit = gaps[name], limits[name]
    if gap == torch.inf:
        message = f"its output {name} cannot be compared with {other}: another shape, or not finite"
        return Result("different-logits", message)
    sizes = f"the largest difference in {name} is {gap:.3g}, and the tolerance is {limit:.3g}"
    if gap <= limit:
        return Result("note", f"agrees with {other}: {sizes}")
    is_quantised = read_json(release / "config.json").get("quantization_config") and request.tolerance is None
    hint = "for a quantised model, set tolerance to the difference that you accept" if is_quantised else None
    return Result("different-logits", f"differs from {other}: {sizes}", hint=hint)


def _gaps(got: Run, wanted: Run) -> dict[str, float]:
    """The largest difference in each output that both have."""
    shared = [name for name in wanted.outputs if name in got.outputs]
    return {name: max(starmap(_gap, zip(got.outputs[name], wanted.outputs[name], strict=True))) for name in shared}


def _gap(ours: Any, theirs: Any) -> float:
    if ours.dim() == 3:  # a release may pad its vocabulary
        ours = ours[..., : theirs.shape[-1]]
    if ours.shape != theirs.shape:
        return float("inf")
    return float((ours - theirs).abs().masked_fill(ours == theirs, 0).nan_to_num(torch.inf, torch.inf).max())


def _finite(noise: float) -> float:
    """Where rounding overflows, it excuses nothing."""
    return noise if noise < torch.inf else 0


def _typical(tensors: Sequence[Any]) -> float:
    sizes = tensors[0].abs()
    return float(sizes[sizes > 0].median().nan_to_num(0, 0))


def _is_finite(done: Run) -> bool:
    return all(tensor.isfinite().all() for tensors in done.outputs.values() for tensor in tensors)


def _name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _changed_settings(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> list[str]:
    """A merged model has none of its adapter's settings, and that is no change."""
    is_merged = ("peft_type" in ours) != ("peft_type" in theirs)
    keys = ours.keys() & theirs.keys() if is_merged else ours.keys() | theirs.keys()
    return [
        f"{key} is {ours.get(key)!r:.60}, and {theirs.get(key)!r:.60} in the reference"
        for key in sorted(keys)
        if ours.get(key) != theirs.get(key)
    ]
