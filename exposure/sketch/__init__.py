"""The passage sketch: samples of the text, by hash, that show repeats without a corpus."""
