"""What the recorder had to assume or could not do. Steps carry these codes to the audit."""

from enum import Enum


class Note(str, Enum):
    YIELDED_MEANS_TRAINED = "yielded_means_trained"
    NEXT_TOKEN_LOSS = "next_token_loss"
    NO_BACKWARD_SEEN = "no_backward_seen"
    UNRELATED_LABELS = "unrelated_labels"
    UNMARKED_PADDING = "unmarked_padding"
    PAD_IS_DELIMITER = "pad_is_delimiter"
    PACKING_TRUSTED = "packing_trusted"
    UNHASHED_INPUTS = "unhashed_inputs"
    UNMATCHED_FORWARD = "unmatched_forward"
    LOOKALIKE_DATASETS = "lookalike_datasets"
    LABELS_TRUNCATED = "labels_truncated"
    BAD_SPANS = "bad_spans"


def is_mismatch(tokens: int, unexplained: int, partial: int) -> bool:
    """Whether a corpus is not the run's. Partial matches with nothing between them may be sound."""
    return 2 * (unexplained + partial) > tokens and 10 * unexplained > tokens
