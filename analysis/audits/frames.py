"""An audit as Arrow tables. Their types do not depend on the run, so that several concatenate."""

import json
from collections.abc import Iterator
from dataclasses import fields
from typing import Any

import pyarrow as pa

from exposure.errors import ExposureError

from .result import Audit

_WHOLE, _REAL, _TEXT, _FLAG = pa.int64(), pa.float64(), pa.string(), pa.bool_()
_SCALARS: dict[Any, pa.DataType] = {
    annotation: arrow
    for kind, arrow in ((int, _WHOLE), (float, _REAL), (str, _TEXT))
    for annotation in (kind, kind | None)
}


def _typed(kind: pa.DataType, names: str) -> dict[str, pa.DataType]:
    return dict.fromkeys(names.split(), kind)


_COLUMNS = {
    "summary": {
        **{field.name: _SCALARS[field.type] for field in fields(Audit) if field.type in _SCALARS},
        "D_eff": _REAL,
        "failed": _FLAG,
    },
    "findings": {
        **_typed(_TEXT, "code severity message likely_cause fix"),
        **_typed(_WHOLE, "first_step last_step steps tokens"),
        **_typed(_REAL, "share wasted_share"),
        "ranks": pa.list_(_WHOLE),
        "sampled": _FLAG,
        "evidence": _TEXT,
    },
    "sources": {
        "source": _TEXT,
        **_typed(_WHOLE, "D_attributed D_unique D_unique_low D_unique_high loss_tokens"),
        **_typed(_WHOLE, "corpus_tokens dropped_tokens truncated_tokens units"),
        **_typed(_REAL, "share epochs coverage kish_support entropy_support max_unit_share D_eff"),
    },
    "multiplicity": _typed(_WHOLE, "multiplicity positions"),
    "attempts": {
        **_typed(_TEXT, "attempt parent started"),
        **_typed(_WHOLE, "world_size start_step last_step"),
        **_typed(_FLAG, "live closed"),
    },
}


def audit_table(audit: Audit, name: str) -> pa.Table:
    if name not in _COLUMNS:
        raise ExposureError(f"An audit has no table {name!r}. Choose from {', '.join(_COLUMNS)}.")
    rows = [row | {"run": audit.run} for row in _rows(audit, name)]
    return pa.Table.from_pylist(rows, pa.schema({"run": _TEXT} | _COLUMNS[name]))


def audit_frame(audit: Audit, name: str) -> Any:
    try:
        import pandas as pd  # type: ignore[import-untyped,unused-ignore]
    except ImportError:
        raise ExposureError(
            "to_pandas() needs pandas. Run `pip install pandas`, or call to_arrow()."
        ) from None
    # By default, one null would turn a column of counts into floats.
    nullable = {_WHOLE: pd.Int64Dtype(), _FLAG: pd.BooleanDtype(), _TEXT: pd.StringDtype()}
    return audit_table(audit, name).to_pandas(types_mapper=nullable.get)


def _rows(audit: Audit, name: str) -> Iterator[dict[str, Any]]:
    if name == "summary":
        yield _with_effective(vars(audit)) | {"failed": audit.failed}
    elif name == "findings":
        for item in audit.findings:
            rest = {key: value for key, value in item.items() if key not in _COLUMNS[name]}
            yield item | {"evidence": json.dumps(rest)}
    elif name == "sources":
        for source, figures in (audit.sources or {}).items():
            yield _with_effective(figures) | {"source": source}
    elif name == "multiplicity":
        for seen, positions in audit.multiplicity.items():
            yield {"multiplicity": seen, "positions": positions}
    else:
        yield from audit.manifest["attempts"]


def _with_effective(figures: dict[str, Any]) -> dict[str, Any]:
    return figures | {"D_eff": (figures.get("effective_data") or {}).get("D_eff")}
