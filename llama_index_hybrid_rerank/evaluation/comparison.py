"""Several systems' results on one golden set, in a terminal, on a page and in files."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache
from html import escape
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from llama_index_hybrid_rerank.errors import ConfigurationError
from llama_index_hybrid_rerank.evaluation.diagnosis import EXPLANATIONS, Finding
from llama_index_hybrid_rerank.evaluation.intervals import Difference, paired_difference
from llama_index_hybrid_rerank.evaluation.report import FORMAT_VERSION, Report
from llama_index_hybrid_rerank.evaluation.text import shorten
from llama_index_hybrid_rerank.evaluation.writers import (
    TABLE_SUFFIXES,
    Cell,
    write_json,
    write_table,
)
from llama_index_hybrid_rerank.support.files import StrPath, write_file

REPORT_SUFFIXES = (".html", ".json", *TABLE_SUFFIXES)
_FINDINGS_IN_TERMINAL = 5
_FINDINGS_ON_PAGE = 30
_CURVE_DEPTH = 20
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777")


class Comparison(Mapping[str, Report]):
    """Maps each system's name to its `Report`. It prints as a table, and shows in a notebook.

    Differences are taken from the first system. The diagnosis is about the last.

    Attributes:
        diagnosis: The questions that the last system handled badly, worst first.

    Example:
        comparison = compare(engine, golden)
        comparison["reranked"]["ndcg@10"], comparison.difference("reranked", "fused").significant
        comparison.save("report.html")
    """

    def __init__(self, reports: Mapping[str, Report], diagnosis: Sequence[Finding]) -> None:
        self._reports = dict(reports)
        self.diagnosis = tuple(diagnosis)

    def __getitem__(self, name: str) -> Report:
        if name not in self._reports:
            raise KeyError(f"No system is named {name!r}; there are {', '.join(self)}")
        return self._reports[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._reports)

    def __len__(self) -> int:
        return len(self._reports)

    @property
    def final(self) -> Report:
        """The last system's report."""
        return [*self.values()][-1]

    @property
    def metric(self) -> str:
        """The first metric, which the diagnosis and the plots use."""
        return next(iter(self.final))

    @property
    def warnings(self) -> list[str]:
        """Reasons to distrust the figures. One that holds for some systems only names them."""
        systems: dict[str, list[str]] = {}
        for name, report in self.items():
            for message in report.warnings:
                systems.setdefault(message, []).append(name)
        return [
            message if len(names) == len(self) else f"{', '.join(names)}: {message}"
            for message, names in systems.items()
        ]

    def difference(
        self, system: str, other: str | None = None, *, metric: str | None = None
    ) -> Difference:
        """`system` minus `other`, with a paired 95% interval. Defaults: first system and metric."""
        metric = (metric or self.metric).lower()
        after, before = self[system].scores(metric), self[other or next(iter(self))].scores(metric)
        if not after:
            raise ConfigurationError(f"{metric!r} was not measured.")
        return paired_difference(list(after.values()), [before[key] for key in after])

    def describe_questions(self) -> str:
        """How many questions there are, and who labelled them."""
        questions = [result.question for result in self.final.results]
        unanswerable = sum(question.unanswerable for question in questions)
        by_model = sum(question.model_labelled for question in questions)
        parts = [f"{len(questions) - unanswerable} answerable questions"]
        parts += [f"{unanswerable} unanswerable"] if unanswerable else []
        if by_model:
            parts.append(f"{'all' if by_model == len(questions) else by_model} model-labelled")
        return ", ".join(parts)

    def summary(self) -> list[str]:
        """The conclusions, in plain words."""
        names = list(self)
        lines = [self._verdict(names[-1], other) for other in names[:-1]]
        counts = Counter(finding.cause for finding in self.diagnosis)
        for cause, (what, advice) in EXPLANATIONS.items():
            if count := counts[cause]:
                lines.append(f"For {count} question{'s' * (count > 1)}, {what}. {advice}")
        return lines or [f"{names[-1]} ranks a right passage high for every question."]

    def to_dict(self) -> dict[str, Any]:
        """Everything but the passages' text, ready for JSON."""
        first, *others = self
        return {
            "format_version": FORMAT_VERSION,
            "model_labelled": any(r.question.model_labelled for r in self.final.results),
            "systems": {name: report.to_dict() for name, report in self.items()},
            "differences_from": first,
            "differences": {
                name: {m: asdict(self.difference(name, metric=m)) for m in self.final}
                for name in others
            },
            "diagnosis": [
                {
                    "id": f.question.id,
                    "question": f.question.text,
                    "cause": f.cause,
                    "ranks": f.ranks,
                }
                for f in self.diagnosis
            ],
            "summary": self.summary(),
            "warnings": self.warnings,
        }

    def to_html(self) -> str:
        """A page that needs no network and runs no script."""
        return _page(self)

    def save(self, path: StrPath) -> None:
        """Write ``.html``, ``.json``, or one row a question as ``.csv``, ``.tsv`` or ``.xlsx``."""
        suffix = Path(path).suffix.lower()
        if suffix not in REPORT_SUFFIXES:
            raise ConfigurationError(f"{path} must end in one of {', '.join(REPORT_SUFFIXES)}.")
        if suffix == ".html":
            write_file(path, self.to_html())
        elif suffix == ".json":
            write_json(path, self.to_dict())
        else:
            write_table(Path(path), self._rows())

    def __rich__(self) -> RenderableType:
        return _for_terminal(self)

    def __repr__(self) -> str:
        return _as_text(_for_terminal(self))

    def _repr_html_(self) -> str:
        # The frame keeps the page's styles out of the notebook.
        style = "width:100%;height:40rem;border:0"
        return f'<iframe sandbox style="{style}" srcdoc="{escape(self.to_html())}"></iframe>'

    def _verdict(self, system: str, other: str) -> str:
        change = self.difference(system, other)
        if not change.significant:
            relation = "cannot be told apart from"
        else:
            relation = "is better than" if change.mean > 0 else "is worse than"
        return (
            f"{system} {relation} {other}: {self.metric} {change}, "
            f"better on {change.better} and worse on {change.worse}."
        )

    def _rows(self) -> Iterator[list[Cell]]:
        metrics = list(self.final)
        explanations = {finding.question.id: finding.explanation for finding in self.diagnosis}
        columns = [f"{name} {column}" for name in self for column in [*metrics, "rank"]]
        yield ["query_id", "query", "labels", "diagnosis", *columns]
        for results in zip(*(report.results for report in self.values()), strict=True):
            question = results[0].question
            labels = "\n".join(label.name for label in question.relevant)
            row: list[Cell] = [question.id, question.text, labels, explanations.get(question.id)]
            for result in results:
                row += [*map(result.scores.get, metrics), result.ranking.first_relevant]
            yield row


def _for_terminal(comparison: Comparison) -> RenderableType:
    """Users' text goes in as `Text`, so it is never read as markup."""
    parts: list[RenderableType] = [
        Text(comparison.describe_questions(), "bold"),
        _means(comparison),
    ]
    parts += [Text(f"- {shorten(line, 400)}") for line in comparison.summary()]
    if worst := [f for f in comparison.diagnosis if not f.question.unanswerable]:
        parts.append(Text("\nWorst questions (rank of the first right passage)", "bold"))
    for finding in worst[:_FINDINGS_IN_TERMINAL]:
        ranks = ", ".join(f"{name} {rank or '-'}" for name, rank in finding.ranks.items())
        parts.append(Text(f"  {shorten(finding.question.text, 150)}"))
        parts.append(Text(f"    {finding.explanation}: {shorten(ranks, 200)}", "dim"))
    parts += [Text(f"\nWarning: {shorten(line, 800)}", "yellow") for line in comparison.warnings]
    return Group(*parts)


def _as_text(renderable: RenderableType) -> str:
    file = io.StringIO()
    Console(file=file, width=110, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def _means(comparison: Comparison) -> Table:
    first, metrics = next(iter(comparison)), list(comparison.final)
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    table.add_column("system", overflow="fold")
    for heading in [*metrics, "p50/p95 ms"]:
        table.add_column(heading, justify="right", overflow="fold")
    if len(comparison) > 1:
        heading = f"{comparison.metric} vs {shorten(first, 30)} [95%]"
        table.add_column(Text(heading), justify="right", overflow="fold")
    for name, report in comparison.items():
        latency = report.latency_ms
        row = [Text(shorten(name, 40)), *(Text(f"{report[metric]:.3f}") for metric in metrics)]
        row.append(Text(f"{latency['p50']:.0f}/{latency['p95']:.0f}"))
        if name != first:
            change = comparison.difference(name)
            colour = "green" if change.mean > 0 else "red"
            row.append(Text(str(change), colour if change.significant else ""))
        table.add_row(*row)
    return table


def _page(comparison: Comparison) -> str:
    """The template escapes everything, and draws the plots as SVG."""
    first, *others = comparison
    differences = {name: comparison.difference(name) for name in others}
    ends = [abs(end or 0) for d in differences.values() for end in (d.mean, d.low, d.high)]
    return _template().render(
        systems=dict(comparison),
        first=first,
        metric=comparison.metric,
        metrics=list(comparison.final),
        subtitle=comparison.describe_questions(),
        summary=comparison.summary(),
        warnings=comparison.warnings,
        colours={name: _COLOURS[i % len(_COLOURS)] for i, name in enumerate(comparison)},
        differences=differences,
        reach=max([0.01, *ends]),
        curves={name: _hit_rates(report) for name, report in comparison.items()},
        findings=comparison.diagnosis[:_FINDINGS_ON_PAGE],
        finding_count=len(comparison.diagnosis),
    )


def _hit_rates(report: Report) -> list[float]:
    """The share of questions with a right passage in the top 1, 2, 3 and so on."""
    ranks = [r.ranking.first_relevant for r in report.results if not r.question.unanswerable]
    return [
        sum(rank is not None and rank <= k for rank in ranks) / max(len(ranks), 1)
        for k in range(1, _CURVE_DEPTH + 1)
    ]


@cache
def _template() -> Template:
    environment = Environment(
        loader=PackageLoader("llama_index_hybrid_rerank.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["shorten"] = shorten
    return environment.get_template("report.html")
