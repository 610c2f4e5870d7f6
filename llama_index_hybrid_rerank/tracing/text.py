"""A traced query in words: a table of its stages, and the story of one node."""

import io
import json
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from llama_index_hybrid_rerank.support.decoding import printable_line
from llama_index_hybrid_rerank.tracing.events import StageEvent
from llama_index_hybrid_rerank.tracing.record import QueryTrace

_IDS_SHOWN = 3
_WIDTH = 120


def outcome(query: QueryTrace) -> str:
    if query.error:
        return f"failed: {query.error}"
    count = len(query.final_ids)
    found = "not found" if query.not_found else f"{count} passage{'' if count == 1 else 's'}"
    return f"{found}, degraded" if query.degraded else found


def notes(stage: StageEvent) -> list[str]:
    """What a stage has to say beside its list."""
    said = [f"rewrite: {text}" for text in stage.details.get("rewrites", ())]
    details = stage.details
    said += [
        f"corrected: {typed} → {word}" for typed, word in details.get("corrections", {}).items()
    ]
    said += [f"synonyms: {a} = {', '.join(b)}" for a, b in details.get("synonyms", {}).items()]
    said += [f"phrase: {phrase}" for phrase in details.get("phrases", ())]
    if earlier := details.get("earlier_terms"):
        said.append(f"from earlier turns: {', '.join(earlier)}")
    if question := details.get("question"):
        said.append(f"read as: {question}")
    if limit := details.get("max_per_document"):
        said.append(f"at most {limit} of a document")
    if weights := stage.details.get("weights"):
        said.append(f"weights: {', '.join(f'{name} {one:.2f}' for name, one in weights.items())}")
    if stage.kind != "cut" and stage.dropped_ids and not stage.error:
        verb = "replaced" if stage.kind == "parents" else "dropped"
        said.append(f"{verb} {_some(stage.dropped_ids)}")
    if count := stage.details.get("malformed_replies"):
        said.append(f"malformed replies: {count}")
    said += [f"degraded: {problem}" for problem in stage.degraded]
    return [*said, f"failed: {stage.error}"] if stage.error else said


def facts(stage: StageEvent, node_id: str) -> list[str]:
    """Why the stage placed the node where it did, as far as it has said."""
    said = []
    if terms := stage.details.get("matched_terms", {}).get(node_id):
        said.append(f"matched {', '.join(terms)}")
    if shares := stage.details.get("shares", {}).get(node_id):
        said.append(" + ".join(f"{name} {share:.4g}" for name, share in shares.items()))
    if (factor := stage.details.get("factors", {}).get(node_id)) is not None:
        said.append(f"boost factor {factor:.3g}")
    if node_id in stage.details.get("pinned", ()):
        said.append("pinned")
    score = stage.details.get("model_scores", {}).get(node_id)
    if score is not None and score != stage.after_scores[stage.after_ids.index(node_id)]:
        said.append(f"model score {score:.4g}")
    return said


def table(query: QueryTrace) -> str:
    numbers = (Column(title, justify="right", no_wrap=True) for title in ("In", "Out", "ms"))
    grid = Table(
        "Stage",
        Column("Name", overflow="fold"),
        *numbers,
        Column("Result", overflow="fold"),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for stage in query.stages:
        result = [_some(stage.after_ids)] if stage.is_ranking and stage.after_ids else []
        cells = (
            stage.kind,
            printable_line(query.label(stage)),
            str(len(stage.before_ids) or ""),
            str(len(stage.after_ids)) if stage.is_ranking else "",
            f"{stage.seconds * 1000:.1f}",
            "\n".join(map(printable_line, result + notes(stage))),
        )
        grid.add_row(*map(Text, cells))
    page = io.StringIO()
    Console(file=page, width=_WIDTH, color_system=None, force_jupyter=False).print(grid)
    title = printable_line(
        f"{_quoted(query.query)}: {outcome(query)}, {query.seconds * 1000:.1f} ms"
    )
    return "\n".join([title, *(line.rstrip() for line in page.getvalue().splitlines())])


def story(query: QueryTrace, node_id: str) -> str:
    """Where the node went: the outcome, then a line for each stage that saw it."""
    lines, fate, present = [], "never retrieved", False
    for stage in query.rankings:
        name, rank = f"{stage.kind} {query.label(stage)}", stage.rank_of(node_id)
        if rank is not None:
            score = stage.after_scores[rank - 1]
            place = f"rank {rank} of {len(stage.after_ids)}"
            said = [place if score is None else f"{place}, score {score:.4g}"]
            lines.append(f"{name}: {'; '.join(said + facts(stage, node_id))}")
            present = True
        elif stage.error:
            lines.append(f"{name}: failed with {stage.error}")
            if stage.kind != "retrieve" and (present or node_id in stage.before_ids):
                fate, present = f"lost when {name} failed", False
        elif stage.kind == "retrieve":
            lines.append(f"{name}: not among its {len(stage.after_ids)}")
        elif present or node_id in stage.before_ids:
            why = _why_dropped(stage, node_id)
            lines.append(f"{name}: {why}")
            fate, present = f"{why} ({name})", False
    if node_id in query.final_ids:
        rank = query.final_ids.index(node_id) + 1
        fate = f"returned at rank {rank}{', and cited' if rank in query.cited_positions else ''}"
    elif present:
        fate = "retrieved, but not returned"
    title = f"{node_id} for {_quoted(query.query)}: {fate}"
    return "\n  ".join(map(printable_line, [title, *lines]))


def _why_dropped(stage: StageEvent, node_id: str) -> str:
    if node_id in stage.details.get("surplus", ()):
        return f"dropped, as its document already had {stage.details['max_per_document']}"
    if stage.kind == "threshold" and "min_score" in stage.details:
        return f"dropped for a score under {stage.details['min_score']:.4g}"
    reasons = {
        "cut": "ranked too low",
        "fuse": "ranked too low",
        "boost": "ranked too low",
        "diversity": "dropped as a near copy or past the top n",
        "parents": "replaced by its parent",
    }
    return reasons.get(stage.kind, "dropped")


def _some(ids: Sequence[str]) -> str:
    rest = len(ids) - _IDS_SHOWN
    return ", ".join(ids[:_IDS_SHOWN]) + (f" and {rest} more" if rest > 0 else "")


def _quoted(query: str) -> str:
    return json.dumps(query, ensure_ascii=False)
