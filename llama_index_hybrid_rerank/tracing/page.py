"""A traced query as HTML for a notebook. It holds no script, and all text is escaped."""

from collections.abc import Iterable
from html import escape

from llama_index_hybrid_rerank.support.decoding import printable_line
from llama_index_hybrid_rerank.tracing.chart import colours, rank_chart
from llama_index_hybrid_rerank.tracing.events import StageEvent
from llama_index_hybrid_rerank.tracing.record import QueryTrace
from llama_index_hybrid_rerank.tracing.text import facts, notes, outcome

_CELL = "text-align:left;vertical-align:top;padding:3px 10px;border-top:1px solid #9994"
_IDS_IN_SIGHT = 5
_TEXT_CHARS = 400


def query_html(query: QueryTrace) -> str:
    titles = ("Stage", "Name", "In", "Out", "ms", "Nodes, best first")
    rows = [_row(titles, "th"), *(_stage_row(query, stage) for stage in query.stages)]
    # The classes keep Jupyter from reading "R$ 5 ... R$ 9" as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px sans-serif;margin:0 0 24px">'
        f"<p><b>{_safe(query.query)}</b><br>{_safe(outcome(query))}, "
        f"{query.seconds * 1000:.1f} ms</p>{rank_chart(query)}"
        f'<table style="border-collapse:collapse;font:inherit">{"".join(rows)}</table></div>'
    )


def _stage_row(query: QueryTrace, stage: StageEvent) -> str:
    said = "".join(f"<div><i>{_safe(note)}</i></div>" for note in notes(stage))
    return _row(
        (
            stage.kind,
            _safe(query.label(stage)),
            str(len(stage.before_ids) or ""),
            str(len(stage.after_ids)) if stage.is_ranking else "",
            f"{stage.seconds * 1000:.1f}",
            (_node_list(query, stage) if stage.is_ranking and stage.after_ids else "") + said,
        ),
        "td",
    )


def _node_list(query: QueryTrace, stage: StageEvent) -> str:
    """The first ids, which unfold into all of them with scores and reasons."""
    palette = colours(query)

    def named(node_id: str) -> str:
        return f'<code style="color:{palette.get(node_id, "inherit")}">{_safe(node_id)}</code>'

    items = []
    for node_id, score in zip(stage.after_ids, stage.after_scores, strict=True):
        said = ([] if score is None else [f"{score:.4g}"]) + facts(stage, node_id)
        text = query.texts.get(node_id, "")
        excerpt = text[:_TEXT_CHARS] + ("…" if len(text) > _TEXT_CHARS else "")
        quoted = f'<div style="opacity:.7">{_safe(excerpt)}</div>' if text else ""
        items.append(f"<li>{named(node_id)} {_safe('; '.join(said))}{quoted}</li>")
    first = ", ".join(map(named, stage.after_ids[:_IDS_IN_SIGHT]))
    more = ", …" if len(items) > _IDS_IN_SIGHT else ""
    return f"<details><summary>{first}{more}</summary><ol>{''.join(items)}</ol></details>"


def _row(cells: Iterable[str], tag: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="{_CELL}">{cell}</{tag}>' for cell in cells) + "</tr>"


def _safe(text: str) -> str:
    return escape(printable_line(text))
