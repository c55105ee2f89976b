"""The ONNX nodes that map a category's spellings to its slot, as `encode_category` does."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial, reduce

import numpy as np

from mlp_accel.kernels.tracing import Value
from mlp_accel.tabular.encoder_tables import CategoryLayout
from mlp_accel.tabular.io.scalars import MISSING_TOKENS
from mlp_accel.tabular.io.schema import Schema
from mlp_accel.tabular.io.vocabulary import BOOLEAN_SPELLINGS, UNKNOWN_CODE, normalize_spelling

from .graph import Graph

NO_SLOT = -1
_FILLER_WORD = "\x1a"


def add_text_lookup(graph: Graph, layout: CategoryLayout, texts: Value, schema: Schema) -> Value:
    """The slot of each text. The texts are normalized only if one has no exact match."""
    from mlp_accel.tabular.io.cells import CellFormat, encode_category  # imports polars

    column = schema.features[layout.feature_index]
    encode = partial(encode_category, column=column, cell_format=CellFormat(schema.missing_tokens))
    spellings = sorted({*column.categories, *MISSING_TOKENS, *schema.missing_tokens})
    exact_codes = {text: encode(text) for text in spellings}
    variants = _list_variants([*column.categories, *schema.missing_tokens, *BOOLEAN_SPELLINGS])
    loose_codes = {  # the missing tokens are case-sensitive, so `exact_codes` has matched them
        text: column.vocabulary.get_code(text) if text in exact_codes else encode(text)
        for text in sorted(set(map(_to_ascii_lower, variants)))
    }
    word_count = 1 + max(len(text.split()) for text in spellings)
    unseen_slot = int(layout.record.compute_slots(np.array([UNKNOWN_CODE]))[0])

    def look_up(keys: Value, codes: dict[str, float], default: int, is_padded: bool) -> Value:
        slots = layout.record.compute_slots(np.array(list(codes.values()))).tolist()
        names = [_pad_words(text, word_count) for text in codes] if is_padded else codes
        return graph.look_up(keys, dict(zip(names, slots, strict=True)), default)

    def fill_slots(slots: Value, other_slots: Value) -> Value:
        return graph.where(slots < np.int64(0), other_slots, slots)

    def add_normalized_lookup() -> Value:
        keys = _add_word_padding(graph, texts, word_count)
        # Any locale other than "C" may be absent where the graph runs.
        lower_keys = graph.add_node(
            "StringNormalizer", keys, case_change_action="LOWER", is_case_sensitive=1, locale="C"
        )
        stripped_slots = fill_slots(exact_slots, look_up(keys, exact_codes, NO_SLOT, True))
        return fill_slots(stripped_slots, look_up(lower_keys, loose_codes, unseen_slot, True))

    exact_slots = look_up(texts, exact_codes, NO_SLOT, False)
    has_mismatch = graph.add_node("ReduceMin", exact_slots, keepdims=0) < np.int64(0)
    return graph.replace_if(has_mismatch, exact_slots, add_normalized_lookup, np.int64)


def _list_variants(spellings: Iterable[str]) -> Iterator[str]:
    """The equivalent spellings that the graph's normalization does not reach."""
    for text in spellings:
        cases = {text, text.lower(), text.upper(), text.title(), normalize_spelling(text)}
        for form in cases | {unicodedata.normalize("NFD", each) for each in cases}:
            yield from (form, form.removesuffix(".0"), form.rstrip("."), f"{form}.0", f"{form}.")


def _to_ascii_lower(text: str) -> str:
    return text.encode().lower().decode()


def _pad_words(text: str, word_count: int) -> str:
    """Exactly `word_count` words, each followed by one space."""
    return "".join(
        f"{word} " for word in [*text.split(), *[_FILLER_WORD] * word_count][:word_count]
    )


def _add_word_padding(graph: Graph, texts: Value, word_count: int) -> Value:
    """Follows `_pad_words`. The filler keeps every index valid, however few words a text has."""
    concatenate = partial(graph.add_node, "StringConcat")
    padded = concatenate(texts, np.array(f" {_FILLER_WORD}" * word_count, object))
    words = concatenate(graph.split_words(padded), np.array(" ", object))
    return reduce(concatenate, (graph.select_columns(words, index) for index in range(word_count)))
