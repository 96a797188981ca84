"""The manual against the product."""

import dataclasses
import inspect
import re

import pytest
from helpers import REPOSITORY, padded_batches, real_tokens, trainable, update

from exposure import Recorder
from exposure.analysis import Audit, sql
from exposure.ledger.notes import Note
from exposure.ledger.schema import MANIFEST, TABLES


def page(name):
    return (REPOSITORY / "docs" / name).read_text(encoding="utf-8")


def test_the_worked_queries(run):
    model, optimizer = trainable()
    batches = padded_batches(3)
    with Recorder(run, model=model, optimizer=optimizer) as rec:
        for loader in (batches, batches[:1]):
            for batch in rec.wrap(loader):
                model(**batch).backward()
                update(optimizer)
            rec.log_eval(1.5)
    queries = re.findall(r"```sql\n(.*?)```", page("sql.md"), re.S)[:5]
    repeated, curve, steps, padding, spent = (sql(run, query).to_pydict() for query in queries)
    total = real_tokens(batches) + real_tokens(batches[:1])
    assert repeated["epochs"] == [2] * 4 + [1] * 6
    assert curve == {"step": [3, 4], "loss": [1.5, 1.5], "tokens": [real_tokens(batches), total]}
    assert steps["step"] == [1, 4]
    assert padding["padding"][1] == pytest.approx(1 - batches[0]["attention_mask"].double().mean())
    assert spent == {"status": ["applied"], "tokens": [total]}


@pytest.mark.parametrize(
    ("names", "terms"),
    [
        ("recording.md", set(inspect.signature(Recorder).parameters) - {"path"}),
        ("audit.md", {note.value for note in Note}),
        (
            "audit.md",
            {field.name for field in dataclasses.fields(Audit)} - {"run", "findings", "manifest"},
        ),
        ("ledger.md", set(MANIFEST.names)),
        ("ledger.md heldout.md", {n for t in TABLES for n in TABLES[t].names}),
    ],
)
def test_every_name_is_documented(names, terms):
    text = "".join(map(page, names.split()))
    assert not terms - set(re.findall(r"`(\w+)`", text))


def test_links_lead_somewhere():
    paths = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]
    links = [(p, link) for p in paths for link in re.findall(r"\]\(([^)#]+)", p.read_text("utf-8"))]
    assert links
    assert not [link for path, link in links if not (path.parent / link).exists()]
