"""The `exposure` command. Commands import what they need when they run."""
