"""Notes and warnings about ids and layouts that look like a mistake, but are read as they are."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pyg_rec._wording import argument
from pyg_rec.data.ids import TEXT, IdMap
from pyg_rec.data.reading.cells import distinct, is_blank, is_text, matching
from pyg_rec.data.reading.columns import matches
from pyg_rec.data.reading.summary_rows import TOTAL
from pyg_rec.data.reading.table import Table, shorten

_MISSING = r"(?i:null|none|nan|#?n/?a|<na>|\\n|undefined|unknown|guest|anonymous|\(not set\)|-)"
_EMPTY_FORMULA = r"""=?(""|'')|'"""
_DAMAGE = {
    r"^\d([.,]\d+)?E\+\d\d$": "a spreadsheet has rounded {role} ids such as {id}, so different "
    "ones may have merged; export that column as text",
    r"^\d\.\d+e[+-]\d{2,3}$": (
        "{role} ids such as {id} are numbers in scientific form, which will not match the same ids "
        "written in full; export them as whole numbers"
    ),
    r"[\n\x00]": (
        "the {role} id {id} spans lines or holds a NUL character; look for a stray quote, or pass "
        "the file's {encoding}"
    ),
    r"[\x{a0}\x{202f}]": (
        "{role} ids such as {id} contain a no-break space, so they will not match ids with a plain "
        "space"
    ),
}
_PUNCTUATION = r"""['"\p{Pi}\p{Pf}\p{Pd}]"""  # Quotes and dashes, which editors replace unasked.
_RATING = r"(?i:-?(10|\d)(\.\d)?|true|false)"  # pandas 2 anchors a pattern without grouping it.
_RATINGS = 11  # The most values that a rating has.
_FEW_WORDS = 5
_MANY_RESPELLED = 0.1  # As a share of the new ids. A few may differ only in case by chance.


def id_notes(role: str, ids: pd.Index, indices: np.ndarray) -> Iterator[str]:
    """``indices`` holds the position in ``ids`` of each row's id."""
    if ids.dtype == np.int64:
        return
    text = pa.chunked_array(pa.array(ids, pa.large_string())).combine_chunks()
    blank = rf"^({_MISSING}|{_EMPTY_FORMULA})$"
    odd = np.flatnonzero(matching(text, "|".join([blank, *_DAMAGE])))
    for at in odd[matching(text.take(odd), blank)][:3]:
        yield (
            f"{ids[at]!r} counts as one {role} (rows: {np.count_nonzero(indices == at):,}); if it "
            f"marks a missing id, pass {argument(f'drop_{role}s', ids[at])}"
        )
    for pattern, note in _DAMAGE.items():
        for at in odd[matching(text.take(odd), pattern)][:1]:
            yield note.format(role=role, id=shorten(ids[at]), encoding=argument("encoding"))
    if (similar := _similar_ids(text)) is not None:
        first, second = (shorten(ids[at]) for at in similar)
        yield (
            f"the {role} ids {first} and {second} look alike, but count as different {role}s; if "
            "they are the same, spell them in one way"
        )
    elif ids[0].endswith(".0") and matching(text, r"^\d+\.0$").all():
        yield (
            f"{role} ids such as {ids[0]!r} end in '.0', and results will show them so; to avoid "
            "that, export them as whole numbers"
        )


def respelling_warning(role: str, known: IdMap, extended: IdMap) -> str | None:
    """Return a warning if many of the ids that ``extended`` adds are known ids in other forms."""
    if len(extended) == len(known) or extended.ids.dtype == np.int64:
        return None
    keys = extended.ids.astype(TEXT).str.strip().str.lower().str.removesuffix(".0").str.lstrip("0")
    codes, count = pd.factorize(keys)[0], len(known)
    # Codes count up by first appearance, so the known ids have the lowest.
    alike = count + np.flatnonzero(codes[count:] <= codes[:count].max(initial=-1))
    if len(alike) < _MANY_RESPELLED * (len(extended) - count):
        return None
    new, old = (shorten(extended.ids[at]) for at in (alike[0], (codes == codes[alike[0]]).argmax()))
    return (
        f"{len(alike):,} of the {len(extended) - count:,} new {role} ids look like other spellings "
        f"of known ones, such as {new} for {old}, but count as different {role}s; if they are the "
        "same, spell them in one way. A spreadsheet or pandas drops leading zeros, unless it reads "
        "the ids as text"
    )


def rating_notes(table: Table, positions: dict[str, int]) -> Iterator[str]:
    """Point out blank ratings, which an unpivoted matrix has for pairs that never happened."""
    found = matches(table.names or [], "rating")
    if "user" not in positions or len(found) != 1 or (at := found[0]) in positions.values():
        return
    head = ["".join(row[at : at + 1]) for row in table.head if sum(map(bool, row)) > 1]
    try:
        cells = pa.array(head) if head else table.load(found)[0]
    except (ValueError, TypeError):  # A column that was not asked for must not stop the read.
        return
    if is_blank(cells).any() or (is_text(cells) and matching(cells, r"(?i)^(nan?|null)$").any()):
        yield (
            f"rows with a blank {table.label(at)!r} count as interactions; to leave them out, pass "
            f"{argument('drop_invalid', True)} and the lowest rating as {argument('min_rating')}"
        )


def label_warnings(table: Table, role: str, ids: pd.Index) -> Iterator[str]:
    """Ids that may come from a total, a title or a footer. Such rows are kept."""
    if not table.hand_typed or ids.dtype == np.int64:
        return
    is_label, words = ids.str.match(TOTAL), np.flatnonzero(~ids.str.contains(r"\d"))
    is_few = role == "user" and 0 < len(words) < min(_FEW_WORDS, len(ids) / 2)
    # Words below all the codes, or above them where no header marks the start of the table.
    if is_few and (words[0] == len(ids) - len(words) or (words[0] == 0 and not table.names)):
        is_label[words] = ~ids[words].str.fullmatch(_MISSING)
    for label in ids[is_label][:_FEW_WORDS]:
        dropping = argument(f"drop_{role}s", label if shorten(label) == repr(label) else ...)
        yield (
            f"{shorten(label)} in {table.name} is kept as the id of one {role}; if it labels a "
            f"total, a title or a footer, pass {dropping}"
        )


def layout_warnings(
    table: Table, column: int, items: pd.Index, one_row_per_user: bool
) -> Iterator[str]:
    """Warn of a table that was read as one interaction a row, but seems to have another layout."""
    text, start = pd.Series(items[:1000].astype(TEXT)), f"{table.name} may be misread, since its"
    for separator, word in ((" ", r"\S*\d\S*"), *((mark, f"[^{mark}]+") for mark in ",;|")):
        lists = text[text.str.fullmatch(f"{word}([{separator}]+{word})*")].str.split(separator)
        sizes = lists.map(len).astype(int)
        is_usual = len(lists) > 0.9 * len(text) and sizes.median() > 1
        if is_usual and sizes.nunique() > 1 and not lists.explode().is_unique:
            example, advice = shorten(text[sizes.idxmax()]), argument("item_separator", separator)
            yield f"{start} items are lists like {example}; pass {advice}"
    wide, baskets = argument("layout", "wide"), argument("layout", "baskets")
    is_rating = len(items) <= _RATINGS and text.str.fullmatch(_RATING).all()
    has_name = table.names and not matches([table.label(column)], "item")
    if (
        is_rating
        and one_row_per_user
        and table.width > 2
        and (has_name or len(table.head) > _RATINGS)
    ):
        yield f"{start} items are {', '.join(text)}; if each column is an item, pass {wide}"
    lengths = Counter(sum(map(bool, row)) for row in table.head if any(row))
    if table.names is None and len(lengths) > 2 and max(lengths.values()) < 0.7 * lengths.total():
        yield f"{start} rows differ in length; if each cell is an item, pass {baskets}"


def _similar_ids(text: pa.Array) -> tuple[int, int] | None:
    """The first two ids that differ only in letter case, spaces, punctuation or a final ``.0``."""
    keys = pc.utf8_lower(pc.utf8_trim_whitespace(text))
    if not pc.all(pc.string_is_ascii(keys)).as_py():
        keys = pc.replace_substring_regex(pc.utf8_normalize(keys, "NFKD"), _PUNCTUATION, "'")
    if pc.any(pc.ends_with(keys, ".0")).as_py():
        keys = pc.replace_substring_regex(keys, r"\.0$", "")
    if keys == text:
        return None
    codes, _ = distinct(pa.chunked_array([keys]))
    # Codes count up by first appearance, so they equal the positions until one repeats.
    repeats = np.flatnonzero(codes != np.arange(len(codes)))
    return (codes[repeats[0]], repeats[0]) if len(repeats) else None
