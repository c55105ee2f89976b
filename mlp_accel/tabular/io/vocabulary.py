"""Decides which spellings denote the same category or class."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

_BOOLEAN_PAIRS = (("true", "false"), ("yes", "no"), ("y", "n"), ("t", "f"), ("1", "0"))
BOOLEAN_SPELLINGS = {text: text == pair[0] for pair in _BOOLEAN_PAIRS for text in pair}
UNKNOWN_CODE = -1
RARE_SPELLING_FRACTION = 0.05
_NUMBER = re.compile(r"[+-]?\d{1,15}([.,]\d*)?(e[+-]?\d{1,2})?")
_ZERO_FRACTION = re.compile(r"[.,]0*$")


def normalize_spelling(text: str) -> str:
    """A key that ignores letter case, spacing, Unicode form, and the notation of a number."""
    key = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return repr(float(key.replace(",", "."))) if _NUMBER.fullmatch(key) else key


def _normalize_without_period(text: str) -> str:
    return normalize_spelling(text.rstrip(".") or text)


def _get_boolean_key(text: str) -> str:
    return _ZERO_FRACTION.sub("", text.strip().lower())


def parse_boolean(text: str) -> bool | None:
    return BOOLEAN_SPELLINGS.get(_get_boolean_key(text))


def are_booleans(spellings: Collection[str]) -> bool:
    """Whether all spellings are booleans. Letters such as N and F (near, far) need a partner."""
    if len(spellings) > 50:
        return False
    keys = set(map(_get_boolean_key, spellings))
    if not keys or not keys <= BOOLEAN_SPELLINGS.keys():
        return False
    letters = {key for key in keys if key in "yntf"}
    has_word = any(len(key) > 1 for key in keys)
    return has_word or letters in ({"y", "n"}, {"t", "f"}, {"y"}, set())


class Vocabulary:
    """Maps a spelling to the index of a known category or class.

    Parameters
    ----------
    levels : sequence
        The known values.
    ignore_trailing_period : bool, default True
        Whether ">50K." matches ">50K".
    """

    def __init__(self, levels: Sequence[object], ignore_trailing_period: bool = True) -> None:
        self._normalize = (
            _normalize_without_period if ignore_trailing_period else normalize_spelling
        )
        self.exact_codes = {str(level): code for code, level in enumerate(levels)}
        self._loose_codes = {
            self._normalize(text): code for text, code in reversed(self.exact_codes.items())
        }
        self._boolean_codes = self._find_boolean_codes()

    def _find_boolean_codes(self) -> dict[bool | None, int]:
        """Words such as yes and no are booleans beside other levels too; 0 and 1 are not."""
        booleans = [text for text in self.exact_codes if parse_boolean(text) is not None]
        codes = {parse_boolean(text): self.exact_codes[text] for text in booleans}
        other_count = len(self.exact_codes) - len(booleans)
        is_word_pair = len(codes) == 2 and all(map(str.isalpha, booleans)) and other_count <= 3
        is_unambiguous = len(codes) == len(booleans) and are_booleans(booleans)
        return codes if is_unambiguous and (is_word_pair or not other_count) else {}

    def get_code(self, text: str) -> int:
        """The index of the level, or `UNKNOWN_CODE`."""
        for spelling in text, text.removesuffix(".0"):
            if spelling in self.exact_codes:
                return self.exact_codes[spelling]
        code = self._loose_codes.get(self._normalize(text))
        return self._boolean_codes.get(parse_boolean(text), UNKNOWN_CODE) if code is None else code


def merge_spellings(spellings: Sequence[str], counts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The sorted levels, each in its most frequent spelling, and the level of each spelling.

    The differences between short codes (AA, Aa) and numeric codes (1.1, 1.10, 01.1) can be
    significant, so such a spelling is merged only if it is rare.
    """
    is_boolean = are_booleans(spellings)
    most_frequent: dict[object, int] = {}
    variants: dict[str, int] = {}
    levels = [""] * len(spellings)
    for index in sorted(range(len(spellings)), key=lambda i: (-counts[i], spellings[i])):
        text = spellings[index]
        key = _normalize_without_period(text)
        main_index = most_frequent.setdefault(parse_boolean(text) if is_boolean else key, index)
        is_frequent = counts[index] > max(1, RARE_SPELLING_FRACTION * counts[main_index])
        if is_boolean or not (is_frequent or main_index == index):
            pass
        elif _NUMBER.fullmatch(text):
            variant = _ZERO_FRACTION.sub("", text.lstrip("+")).replace(",", ".")
            main_index = variants.setdefault(variant, index)
        elif len(key) <= 2:
            main_index = index
        levels[index] = spellings[main_index]
    categories = sorted({level for level, count in zip(levels, counts, strict=True) if count})
    codes = {level: code for code, level in enumerate(categories)}
    return categories, np.array([codes.get(level, UNKNOWN_CODE) for level in levels], np.int32)
