"""Infer the role of a feature column (text, category, tags and so on) from its cells and name."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from pyg_rec.data.attributes import Role
from pyg_rec.data.reading.cells import is_list, is_text, matching, try_cast
from pyg_rec.data.reading.features import NO_VALUE, PRINTED_LIST, split_cells
from pyg_rec.data.time_units import time_unit


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_TEXT = _words(
    "title name description desc summary abstract overview synopsis plot text headline body "
    "tagline caption bio about notes"
)
_TAGS = _words("tags tag keywords genres categories labels topics interests")
_CATEGORIES = _TAGS | _words(
    "category subcategory cat genre brand type kind class group department dept aisle section "
    "segment color colour material style gender sex occupation country region state city zip "
    "zipcode postcode postal language author artist director publisher manufacturer seller vendor "
    "supplier store shop"
)
_IDS = _words("id ids uid uuid guid code key no sku ean upc gtin isbn asin barcode index idx")
_PERSONAL = _words("name firstname lastname surname username phone mobile address street password")
_DATES = _words("date created updated added released published joined")
_TIMES = _words("time timestamp ts at day")
_COUNTS = _words("count num n total share rate score size price")
_VERSIONS = _words("version ver revision firmware")

_LINK = r"(?i)^([a-z][a-z0-9]+://|www\.)|^\S+\.(jpe?g|png|gif|webp|svg|html?|pdf)$"
_EMAIL = r"^[^@\s]+@[^@\s]+\.\w+$"
_NESTED = r"""^\[?\{\s*['"][^'"]*['"]\s*:"""
_CODE = r"^[\w.:/#-]*\d[\w.:/#-]*$"
_NUMBER = r"^[-+\x{2212}]?\p{Sc}? ?-?[.,]?\d[\d.,' \x{a0}\x{202f}]*([eE][-+]?\d+)? ?\p{Sc}?$"
_NUMBERED = r"^\d+(\.[12]?\d)?$"  # Such as 1.9 and 1.10. Prices also have 1.05, 1.50 or 1.99.
_PHRASE = r"(\S+\s+){5}\S"  # Few categories or tags have so many words.
_DECIMAL = r"-?\d*\.\d+([eE][-+]?\d+)?"
_VECTOR = rf"^{_DECIMAL}([,;| ]+{_DECIMAL}){{2,}}$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_DATE = (
    rf"(?i)^([a-z]{{3,9}},? )?(\d{{4}}[./年-] ?\d\d?[./月-] ?\d\d?日?"
    rf"|\d\d?[./-] ?\d\d?[./-] ?\d{{4}}|\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d"
    rf"|\d\d?[a-z]{{0,2}}[ ./-]+{_MONTH}[ .,/-]+\d{{2,4}}"
    rf"|{_MONTH}[ .]+\d\d?[a-z]{{0,2}},? \d{{4}})([ T,]+\d.{{0,40}})?$"
)
_MOST = 0.9  # This share of the cells decides, so numbers with a stray word are still numbers.
_FEW = 20  # Up to this many distinct values are categories, if any of them repeats.
_FEWEST_NUMBERS = 4  # In a short column, this many numbers outweigh one stray word.
_SAMPLE = 2000


def reason_to_leave_out(name: str, cells: pa.Array, node_type: str) -> str | None:
    """Return why a model could learn nothing from the column, or ``None`` if it could."""
    values, words = cells.drop_null(), _words_of(name)
    if len(values) == 0:
        return "empty"
    if is_list(values):
        values = split_cells(values, "")[1].drop_null()
        return "empty" if len(values) == 0 else _unusable(values)
    if reason := _unusable(values):
        return reason
    count = pc.count_distinct(values).as_py()
    if count == 1 and len(values) == len(cells):
        return "constant"
    if node_type == "user" and words & _PERSONAL and not words & _CATEGORIES:
        return "personal details"
    if count < _MOST * len(values) or words & (_TEXT | _CATEGORIES):
        return None
    text = _sample(values).cast(pa.large_string())
    if is_row_numbers(name, cells) or (words & _IDS and _share(text, r"^\S+$") >= _MOST):
        return "ids"
    if _share(text, _DATE) >= _MOST or pa.types.is_temporal(values.type):
        return None
    if _share(text, _NUMBER) >= _MOST:  # Barcodes are long, and all of one length.
        is_long = _share(text, r"^\d{9,}$") == 1 and len(pc.utf8_length(text).unique()) == 1
        return "ids" if is_long and not _are_times(words, text) else None
    return "ids" if _share(text, _CODE) >= _MOST and _share(text, r"^.{5}") >= _MOST else None


def is_row_numbers(name: str, cells: pa.Array) -> bool:
    """Whether this is the column that pandas, R and spreadsheets write before the others."""
    if not re.fullmatch(r"(?i)column 0|unnamed: 0|index|row|#|__index_level_0__", name):
        return False
    is_whole = pa.types.is_integer(cells.type) or (is_text(cells) and _share(cells, r"^\d+$") == 1)
    return is_whole and len(cells.unique()) == len(cells)


def infer_role(name: str, cells: pa.Array) -> Role:
    values, words = cells.drop_null(), _words_of(name)
    sample = _sample(values)
    if is_list(values) or (is_text(values) and _share(sample, PRINTED_LIST) == 1):
        return "vector" if _are_vectors(*split_cells(sample, ",")) else "tags"
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return "date"
    if pa.types.is_duration(values.type):
        return "number"
    text = pc.utf8_normalize(sample.cast(pa.large_string()), "NFKC")  # Full-width digits.
    text = text.filter(~matching(text, NO_VALUE))
    if _share(text, _DATE) >= _MOST or _are_times(words, text):
        return "date"
    if _share(text, _VECTOR) >= _MOST:
        return "vector"
    if is_text(values) and words & _TAGS and tag_separator(values) is not None:
        return "tags"
    numbers = text.filter(matching(text, _NUMBER))
    has_one_stray = len(numbers) == len(text) - 1 >= _FEWEST_NUMBERS
    if has_one_stray or _share(text, _NUMBER) >= _MOST:
        is_label = bool(words & (_CATEGORIES | _IDS)) and not words & _COUNTS
        if is_text(values) and not words & _COUNTS and _are_dotted_codes(words, values, is_label):
            return "category"
        is_whole = _share(numbers, r"^\d+(\.0)?$") >= _MOST
        return "category" if is_whole and (is_label or _share(text, r"^0\d\d")) else "number"
    return _role_of_words(words, values) if is_text(values) else "category"


def tag_separator(cells: pa.Array) -> str | None:
    """Return the mark between a cell's tags. Where any cell has a |, a comma is part of a tag."""
    marks = (mark for mark in "|;," if is_text(cells) and matching(cells, f"[{mark}]").any())
    return next(marks, None)


def _role_of_words(words: frozenset[str], values: pa.Array) -> Role:
    if words & _TEXT and not words & _CATEGORIES:
        return "text"
    count, share_with_pipe = pc.count_distinct(values).as_py(), _share(values, r"\|")
    repeats = 2 * count <= len(values) or count <= min(_FEW, max(len(values) - 1, 1))
    is_label = repeats or bool(words & (_CATEGORIES | _IDS))
    pieces = split_cells(_sample(values), r"\|")[1]
    if _share(pieces, _PHRASE) > 0.25:
        return "category" if words & _CATEGORIES and not words & _TEXT else "text"
    if share_with_pipe > (0 if is_label else 1 - _MOST):
        return "tags"
    return "category" if is_label else "text"


def _are_dotted_codes(words: frozenset[str], values: pa.Array, is_label: bool) -> bool:
    """Whether 1.1 and 1.10 differ here, as versions do, unlike the prices 2.5 and 2.50."""
    if words & _VERSIONS:
        return True
    texts = values.unique()
    padded = texts.filter(matching(texts, r"^\d+\.\d*[1-9]0+$"))
    has_both = pc.any(pc.is_in(pc.utf8_rtrim(padded, "0"), texts), min_count=0).as_py()
    return has_both and (is_label or _share(texts, _NUMBERED) == 1)


def _are_vectors(rows: np.ndarray, values: pa.Array) -> bool:
    """Lists of whole numbers are the ids of tags, unless they are of one length and repeat some."""
    rows, values = rows[np.array(values.is_valid())], values.drop_null()
    if pa.types.is_floating(values.type):
        return True
    text = values.cast(pa.large_string())
    if _share(text, r"^[-+]?\.?\d[\d.]*([eE][-+]?\d+)?$") < _MOST:
        return False
    if _share(text, r"[.-]"):
        return True
    has_one_length = len(np.unique(np.unique(rows, return_counts=True)[1])) == 1
    return has_one_length and len(set(zip(rows, text.to_pylist(), strict=True))) < len(rows)


def _are_times(words: frozenset[str], text: pa.Array) -> bool:
    """A "time" may be a duration, so it counts only with more digits than a spreadsheet's day."""
    digits = 5 if words & _DATES else 8
    if not words & (_DATES | _TIMES) or _share(text, rf"^\d{{{digits},}}(\.\d+)?$") < 1:
        return False
    numbers = try_cast(pa.chunked_array([text]), pa.int64(), pa.float64())
    return numbers is not None and time_unit(torch.tensor(numbers.to_numpy())) is not None


def _unusable(values: pa.Array) -> str | None:
    if pa.types.is_nested(values.type) or "binary" in str(values.type):
        return "nested or binary values"
    if is_text(values):
        patterns = {"nested or binary values": _NESTED, "URLs": _LINK, "email addresses": _EMAIL}
        sample = _sample(values)
        return next((what for what, one in patterns.items() if _share(sample, one) > 0.5), None)
    return None


def _words_of(name: str) -> frozenset[str]:
    return frozenset(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def _sample(values: pa.Array) -> pa.Array:
    return values.take(np.arange(0, len(values), -(-len(values) // _SAMPLE) or 1))


def _share(text: pa.Array, pattern: str) -> float:
    return float(matching(text, pattern).mean()) if len(text) else 0.0
