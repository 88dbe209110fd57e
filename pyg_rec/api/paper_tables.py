"""A table of results as Markdown or LaTeX, with the caller's labels escaped."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

_MARKDOWN_MARKS = re.compile(r"[\\`*_\[\]<>|&~$!#:{}]")
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {mark: f"{{{mark}}}" for mark in "[]*-`"}  # Else an option of `\\`, or part of a ligature.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
)


class Cell(NamedTuple):
    mean: float
    std: float
    is_best: bool
    is_close: bool  # Not significantly different from the best.

    def text(self, bold: str, dagger: str, plus_minus: str) -> str:
        if math.isnan(self.mean):
            return "-"
        mean = (bold if self.is_best else "%s") % f"{self.mean:.4f}" + dagger * self.is_close
        return mean if math.isnan(self.std) else f"{mean} {plus_minus} {self.std:.4f}"


@dataclass(frozen=True)
class PaperTable:
    labels: list[str]
    columns: dict[str, list[Cell]]
    note: str

    def markdown(self) -> str:
        rows = [["model", *map(_markdown, self.columns)], [":--", *["--:"] * len(self.columns)]]
        for label, *cells in zip(self.labels, *self.columns.values(), strict=True):
            rows.append([_markdown(label), *(cell.text("**%s**", "†", "±") for cell in cells)])
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([*lines, "", _markdown(self.note), ""])

    def latex(self) -> str:
        rows = [["Model", *map(_latex, self.columns)]]
        for label, *cells in zip(self.labels, *self.columns.values(), strict=True):
            texts = (cell.text(r"\textbf{%s}", r"$^\dagger$", r"$\pm$") for cell in cells)
            rows.append([_latex(label), *texts])
        header, *body = (" & ".join(row) + r" \\" for row in rows)
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(self.note)}}}"]
        lines += [rf"\begin{{tabular}}{{l{'r' * len(self.columns)}}}", r"\toprule", header]
        lines += [r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
        return "\n".join(lines)


def _markdown(text: object) -> str:
    return _MARKDOWN_MARKS.sub(r"\\\g<0>", _one_line(text))


def _latex(text: object) -> str:
    # One hyphen alone is safe, and is in many names.
    return re.sub(r"(?<!\{-\})\{-\}(?!\{-\})", "-", _one_line(text).translate(_LATEX))


def _one_line(text: object) -> str:
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", str(text)).strip()
