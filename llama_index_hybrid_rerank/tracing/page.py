"""A traced query as HTML, with a chart of its ranks. It has no script, and all text is escaped."""

from collections.abc import Iterable, Iterator
from html import escape

from llama_index_hybrid_rerank.support.decoding import printable_line
from llama_index_hybrid_rerank.tracing.events import StageEvent
from llama_index_hybrid_rerank.tracing.record import QueryTrace
from llama_index_hybrid_rerank.tracing.text import facts, notes, outcome

_CELL = "text-align:left;vertical-align:top;padding:3px 10px;border-top:1px solid #9994"
_IDS_IN_SIGHT = 5
_TEXT_CHARS = 400
# Told apart with colour-blind sight too, on light and on dark pages.
_COLOURS = ("#0f83c9", "#d55e00", "#009e73", "#cc79a7", "#c98a00", "#8c6bd1", "#56b4e9")
_GREY = "#999"
_ROWS = 15
_COLUMN_WIDTH, _ROW_HEIGHT, _TOP, _LEFT, _LABEL_WIDTH = 132, 19, 52, 96, 270


def query_html(query: QueryTrace) -> str:
    titles = ("Stage", "Name", "In", "Out", "ms", "Nodes, best first")
    rows = [_row(titles, "th"), *(_stage_row(query, stage) for stage in query.stages)]
    # The classes keep Jupyter from reading "R$ 5 ... R$ 9" as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px sans-serif;margin:0 0 24px">'
        f"<p><b>{_safe(query.query)}</b><br>{_safe(outcome(query))}, "
        f"{query.seconds * 1000:.1f} ms</p>{_rank_chart(query)}"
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
    palette = _colours(query)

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


def _colours(query: QueryTrace) -> dict[str, str]:
    """A colour for each of the best final passages."""
    return dict(zip(query.final_ids, _COLOURS, strict=False))


def _rank_chart(query: QueryTrace) -> str:
    """A column for each stage and a line for each node. A cross marks where one was dropped."""
    stages = query.rankings
    if not any(stage.after_ids for stage in stages):
        return ""
    longest = max(len(stage.after_ids) for stage in stages)
    rows = min(longest, _ROWS + 1)
    width, height = _x(len(stages) - 1) + _LABEL_WIDTH, _y(rows) + _ROW_HEIGHT
    elements = [
        _text(28, _y(rank) + 4, str(rank) if rank <= _ROWS else f"{rank}+", "end", _GREY)
        for rank in range(1, rows + 1)
    ]
    for column, stage in enumerate(stages):
        x, label = _x(column), query.label(stage)
        elements += [
            f'<path d="M{x} {_y(1) - 8}V{_y(rows) + 8}" stroke="{_GREY}" opacity=".3"/>',
            _text(x, 14, stage.kind, "middle", _GREY),
            _text(x, 29, _shortened(label, 21), "middle"),
        ]
    palette = _colours(query)
    shown = dict.fromkeys(i for stage in reversed(stages) for i in stage.after_ids[:_ROWS])
    # Reversed, so the final passages are drawn on top.
    for node_id in reversed(shown):
        colour = palette.get(node_id, _GREY)
        look = 'stroke-width="2.2"' if node_id in palette else 'opacity=".55"'
        elements.append(
            f'<g stroke="{colour}" fill="{colour}" {look}>'
            f"<title>{_safe(node_id)}</title>"
            f"{''.join(_journey(query, node_id))}</g>"
        )
    for rank, node_id in enumerate(query.final_ids[:_ROWS], start=1):
        x, colour = _x(len(stages) - 1) + 12, palette.get(node_id, "currentColor")
        elements.append(_text(x, _y(rank) + 4, _shortened(node_id, 38), "start", colour))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Ranks by stage" '
        f'width="{width}" viewBox="0 0 {width} {height}" font-size="11" '
        f'style="max-width:100%;height:auto;display:block">{"".join(elements)}</svg>'
    )


def _journey(query: QueryTrace, node_id: str) -> Iterator[str]:
    """Retrievers stand side by side, so each one's line leads to the stage that merges them."""
    feeding: list[tuple[int, int]] = []
    for column, stage in enumerate(query.rankings):
        rank, x = stage.rank_of(node_id), _x(column)
        if stage.kind != "retrieve":
            for from_x, from_y in feeding:
                yield _curve(from_x, from_y, x, _y(rank)) if rank else _cross(from_x, from_y)
            feeding = []
        if rank:
            feeding.append((x, _y(rank)))
            yield f'<circle cx="{x}" cy="{_y(rank)}" r="2.6"/>'


def _curve(from_x: int, from_y: int, x: int, y: int) -> str:
    bend = x - _COLUMN_WIDTH // 2
    dashes = ' stroke-dasharray="4 3"' if x - from_x > _COLUMN_WIDTH else ""
    start = from_x + _COLUMN_WIDTH // 2
    return f'<path d="M{from_x} {from_y}C{start} {from_y} {bend} {y} {x} {y}" fill="none"{dashes}/>'


def _cross(x: int, y: int) -> str:
    return f'<path d="M{x} {y}h28m1 -3l6 6m0 -6l-6 6" fill="none"/>'


def _text(x: int, y: int, text: str, anchor: str, colour: str = "currentColor") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{_safe(text)}</text>'


def _shortened(text: str, length: int) -> str:
    """Cut in the middle: ids and labels tend to differ at their ends."""
    half = (length - 1) // 2
    return text if len(text) <= length else f"{text[:half]}…{text[-half:]}"


def _x(column: int) -> int:
    return _LEFT + column * _COLUMN_WIDTH


def _y(rank: int) -> int:
    return _TOP + (min(rank, _ROWS + 1) - 1) * _ROW_HEIGHT
