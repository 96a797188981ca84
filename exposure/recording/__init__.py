"""From a training loop to the ledger: hooks on its thread, a worker behind them."""
