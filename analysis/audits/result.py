"""What an audit returns. docs/audit.md defines each field."""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from exposure.errors import ExposureError

if TYPE_CHECKING:
    import pyarrow as pa

Finding = dict[str, Any]
Severity = Literal["error", "warning", "info"]


def severity_of(share: float, error: float, warning: float) -> Severity:
    return "error" if share >= error else "warning" if share >= warning else "info"


def finding(code: str, severity: Severity, message: str, fix: str, **evidence: Any) -> Finding:
    return {"code": code, "severity": severity, "message": message, "fix": fix, **evidence}


@dataclass(frozen=True, kw_only=True, repr=False)
class Audit:
    run: str
    basis: str
    until_step: int | None
    identity: str | None

    steps: int
    sequences: int
    D_total: int
    loss_tokens: int
    padding_tokens: int
    skipped_tokens: int
    rolled_back_tokens: int
    unstepped_tokens: int

    D_attributed: int = 0
    certain_tokens: int = 0
    ambiguous_tokens: int = 0
    unplaced_tokens: int = 0
    inserted_tokens: int = 0
    unexplained_tokens: int = 0
    D_unique: int | None = None
    D_unique_low: int | None = None
    D_unique_high: int | None = None
    epochs: float | None = None
    multiplicity: dict[int, int] = field(default_factory=dict)
    multiplicity_quantiles: dict[str, int] | None = None

    units: int | None = None
    kish_support: float | None = None
    entropy_support: float | None = None
    max_unit_share: float | None = None
    unit_mass_quantiles: dict[str, int] | None = None

    passages: dict[str, Any] | None = None
    clusters: dict[str, Any] | None = None
    heldout: dict[str, Any] | None = None
    coverage: float | None = None
    topology: str | None = None
    repetition: dict[str, Any] | None = None
    intent: dict[str, Any] | None = None
    sources: dict[str, dict[str, Any]] | None = None

    effective_data: dict[str, Any] | None = None
    findings: list[Finding] = field(default_factory=list)
    manifest: dict[str, Any] = field(default_factory=dict)

    @property
    def failed(self) -> bool:
        return any(item["severity"] == "error" for item in self.findings)

    @property
    def has_gap(self) -> bool:
        return any(item["code"] == "ledger_gap" for item in self.findings)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2, allow_nan=False)

    def to_arrow(self, table: str = "summary") -> "pa.Table":
        """One row of figures, or the `findings`, `sources`, `multiplicity` or `attempts`."""
        from .frames import audit_table

        return audit_table(self, table)

    def to_pandas(self, table: str = "summary") -> Any:
        """`to_arrow` as a DataFrame."""
        from .frames import audit_frame

        return audit_frame(self, table)

    def __repr__(self) -> str:
        from ..page.wording import headline, subject, verdict

        return f"<Audit of {subject(self)!r}: {headline(self)}. {verdict(self)[1]}.>"

    def _repr_html_(self) -> str:
        from ..page.rendering import render

        return render("notebook.html", self)

    def save_manifest(self, path: str | os.PathLike[str]) -> None:
        """Write the run's manifest and its counts, as YAML or JSON by the file's ending."""
        counts = asdict(self)
        document = {"run": counts.pop("run"), **counts.pop("manifest"), "audit": counts}
        ending = Path(path).suffix.lower()
        if ending == ".json":
            text = json.dumps(document, indent=2) + "\n"
        elif ending in (".yaml", ".yml"):
            import yaml

            text = yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
        else:
            raise ExposureError(f"{path} names no format. End it in .yaml or .json.")
        try:
            Path(path).write_text(text, encoding="utf-8")
        except OSError as error:
            raise ExposureError(
                f"Cannot write {path}: {error.strerror}. Choose another path."
            ) from None
