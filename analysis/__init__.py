"""Reads ledgers. Nothing here imports torch."""

from .audits.audit import audit
from .audits.leaks import leaks
from .audits.query import sql
from .audits.result import Audit

__all__ = ["Audit", "audit", "leaks", "sql"]
