"""The documents that a report names: the most repeated, and those in loss spikes."""

from typing import TYPE_CHECKING, Any

from exposure.errors import ExposureError

from ..audits.corpora import corpora
from ..audits.database import RunDatabase
from ..audits.result import Audit
from ..lookup.decoding import open_decoder
from ..lookup.indexes import GivenCorpus, Indexes
from ..lookup.spikes import find_spikes

if TYPE_CHECKING:
    from exposure import Corpus

Document = dict[str, Any]

_MOST_SPIKES = 10
_MOST_REPEATED = 10
_EXCERPT = 240  # tokens, and then characters

_REPEATED = f"""
WITH chosen AS MATERIALIZED (
    SELECT unit, tokens, unique_tokens, max_multiplicity FROM unit_counts WHERE max_multiplicity > 1
    ORDER BY tokens / unique_tokens DESC, tokens DESC, unit LIMIT {_MOST_REPEATED}
)
SELECT * FROM chosen JOIN (
    SELECT unit, any_value(name) AS name, min(source) AS source, min(step) AS first_step,
           max(step) AS last_step
    FROM spans SEMI JOIN chosen USING (unit) GROUP BY unit
) USING (unit) JOIN (
    SELECT unit, arg_min(start, (-multiplicity, start)) AS start
    FROM coverage SEMI JOIN chosen USING (unit) GROUP BY unit
) USING (unit)
ORDER BY tokens / unique_tokens DESC, tokens DESC, unit
"""
_ATTEMPTS = "SELECT corpus_hash, attempt FROM raw_manifest WHERE corpus IS NOT NULL"


class Documents:
    def __init__(
        self, run: RunDatabase, audit: Audit, corpus: GivenCorpus, tokenizer: Any, text: bool
    ) -> None:
        self._run, self._known = run, corpora(run)
        self.holds_text = False
        self.why_no_text = "" if self._known else "There is no text, as the run had no corpus."
        self.spikes = find_spikes(run, _MOST_SPIKES)
        self.may_have_more_spikes = len(self.spikes) == _MOST_SPIKES
        self.repeated = [] if audit.epochs is None else run.rows(_REPEATED)
        listed = self.repeated + [item for spike in self.spikes for item in spike["documents"]]
        for document in listed:
            document |= {"excerpt": None, "copies": None}
        aligned = [document for document in listed if document["source"] is not None]
        indexes = Indexes(run, corpus)
        attempts = dict(run.db.execute(_ATTEMPTS).fetchall())
        for summary in self._known:
            if (index := indexes.of(attempts[summary["hash"]])) is None:
                self.why_no_text = "The corpus index was gone or had changed, so names are missing."
                continue
            numbered = self._numbered(index, aligned)
            labels = index.labels([number for number, _ in numbered]).select(["name", "copies"])
            for (_, document), label in zip(numbered, labels.to_pylist(), strict=True):
                document |= label
            if text:
                self._quote(index, tokenizer, numbered)
            else:
                self.why_no_text = "Their text was left out on purpose."

    def _numbered(self, index: "Corpus", documents: list[Document]) -> list[tuple[int, Document]]:
        """Across several corpora a unit is a content hash, and not a document's number."""
        if len(self._known) == 1:
            return [(document["unit"], document) for document in documents]
        query = "SELECT hash, document FROM corpus_units WHERE corpus_hash = ? AND hash IN ?"
        units = [document["unit"] for document in documents]
        numbers = dict(self._run.db.execute(query, [index.hash, units]).fetchall())
        return [(numbers[item["unit"]], item) for item in documents if item["unit"] in numbers]

    def _quote(self, index: "Corpus", tokenizer: Any, numbered: list[tuple[int, Document]]) -> None:
        if (decode := open_decoder(index, tokenizer)) is None:
            self.why_no_text = "Their text needs the corpus's tokenizer: pass --tokenizer."
            return
        for number, document in numbered:
            start = document.get("start", 0)
            try:
                tokens = index.read(number, start, start + _EXCERPT + 1).tolist()
            except ExposureError:
                self.why_no_text = (
                    "The corpus's files were gone or had changed, so text is missing."
                )
                return
            text = decode([token for token in tokens if token != index.eos_id])
            is_cut = max(len(tokens), len(text)) > _EXCERPT
            document["excerpt"] = "…" * (start > 0) + text[:_EXCERPT] + "…" * is_cut
            self.holds_text = True
