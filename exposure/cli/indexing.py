"""Runs `exposure index`, with its progress and its summary."""

import json
import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ..corpus.corpus import Corpus
from .text import printable

_MOST_SOURCES = 20
_LOG_TOKENS = 100_000_000


def run_index(files: list[str], output: Path, as_json: bool, **options: Any) -> None:
    # A scheduler's kill then unwinds, and takes the unfinished index with it.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    logged: dict[str, int] = {}
    bar = Progress(*columns, console=console, transient=True)
    with bar if console.is_terminal else nullcontext():
        task = bar.add_task("Starting", total=None)

        def show(stage: str, done: int, total: int | None) -> None:
            text = f"{stage}: {done:,} tokens" if done else stage
            bar.update(task, description=text, completed=done if total else 0, total=total)
            if not console.is_terminal and done >= logged.get(stage, 0) + _LOG_TOKENS:
                logged[stage] = done
                print(text, file=sys.stderr)

        corpus = Corpus.from_files(files, output, progress=show, **options)
    print(json.dumps(corpus.summary(), indent=2) if as_json else _summary(corpus, output))


def _size(documents: int, tokens: int) -> str:
    return f"{documents:,} document{'s' * (documents != 1)}, {tokens:,} tokens"


def _summary(corpus: Corpus, output: Path) -> str:
    lines = [
        f"{printable(str(output))}: {_size(len(corpus), corpus.tokens)}",
        f"  Without exact duplicates: {_size(corpus.units, corpus.unique_tokens)}",
        f"  EOS: {'none' if corpus.eos_id is None else corpus.eos_id}; snapshot {corpus.hash}",
    ]
    sources = list(corpus.sources.items()) if len(corpus.sources) > 1 else []
    for name, size in sources[:_MOST_SOURCES]:
        lines.append(f"  {printable(name)}: {_size(size['documents'], size['tokens'])}")
    if len(sources) > _MOST_SOURCES:
        lines.append(f"  and {len(sources) - _MOST_SOURCES:,} more sources")
    return "\n".join(lines)
