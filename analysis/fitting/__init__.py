"""The one fitter, the fits it makes, and their forecasts."""
