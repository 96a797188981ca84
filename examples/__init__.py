"""Runnable scripts. They ship as `exposure.examples`."""
